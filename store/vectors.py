"""Stored vectors.

Each model numbers its image vectors and its text vectors in the order in which they were
committed. Similarity tiles record what they cover as ranges of these ordinals.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lexiscope.store import tables
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.data_files import DataFile
from lexiscope.store.models import find_model
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import Table
from lexiscope.store.transaction import Transaction

Vectors = NDArray[np.float32]
Keys = NDArray[np.int32]

# The `computed_on` of vectors that were made elsewhere.
IMPORTED = "imported"
_LENGTH_TOLERANCE = 1e-4
_GROUPS_PER_READ = 1  # which stays in the cache


def stored_keys(snapshot: Snapshot, table: Table, values: Iterable[str] | None) -> dict[str, int]:
    """The key of each of these values that `IMAGE_KEYS` or `TEXT_KEYS` has, or of them all."""
    key_column, value_column = table.schema.names
    rows = snapshot.read(table)
    if values is not None:
        rows = rows.filter(pc.is_in(rows[value_column], pa.array(list(values), pa.string())))
    return dict(zip(rows[value_column].to_pylist(), rows[key_column].to_pylist(), strict=True))


def assign_keys(transaction: Transaction, table: Table, values: Iterable[str]) -> dict[str, int]:
    """The same, but a value that has no key is given one."""
    wanted = list(values)
    keys = key_column(transaction, table, pa.chunked_array([wanted], pa.string()))
    return dict(zip(wanted, keys.to_pylist(), strict=True))


def key_column(transaction: Transaction, table: Table, values: pa.ChunkedArray) -> pa.ChunkedArray:
    """The key of each value. New values are numbered in the order in which they come."""
    keys, stored = transaction.snapshot.read(table).columns
    if not (known := pc.index_in(values, stored)).null_count:
        return keys.take(known)
    is_new = known.is_null().combine_chunks()
    new = values.filter(is_new) if is_new.false_count else values
    encoded = new.dictionary_encode().combine_chunks()
    taken = transaction.take(table.schema.names[0], len(encoded.dictionary))
    new_keys = pa.array(np.arange(taken.start, taken.stop, dtype=np.int32))
    transaction.extend(table, pa.table([new_keys, encoded.dictionary], schema=table.schema))
    return pc.replace_with_mask(keys.take(known), is_new, new_keys.take(encoded.indices))


def all_keys(snapshot: Snapshot, table: Table) -> Keys:
    return np.asarray(snapshot.column(table, table.schema.names[0]))


def restore_keys(transaction: Transaction) -> None:
    """Put back the keys that the images and the sets use, after a file of keys was lost."""
    for table, users in tables.KEY_USERS.items():
        names, snapshot = table.schema.names, transaction.snapshot
        used = snapshot.read(users, columns=names).drop_null()
        rows = pa.concat_tables([snapshot.read(table), used])
        transaction.overwrite(table, rows.group_by(names).aggregate([]).sort_by(names[0]))


@dataclass(frozen=True)
class Axis:
    """One axis of the similarity table: the images or the texts."""

    name: str
    table: Table
    key: str

    def sequence(self, model: str) -> str:
        return f"{self.name}_ordinal:{model}"

    def held(self, snapshot: Snapshot, model: str) -> int:
        """How many vectors the model has now."""
        return sum(file.rows for file in snapshot.files_of(self.table, model))

    def count(self, snapshot: Snapshot, model: str) -> int:
        """How many ordinals were given out. Some of their vectors may have been dropped since."""
        return snapshot.counters.get(self.sequence(model), 0)

    def embedded_keys(self, snapshot: Snapshot, model: str | None = None) -> Keys:
        """The keys that have a vector of this model. With no model, those of every model."""
        return np.asarray(snapshot.column(self.table, self.key, model))


IMAGE_AXIS = Axis("image", tables.IMAGE_VECTORS, "image_key")
TEXT_AXIS = Axis("text", tables.TEXT_VECTORS, "text_key")


def vector_count(snapshot: Snapshot, model: str) -> int:
    """The number of image and text vectors that the model has."""
    return IMAGE_AXIS.held(snapshot, model) + TEXT_AXIS.held(snapshot, model)


def is_fully_embedded(snapshot: Snapshot, models: Sequence[str]) -> bool:
    """Whether each of the models has a vector for every image and every descriptor."""
    for table, axis in ((tables.IMAGES, IMAGE_AXIS), (tables.DESCRIPTORS, TEXT_AXIS)):
        keys = snapshot.column(table, axis.key).fill_null(-1).to_numpy()
        if not all(np.isin(keys, axis.embedded_keys(snapshot, model)).all() for model in models):
            return False
    return bool(models)


def imported_keys(snapshot: Snapshot, model: str | None = None) -> Keys:
    rows = snapshot.read(IMAGE_AXIS.table, model, ["image_key", "computed_on"])
    return np.asarray(rows.filter(pc.field("computed_on") == IMPORTED)["image_key"])


def is_unit(vectors: Vectors) -> NDArray[np.bool_]:
    """Which rows are finite and of unit length."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))  # `norm` would copy the vectors
    return np.asarray(np.abs(lengths - 1) <= _LENGTH_TOLERANCE)


def as_lists(rows: NDArray[Any]) -> pa.ListArray:
    """With no copy of the values."""
    return pa.ListArray.from_arrays(np.arange(len(rows) + 1) * rows.shape[1], rows.reshape(-1))


def append_vectors(
    transaction: Transaction,
    axis: Axis,
    model: str,
    keys: Sequence[int],
    vectors: Vectors,
    **columns: Sequence[object],
) -> None:
    """Store vectors under their keys. `columns` are the table's other columns."""
    dimensions = find_model(transaction.snapshot, model).dimensions
    if vectors.shape != (len(keys), dimensions):
        raise LexiscopeError(
            f"{model} needs {axis.name} vectors of shape {(len(keys), dimensions)}, "
            f"not {vectors.shape}"
        )
    if not is_unit(vectors).all():
        raise LexiscopeError(f"{model} gave {axis.name} vectors that are not finite unit vectors")
    ordinals = transaction.take(axis.sequence(model), len(keys))
    common = {axis.key: keys, "ordinal": ordinals, "vector": as_lists(vectors)}
    rows = pa.table(common | columns, schema=axis.table.schema)
    transaction.append(axis.table, [rows], model, {axis.name: ordinals})


def read_vectors(snapshot: Snapshot, axis: Axis, model: str, span: range) -> tuple[Keys, Vectors]:
    """The vectors whose ordinals are in `span`, sorted by key."""
    files = [
        file
        for file in snapshot.files_of(axis.table, model)
        if file.span(axis.name).start < span.stop and span.start < file.span(axis.name).stop
    ]
    rows = snapshot.read_files(axis.table, files, [axis.key, "ordinal"])
    ordinals, keys = rows["ordinal"].to_numpy(), rows[axis.key].to_numpy()
    inside = np.flatnonzero((ordinals >= span.start) & (ordinals < span.stop))
    order = inside[np.argsort(keys[inside])]
    places = np.full(len(keys), -1)
    places[order] = np.arange(len(order))
    vectors = np.empty((len(order), find_model(snapshot, model).dimensions), np.float32)
    for part in stored_parts(snapshot, files):
        own, places = np.split(places, [len(part)])
        vectors[own[own >= 0]] = part[own >= 0]
    return keys[order], vectors


def stored_parts(snapshot: Snapshot, files: Iterable[DataFile]) -> Iterator[Vectors]:
    """All the files' vectors, by row group. Reading a whole file takes four times its size."""
    for file in files:
        with snapshot.opened(file) as parquet:
            for group in range(parquet.num_row_groups):
                if lists := parquet.read_row_group(group, ["vector"])["vector"]:
                    yield pc.list_flatten(lists).to_numpy().reshape(len(lists), -1)


def vector_parts(
    snapshot: Snapshot, axis: Axis, model: str, keys: Keys, max_groups: int | None = None
) -> Iterator[tuple[Keys, Vectors]]:
    """The vectors of these distinct keys, a file or so many of its row groups at a time.

    Only the row groups that hold them are decoded.
    """
    absent = len(keys)
    for file in snapshot.files_of(axis.table, model):
        with snapshot.opened(file) as parquet:
            held = parquet.read([axis.key])[axis.key].to_numpy()
            wanted = np.isin(held, keys)
            if not wanted.any():
                continue
            sizes = [parquet.metadata.row_group(n).num_rows for n in range(parquet.num_row_groups)]
            group_of = np.repeat(np.arange(len(sizes)), sizes)
            groups = np.unique(group_of[wanted])
            for some in np.split(groups, range(0, len(groups), max_groups or len(groups))[1:]):
                lists = parquet.read_row_groups(some.tolist(), ["vector"])["vector"]
                is_read = np.isin(group_of, some)
                chosen = wanted[is_read]
                vectors = pc.list_flatten(lists).to_numpy().reshape(len(chosen), -1)
                yield held[wanted & is_read], vectors if chosen.all() else vectors[chosen]
        absent -= int(wanted.sum())
    if absent:
        raise LexiscopeError(
            f"the store lacks {absent:,} {axis.name} vectors; run `lexiscope embed`"
        )


def vectors_of(snapshot: Snapshot, axis: Axis, model: str, keys: Keys) -> Vectors:
    """The vectors of these keys, in the order asked for."""
    distinct, firsts, positions = np.unique(keys, return_index=True, return_inverse=True)
    vectors = np.empty((len(keys), find_model(snapshot, model).dimensions), np.float32)
    for part_keys, part in vector_parts(snapshot, axis, model, distinct, _GROUPS_PER_READ):
        vectors[firsts[np.searchsorted(distinct, part_keys)]] = part
    fill_repeats(vectors, firsts[positions])
    return vectors


def fill_repeats(rows: Vectors, filled: NDArray[np.intp]) -> None:
    """Only one row of each key was read. `filled` says, for every row, which that was."""
    repeats = np.flatnonzero(filled != np.arange(len(filled)))
    rows[repeats] = rows[filled[repeats]]
