"""Dropping the vectors of some keys, and all that was computed from them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lexiscope.store.common.reporting import Reporter
from lexiscope.store.data_files import DataFile
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import (
    COPIES,
    IMAGE_KEYS,
    IMAGES,
    INDEX_CODES,
    INDEXES,
    KEYPOINTS,
    MASK_FEATURES,
    SIMILARITIES,
    TEXT_KEYS,
    Table,
)
from lexiscope.store.transaction import Transaction
from lexiscope.store.vectors import IMAGE_AXIS, IMPORTED, TEXT_AXIS, Keys


def image_keys_in(snapshot: Snapshot, files: list[DataFile] | None = None) -> Keys:
    """Those that the catalogue, or some of its files, refer to."""
    rows = snapshot.read_files(
        IMAGES, snapshot.files_of(IMAGES) if files is None else files, ["image_key"]
    )
    keys: Keys = np.unique(rows["image_key"].drop_null().to_numpy())
    return keys


def imported_keys(snapshot: Snapshot) -> Keys:
    rows = snapshot.read(IMAGE_AXIS.table, columns=["image_key", "computed_on"])
    keys: Keys = rows.filter(pc.field("computed_on") == IMPORTED)["image_key"].to_numpy()
    return keys


def text_keys_in(snapshot: Snapshot) -> Keys:
    keys: Keys = snapshot.read(TEXT_KEYS, columns=["text_key"])["text_key"].to_numpy()
    return keys


def keep_vectors(transaction: Transaction, model: str, images: Keys, reporter: Reporter) -> int:
    """Keep those of these images and of the store's texts. Return how many others there were."""
    before = transaction.snapshot
    wanted = {
        axis.key: np.intersect1d(keys, axis.embedded_keys(before, model))
        for axis, keys in ((IMAGE_AXIS, images), (TEXT_AXIS, text_keys_in(before)))
    }
    tables = (IMAGE_AXIS.table, TEXT_AXIS.table, INDEX_CODES, SIMILARITIES)
    files = [(table, file) for table in tables for file in before.files_of(table, model)]
    with reporter.progress("Dropping unused vectors", sum(f.rows for _, f in files)) as advance:
        for table, file in files:
            _keep_keys(transaction, table, file, wanted)
            advance(file.rows)
    if not transaction.snapshot.files_of(INDEX_CODES, model):
        drop_index(transaction, model)
    return sum(axis.held(before, model) - len(wanted[axis.key]) for axis in (IMAGE_AXIS, TEXT_AXIS))


def keep_image_keys(transaction: Transaction, images: Keys) -> None:
    for table in (IMAGE_KEYS, MASK_FEATURES, KEYPOINTS):
        transaction.delete(table, ~pc.field("image_key").isin(pa.array(images, pa.int32())))
    catalogued = transaction.snapshot.read(IMAGES, columns=["content_hash"])[0].combine_chunks()
    transaction.delete(COPIES, ~pc.field("content_hash").isin(catalogued))


def drop_index(transaction: Transaction, model: str) -> None:
    for table in (INDEXES, INDEX_CODES):
        transaction.drop(transaction.snapshot.files_of(table, model))


def _keep_keys(
    transaction: Transaction, table: Table, file: DataFile, wanted: dict[str, Keys]
) -> None:
    snapshot = transaction.snapshot
    flags = {}
    for column in wanted.keys() & set(table.schema.names):
        flags[column] = np.zeros(snapshot.counters.get(column, 0), bool)
        flags[column][wanted[column]] = True

    def is_kept(rows: pa.Table) -> NDArray[np.bool_]:
        kept: NDArray[np.bool_] = np.all([f[rows[c].to_numpy()] for c, f in flags.items()], axis=0)
        return kept

    def groups(columns: list[str] | None) -> Iterator[pa.Table]:
        with snapshot.opened(file) as parquet:
            for index in range(parquet.num_row_groups):
                yield parquet.read_row_group(index, columns)

    if all(is_kept(rows).all() for rows in groups(list(flags))):
        return
    parts = (rows.filter(is_kept(rows)) for rows in groups(None))
    spans = {axis: file.span(axis) for axis in file.spans}
    transaction.append(table, filter(len, parts), file.partition, spans, file.tiles)
    transaction.drop([file])
