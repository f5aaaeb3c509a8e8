"""Dropping images, datasets, sets, models and vectors, with all that was computed from them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lexiscope.store import tables
from lexiscope.store.data_files import DataFile
from lexiscope.store.index import drop_stale_index
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.transaction import Transaction
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, Keys, all_keys, vector_count


def drop_images(transaction: Transaction, dataset: str, ids: list[str], paths: list[str]) -> None:
    """Drop these images, and the headers of those paths that no other image has."""
    named = pc.field("image_id").isin(pa.array(ids, pa.string()))
    for table in (tables.IMAGES, tables.CONCEPTS, tables.PREDICTIONS):
        transaction.delete(table, named, dataset)
    transaction.delete(tables.FAILURES, named & (pc.field("dataset") == dataset))
    used = transaction.snapshot.column(tables.IMAGES, "path", dataset)
    path = pc.field("path")
    transaction.delete(tables.HEADERS, path.isin(paths) & ~path.isin(used), dataset)
    # A series also has headers for the slices that --slices left out.
    volumes = transaction.snapshot.column(tables.IMAGES, "volume", dataset).drop_null()
    series = pc.field("series_hash")
    transaction.delete(
        tables.HEADERS, series.is_valid() & ~series.isin(volumes) & ~path.isin(used), dataset
    )


def drop_dataset(transaction: Transaction, dataset: str) -> None:
    for table in tables.BY_DATASET:
        transaction.drop(transaction.snapshot.files_of(table, dataset))
    for table in (tables.FAILURES, tables.NIGHTS):
        transaction.delete(table, pc.field("dataset") == dataset)


def drop_sets(transaction: Transaction, names: list[str]) -> None:
    """Drop these sets, and the keys of the texts that no other set has."""
    before = transaction.snapshot.column(tables.DESCRIPTORS, "text_key")
    for table in (tables.SETS, tables.DESCRIPTORS, tables.GENERATIONS):
        transaction.delete(table, pc.field("set_name").isin(names))
    after, key = transaction.snapshot.column(tables.DESCRIPTORS, "text_key"), pc.field("text_key")
    transaction.delete(tables.TEXT_KEYS, key.isin(before) & ~key.isin(after))


def drop_model(transaction: Transaction, model: str) -> None:
    snapshot = transaction.snapshot
    for table in tables.BY_MODEL:
        transaction.drop(snapshot.files_of(table, model))
    for table in (tables.MODELS, tables.PREDICTIONS, tables.NIGHTS):
        transaction.delete(table, pc.field("model") == model)
    ordinals = [axis.sequence(model) for axis in (IMAGE_AXIS, TEXT_AXIS)]
    counters = {key: value for key, value in snapshot.counters.items() if key not in ordinals}
    transaction.update(counters=counters)


def image_keys_in(snapshot: Snapshot, files: list[DataFile] | None = None) -> Keys:
    """The keys that the catalogue, or some of its files, refer to."""
    files = snapshot.files_of(tables.IMAGES) if files is None else files
    return np.unique(snapshot.read_files(tables.IMAGES, files, ["image_key"])[0].drop_null())


def keep_vectors(transaction: Transaction, model: str, images: Keys) -> int:
    """Keep the vectors of these images and of the store's texts. Return how many were dropped."""
    before, reporter = transaction.snapshot, transaction.reporter
    wanted = {
        axis.key: np.intersect1d(keys, axis.embedded_keys(before, model))
        for axis, keys in ((IMAGE_AXIS, images), (TEXT_AXIS, all_keys(before, tables.TEXT_KEYS)))
    }
    keyed = (IMAGE_AXIS.table, TEXT_AXIS.table, tables.LAYER_FEATURES, tables.SIMILARITIES)
    files = [(table, file) for table in keyed for file in before.files_of(table, model)]
    with reporter.progress("Dropping unused vectors", sum(f.rows for _, f in files)) as advance:
        for table, file in files:
            _keep_keys(transaction, table, file, wanted)
            advance(file.rows)
    drop_stale_index(transaction, model)
    return vector_count(before, model) - sum(map(len, wanted.values()))


def keep_image_keys(transaction: Transaction, images: Keys) -> None:
    for table in (tables.IMAGE_KEYS, tables.MASK_FEATURES, tables.KEYPOINTS):
        transaction.delete(table, ~pc.field("image_key").isin(pa.array(images, pa.int32())))
    catalogued = transaction.snapshot.column(tables.IMAGES, "content_hash")
    transaction.delete(tables.COPIES, ~pc.field("content_hash").isin(catalogued))


def _keep_keys(
    transaction: Transaction, table: tables.Table, file: DataFile, wanted: dict[str, Keys]
) -> None:
    snapshot = transaction.snapshot
    flags = {}
    for column in wanted.keys() & set(table.schema.names):
        flags[column] = np.zeros(snapshot.counters.get(column, 0), bool)
        flags[column][wanted[column]] = True

    def is_kept(rows: pa.Table) -> NDArray[np.bool_]:
        return np.asarray(np.all([f[rows[c].to_numpy()] for c, f in flags.items()], axis=0))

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
