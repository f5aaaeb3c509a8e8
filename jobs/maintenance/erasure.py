"""Erasing what was removed: from the newest snapshot's files, and by ending those that hold it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store import tables
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.data_files import DataFile, damage_to
from lexiscope.store.models import stored_models
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.purging import drop_index, image_keys_in, keep_image_keys, keep_vectors
from lexiscope.store.upkeep.removals import Removals, with_frame
from lexiscope.store.vectors import Keys

_IMAGE_COLUMNS = ["image_id", "group_id", "content_hash", "frame", "image_key"]


def holding(snapshots: list[Snapshot], removals: Removals) -> set[int]:
    """The snapshots in which anything of what was removed can be read. The last is the newest."""
    newest = snapshots[-1]
    times = {row["removed_at"] for row in removals.rows}
    files = {file.path: file for snapshot in snapshots for file in snapshot.files}.values()

    def read(file: DataFile, table: tables.Table, *columns: str) -> pa.Table:
        return newest.read_files(table, [file], columns)

    tainted, doomed = set(), set()

    def is_lost(file: DataFile) -> bool:
        """An old file that `verify --repair` gave up may hold anything."""
        return file not in newest.files and bool(damage_to(newest.root, file))

    for file in (file for file in files if file.table == tables.IMAGES.name):
        dataset = file.partition or ""
        if (whole := removals.has("dataset", dataset)) or dataset in removals.datasets:
            if is_lost(file):
                tainted.add(file.path)
                continue
            rows = read(file, tables.IMAGES, *_IMAGE_COLUMNS).to_pylist()
            if keys := [row["image_key"] for row in rows if whole or removals.covers(dataset, row)]:
                tainted.add(file.path)
                doomed.update(keys)
    gone = np.setdiff1d(list(doomed - {None}), image_keys_in(newest))

    def has(table: tables.Table, column: str, values: object) -> Callable[[DataFile], bool]:
        wanted = pa.array(values, table.schema.field(column).type)
        return lambda file: (
            len(wanted) > 0
            and (
                is_lost(file) or pc.any(pc.is_in(read(file, table, column)[column], wanted)).as_py()
            )
        )

    with_sides = (f for f in files if f.table == tables.SPLITS.name)
    for file in (file for file in with_sides if file.partition in removals.datasets):
        if is_lost(file) or any(_covered_sides(newest, file, removals)):
            tainted.add(file.path)
    tests = {
        # An image's vector outlasts its row in the catalogue.
        tables.IMAGE_KEYS.name: has(tables.IMAGE_KEYS, "image_key", gone.astype(np.int32)),
        tables.SETS.name: has(tables.SETS, "set_name", removals.names("set")),
        tables.MODELS.name: has(tables.MODELS, "model", removals.names("model")),
        # So does whatever else a snapshot kept between the removal and now.
        tables.REMOVALS.name: has(tables.REMOVALS, "removed_at", times),
    }
    tainted |= {file.path for file in files if file.table in tests and tests[file.table](file)}
    return {one.number for one in snapshots if any(file.path in tainted for file in one.files)}


def _covered_sides(snapshot: Snapshot, file: DataFile, removals: Removals) -> list[bool]:
    rows = snapshot.read_files(tables.SPLITS, [file]).to_pylist()
    return [removals.covers(file.partition or "", with_frame(row)) for row in rows]


def purge(
    transaction: Transaction, removals: Removals, ended: set[int], live: Keys, reporter: Reporter
) -> int:
    """Leave nothing of what was removed, and drop the pins of `ended`. Returns vectors dropped."""
    before = transaction.snapshot
    dropped = 0
    for model in stored_models(before):
        dropped += keep_vectors(transaction, model, live, reporter)
        # Its codebook was trained on those vectors, and may be close to some.
        if removals.has_images:
            drop_index(transaction, model)
    keep_image_keys(transaction, live)
    for dataset in removals.datasets & set(before.partitions(tables.SPLITS)):
        (file,) = before.files_of(tables.SPLITS, dataset)
        kept = np.logical_not(_covered_sides(before, file, removals))
        transaction.overwrite(
            tables.SPLITS, before.read(tables.SPLITS, dataset).filter(kept), dataset
        )
    # These may still name an image that `add` dropped before it was removed.
    for dataset in removals.datasets:
        ids = before.read(tables.IMAGES, dataset, ["image_id"])["image_id"].combine_chunks()
        absent = (pc.field("dataset") == dataset) & ~pc.field("image_id").isin(ids)
        for table in (tables.PREDICTIONS, tables.FAILURES):
            transaction.delete(table, absent)
        # The path of a source that has no image left may name the patient.
        sources = before.read(tables.IMAGES, dataset, ["source"])["source"].unique()
        for table in (tables.SOURCES, tables.HEADERS):
            transaction.delete(table, ~pc.field("source").isin(sources), dataset)
    if removals.has_images:  # these are named by an unkeyed hash of a source's path
        transaction.delete(tables.STEPS, pc.starts_with(pc.field("step"), "read "))
    runs = before.read(tables.RUNS)
    if runs["problem"].null_count < len(runs):  # an error may quote an id or a path
        blank = pa.nulls(len(runs), pa.string())
        place = runs.column_names.index("problem")
        transaction.overwrite(tables.RUNS, runs.set_column(place, "problem", blank))
    pins = {name: number for name, number in before.pins.items() if number not in ended}
    transaction.snapshot = replace(transaction.snapshot, pins=pins)
    return dropped


def mark_erased(transaction: Transaction) -> None:
    rows = [row | {"erased": True} for row in Removals(transaction.snapshot).rows]
    transaction.overwrite(tables.REMOVALS, tables.REMOVALS.from_rows(rows))
