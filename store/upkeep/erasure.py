"""Erasing what was removed: from the newest snapshot's files, and by ending those that hold it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store import tables
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.data_files import DataFile, damage_to
from lexiscope.store.models import stored_models
from lexiscope.store.nights import blank_details
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.history import combined
from lexiscope.store.upkeep.purging import image_keys_in, keep_image_keys, keep_vectors
from lexiscope.store.upkeep.removals import Removals, with_frames
from lexiscope.store.vectors import Keys

_IMAGE_COLUMNS = ["image_id", "group_id", "content_hash", "frame", "image_key"]


def snapshots_holding(
    snapshots: list[Snapshot], removals: Removals, reporter: Reporter
) -> set[int]:
    """The snapshots in which anything that was removed can be read. The last is the newest."""
    newest, past = snapshots[-1], combined(snapshots)

    def is_lost(file: DataFile) -> bool:
        """An old file that `verify --repair` dropped cannot be read, so it may hold anything."""
        return file not in newest.files and bool(damage_to(newest.root, file))

    affected, removed_keys = set(), set()
    for file in past.files_of(tables.IMAGES):
        dataset = file.partition or ""
        if (whole := removals.has("dataset", dataset)) or dataset in removals.datasets:
            if is_lost(file):
                affected.add(file.path)
                continue
            rows = newest.read_files(tables.IMAGES, [file], _IMAGE_COLUMNS)
            if keys := rows["image_key"].filter(
                pc.or_(removals.covered(dataset, rows, reporter), whole)
            ):
                affected.add(file.path)
                removed_keys.update(keys.to_pylist())
    for file in past.files_of(tables.SPLITS):
        if file.partition in removals.datasets and (
            is_lost(file) or _removed_splits(newest, file, removals, reporter).true_count
        ):
            affected.add(file.path)
    unused_keys = np.setdiff1d(list(removed_keys - {None}), image_keys_in(newest))
    for table, column, values in (
        # An image's vector stays longer than its row in the catalogue.
        (tables.IMAGE_KEYS, "image_key", unused_keys.astype(np.int32)),
        (tables.SETS, "set_name", removals.names("set")),
        (tables.MODELS, "model", removals.names("model")),
        # Any snapshot since the removal may have kept something else of it.
        (tables.REMOVALS, "removed_at", {row["removed_at"] for row in removals.rows}),
    ):
        removed = pc.field(column).isin(pa.array(values, table.schema.field(column).type))
        for file in past.files_of(table) if len(values) else ():
            if is_lost(file) or len(newest.read_files(table, [file], [column]).filter(removed)):
                affected.add(file.path)
    return {one.number for one in snapshots if any(file.path in affected for file in one.files)}


def _removed_splits(
    snapshot: Snapshot, file: DataFile, removals: Removals, reporter: Reporter
) -> pa.BooleanArray:
    rows = with_frames(snapshot.read_files(tables.SPLITS, [file]))
    return removals.covered(file.partition or "", rows, reporter)


def purge(transaction: Transaction, removals: Removals, ended: set[int], kept_images: Keys) -> int:
    """Drop all that was removed, and the pins of `ended`. Return how many vectors were dropped."""
    before = transaction.snapshot
    dropped = sum(keep_vectors(transaction, model, kept_images) for model in stored_models(before))
    keep_image_keys(transaction, kept_images)
    for dataset in removals.datasets & set(before.partitions(tables.SPLITS)):
        (file,) = before.files_of(tables.SPLITS, dataset)
        is_kept = np.logical_not(_removed_splits(before, file, removals, transaction.reporter))
        rows = before.read(tables.SPLITS, dataset).filter(is_kept)
        transaction.overwrite(tables.SPLITS, rows, dataset)
    # These may still name an image that `add` dropped before it was removed.
    for dataset in removals.datasets:
        ids = before.column(tables.IMAGES, "image_id", dataset)
        absent = (pc.field("dataset") == dataset) & ~pc.field("image_id").isin(ids)
        for table in (tables.PREDICTIONS, tables.FAILURES):
            transaction.delete(table, absent)
        # The path of a source that has no image left may name the patient.
        sources = before.column(tables.IMAGES, "source", dataset).unique()
        for table in (tables.SOURCES, tables.HEADERS):
            transaction.delete(table, ~pc.field("source").isin(sources), dataset)
    if removals.has_images:  # these steps are named by an unkeyed hash of a source's path
        transaction.delete(tables.STEPS, pc.starts_with(pc.field("step"), "read "))
    runs = before.read(tables.RUNS)
    if runs["problem"].null_count < len(runs):  # an error may quote an id or a path
        blank = pa.nulls(len(runs), pa.string())
        position = runs.column_names.index("problem")
        transaction.overwrite(tables.RUNS, runs.set_column(position, "problem", blank))
    blank_details(transaction)
    transaction.update(pins={name: n for name, n in before.pins.items() if n not in ended})
    return dropped


def mark_erased(transaction: Transaction) -> None:
    rows = [row | {"erased": True} for row in Removals(transaction.snapshot).rows]
    transaction.overwrite(tables.REMOVALS, tables.REMOVALS.from_rows(rows))
