"""Between a source's entries and the catalogue's rows, and comparing the columns of those rows."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lexiscope.jobs.images.tasks import ROWS_PER_BATCH, iterate
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.store.tables import CONCEPTS, IMAGES, NO_FILE

Flags = NDArray[np.bool_]

_SCHEMA = IMAGES.schema.append(CONCEPTS.schema.field("concepts"))


def take_rows(entries: list[Entry], dataset: str, source: str) -> pa.Table:
    """The catalogue's columns and `concepts`. It empties `entries`, so that both are never held."""
    batches = []
    while some := entries[:ROWS_PER_BATCH]:
        del entries[:ROWS_PER_BATCH]
        columns = {
            name: list(map(attrgetter(name), some))
            for name in _SCHEMA.names
            if name in Entry.__slots__
        } | {
            "dataset": [dataset] * len(some),
            "source": [source] * len(some),
            "fingerprint": [entry.vector_hash and NO_FILE for entry in some],
            "content_hash": [entry.content_hash or entry.vector_hash for entry in some],
            "input_hash": [entry.vector_hash for entry in some],
            "image_key": [None] * len(some),
        }
        batches.append(pa.RecordBatch.from_pydict(columns, _SCHEMA))
    return pa.Table.from_batches(batches, _SCHEMA)


def entries_of(images: pa.Table, *columns: str) -> Iterator[Entry]:
    """With their ids, their paths and these columns."""
    names = ("image_id", "path", *columns)
    for values in iterate(images, names):
        entry = Entry(**dict(zip(names, values, strict=True)))
        entry.metadata = dict(entry.metadata)
        yield entry


def where(rows: pa.Table, wanted: pa.ChunkedArray | Flags) -> pa.Table:
    """As `filter`, but with no copy if every row is wanted."""
    return rows if pc.all(wanted, skip_nulls=False).as_py() else rows.filter(wanted)


def with_column(rows: pa.Table, name: str, values: pa.ChunkedArray) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), rows.schema.field(name), values)


def filled(texts: pa.ChunkedArray) -> Flags:
    return np.asarray(pc.not_equal(texts, "").fill_null(False))


def among(values: pa.ChunkedArray, others: pa.ChunkedArray) -> Flags:
    """A null is among none."""
    return np.asarray(pc.is_in(values, others, skip_nulls=True))


def mapped(texts: pa.ChunkedArray, function: Callable[[str], str | None]) -> pa.ChunkedArray:
    """The function is called once for each distinct text. A null stays null."""
    distinct = pc.unique(texts).drop_null()
    results = pa.array(map(function, distinct.to_pylist()), pa.string())
    return pc.take(results, pc.index_in(texts, distinct))


def counts(values: pa.ChunkedArray) -> dict[Any, int]:
    """In the order in which the values first come, without null."""
    found = pc.value_counts(values.drop_null())
    return dict(zip(*(part.to_pylist() for part in found.flatten()), strict=True))


def joined(*columns: pa.ChunkedArray) -> pa.ChunkedArray:
    """One text for each row, which is equal where all the columns are. No name holds a NUL."""
    texts = (column.cast(pa.string()) for column in columns)
    return pc.binary_join_element_wise(*texts, "\0", null_handling="replace")


def input_files(images: pa.Table) -> pa.ChunkedArray:
    return joined(images["path"], images["frame"], pc.binary_join(images["masks"], "\0"))


def differing(first: pa.ChunkedArray, second: pa.ChunkedArray) -> Flags:
    """Row by row, for columns of any type. Two nulls are equal."""
    found = np.zeros(len(first), bool)
    for start in range(0, len(first), ROWS_PER_BATCH):
        part = slice(start, start + ROWS_PER_BATCH)
        if not first[part].equals(second[part]):
            pairs = zip(first[part].to_pylist(), second[part].to_pylist(), strict=True)
            found[part] = [one != other for one, other in pairs]
    return found


class ThenAndNow:
    """The rows of two tables that have the same image id, in the order of the older table."""

    def __init__(self, old_rows: pa.Table, rows: pa.Table) -> None:
        found = pc.index_in(old_rows["image_id"], rows["image_id"])
        self._tables = old_rows, rows
        self._positions = np.flatnonzero(found.is_valid()), found.drop_null().to_numpy()

    def __len__(self) -> int:
        return len(self._positions[0])

    def column(self, name: str) -> list[pa.ChunkedArray]:
        return [t[name].take(at) for t, at in zip(self._tables, self._positions, strict=True)]

    def changed(self, name: str) -> Flags:
        return differing(*self.column(name))

    def entries(self, wanted: Flags, *columns: str) -> Iterator[tuple[Entry, Entry]]:
        old, new = (
            entries_of(table.select(["image_id", "path", *columns]).take(at[wanted]), *columns)
            for table, at in zip(self._tables, self._positions, strict=True)
        )
        return zip(old, new, strict=True)
