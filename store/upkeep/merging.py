"""Merging a model's small files, by size tier. No value changes."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store.data_files import DataFile
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import IMAGE_VECTORS, INDEX_CODES, SIMILARITIES, TEXT_VECTORS, Table
from lexiscope.store.tiles import groups_holding, hull, joined, span_of, tiles_of
from lexiscope.store.transaction import ROW_GROUP_ROWS, Transaction
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS

# A file of this many rows is large enough, and is never merged again.
FULL_ROWS = {SIMILARITIES: 2**25, IMAGE_VECTORS: 2**15, TEXT_VECTORS: 2**15, INDEX_CODES: 2**16}
# A file is rewritten once the smaller ones have a quarter of its rows.
_TIER_RATIO = 4
_PAIRS_PER_BATCH = 4_000_000


def plan_merges(snapshot: Snapshot) -> list[tuple[Table, list[DataFile]]]:
    """Each group of files that should become one file, with its table."""
    return [
        (table, files)
        for table, full_rows in FULL_ROWS.items()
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


def merge(transaction: Transaction, table: Table, files: list[DataFile]) -> None:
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
