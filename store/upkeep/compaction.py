"""The steps of compaction: choosing what to keep, dropping unused vectors, and merging files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store import tables
from lexiscope.store.catalogue import dataset_names
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.data_files import DataFile, damage_to
from lexiscope.store.folder import StoreFolder
from lexiscope.store.models import stored_models
from lexiscope.store.runs import Run
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import SIMILARITIES, Table
from lexiscope.store.tiles import groups_holding, hull, joined, span_of, tiles_of
from lexiscope.store.transaction import ROW_GROUP_ROWS, Transaction
from lexiscope.store.upkeep import purging
from lexiscope.store.upkeep.history import combined, expired
from lexiscope.store.upkeep.removals import Removals
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, Keys, all_keys, imported_keys
from lexiscope.store.writer import Writer

# Dropping vectors rewrites most of a model's files, so it waits until it is worth that.
MAX_UNUSED_SHARE = 0.1
# An image that a recent catalogue had may be back tomorrow, and should not need the model again.
_RECENT_CATALOGUES = 7
# A file of this many rows is large enough, and is never merged again.
_FULL_ROWS = {
    SIMILARITIES: 2**25,
    tables.IMAGE_VECTORS: 2**15,
    tables.LAYER_FEATURES: 2**13,
    tables.TEXT_VECTORS: 2**15,
}
# A file is rewritten once the smaller ones have a quarter of its rows.
_TIER_RATIO = 4
_PAIRS_PER_BATCH = 4_000_000


@dataclass(frozen=True)
class Plan:
    expired: set[int]
    kept_images: Keys
    # How many vectors to drop, for each model that has enough unused ones.
    unused: dict[str, int]


def make_plan(snapshots: list[Snapshot], keep_days: float, *, erase: bool) -> Plan:
    newest, ending = snapshots[-1], expired(snapshots, keep_days)
    kept, max_share = purging.image_keys_in(newest), 0 if erase else MAX_UNUSED_SHARE
    if not _count_unused(newest, kept, max_share):
        return Plan(ending, kept, {})
    # No model could make imported vectors again, so they stay. But an erasure drops the unused
    # ones, because it cannot tell which of them belonged to a removed image.
    if not (erase and Removals(newest, unerased=True).has_images):
        kept = np.union1d(kept, imported_keys(newest))
    if not erase:
        past = combined(snapshots, without=ending)
        versions = (past.files_of(tables.IMAGES, dataset) for dataset in dataset_names(past))
        recent = (file for files in versions for file in files[-_RECENT_CATALOGUES:])
        readable = [file for file in recent if not damage_to(newest.root, file)]
        kept = np.union1d(kept, purging.image_keys_in(newest, readable))
    return Plan(ending, kept, _count_unused(newest, kept, max_share))


def _count_unused(snapshot: Snapshot, images: Keys, max_share: float) -> dict[str, int]:
    used, counts = [(IMAGE_AXIS, images), (TEXT_AXIS, all_keys(snapshot, tables.TEXT_KEYS))], {}
    for model in stored_models(snapshot):
        unused = [~np.isin(axis.embedded_keys(snapshot, model), keys) for axis, keys in used]
        if any(flags.sum() > max_share * len(flags) for flags in unused):
            counts[model] = int(sum(flags.sum() for flags in unused))
    return counts


def drop_unused_vectors(writer: Writer, plan: Plan, run: Run) -> None:
    kept = plan.kept_images
    for model in plan.unused:
        files = [file for t in tables.BY_MODEL for file in writer.snapshot.files_of(t, model)]
        with writer.transaction("compact") as transaction:
            check_room(writer.folder, files)
            run.counts["dropped_vectors"] += purging.keep_vectors(transaction, model, kept)
    if plan.unused:
        with writer.transaction("compact") as transaction:
            embedded = IMAGE_AXIS.embedded_keys(transaction.snapshot)
            purging.keep_image_keys(transaction, np.union1d(kept, embedded))


def merge_small_files(writer: Writer, run: Run) -> None:
    merges = plan_merges(writer.snapshot)
    with writer.reporter.progress("Merging files", sum(len(f) for _, f in merges)) as advance:
        for table, files in merges:
            with writer.transaction("compact") as transaction:
                check_room(writer.folder, files)
                _merge(transaction, table, files)
            run.counts["merged_files"] += len(files)
            advance(len(files))


def plan_merges(snapshot: Snapshot) -> list[tuple[Table, list[DataFile]]]:
    """Each group of files that should become one file, with its table."""
    return [
        (table, files)
        for table, full_rows in _FULL_ROWS.items()
        for model in snapshot.partitions(table)
        for files in to_merge(snapshot.files_of(table, model), full_rows)
    ]


def to_merge(files: list[DataFile], full_rows: int) -> list[list[DataFile]]:
    """Each file that is left is four times the one before, so a year of runs leaves about four."""
    small = sorted((file for file in files if file.rows < full_rows), key=lambda file: file.rows)
    count = smaller = 0
    for number, file in enumerate(small, start=1):
        count = number if file.rows < _TIER_RATIO * smaller else count
        smaller += file.rows
    chosen = {file.path for file in small[:count]}
    groups: list[list[DataFile]] = [[]]
    for file in (file for file in files if file.path in chosen):
        if sum(member.rows for member in groups[-1]) >= full_rows:
            groups.append([])
        groups[-1].append(file)
    return [group for group in groups if len(group) > 1]


def _merge(transaction: Transaction, table: Table, files: list[DataFile]) -> None:
    """Write the files as one. No value changes."""
    snapshot, model = transaction.snapshot, files[0].partition
    if table is SIMILARITIES:
        tiles = joined(tiles_of(files))
        spans = {IMAGE_AXIS.name: hull(tiles).images, TEXT_AXIS.name: hull(tiles).texts}
        corners = [tile.corners for tile in tiles] if len(tiles) > 1 else []
        transaction.append(table, _in_order(snapshot, files), model, spans, corners)
    else:
        spans = {axis: span_of(file.span(axis) for file in files) for axis in files[0].spans}
        transaction.append(table, [snapshot.read_files(table, files)], model, spans)
    transaction.drop(files)


def _in_order(snapshot: Snapshot, files: list[DataFile]) -> Iterator[pa.Table]:
    """The files' similarities by text and then image, in row groups that hold whole texts."""
    sizes = np.zeros(snapshot.counters["text_key"], np.int64)
    for file in files:
        with snapshot.opened(file) as parquet:
            for batch in parquet.iter_batches(_PAIRS_PER_BATCH, columns=["text_key"]):
                sizes += np.bincount(batch["text_key"].to_numpy(), minlength=len(sizes))
    keys = np.flatnonzero(sizes).astype(np.int32)
    batches = np.cumsum(sizes[keys]) // _PAIRS_PER_BATCH
    for some in np.split(keys, np.flatnonzero(np.diff(batches)) + 1):
        key = pc.field("text_key")
        rows = pa.concat_tables(groups_holding(snapshot, files, {"text_key": some}))
        rows = rows.filter((key >= some[0]) & (key <= some[-1])).combine_chunks()
        order = rows["text_key"].to_numpy().astype(np.int64) << 32 | rows["image_key"].to_numpy()
        rows = rows.take(np.argsort(order))
        start = end = 0
        for size in sizes[some].tolist():
            if end > start and end - start + size > ROW_GROUP_ROWS:
                yield rows[start:end]
                start = end
            end += size
        yield rows[start:end]


def check_room(folder: StoreFolder, rewritten: Iterable[DataFile]) -> None:
    needed, room = sum(file.size for file in rewritten), folder.free_bytes()
    if needed > room:
        raise LexiscopeError(
            f"compaction needs about {needed / 1e6:,.0f} MB, and the disk of {folder.root} has "
            f"{room / 1e6:,.0f} MB free; lower --keep-days, so that more is deleted first"
        )
