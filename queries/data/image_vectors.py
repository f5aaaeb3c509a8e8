"""Image vectors in memory, held once as they are stored, however many fits use them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lexiscope.queries.stats.linear import Points
from lexiscope.queries.stats.metrics import Floats, Indices
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import IMAGE_AXIS, Keys, Vectors, vectors_of

_VALUES_PER_BATCH = 131_072  # they stay in the cache


@dataclass(frozen=True, eq=False)
class HeldVectors:
    """They are read when they are first used."""

    snapshot: Snapshot
    model: str
    keys: Keys  # distinct and rising

    @cached_property
    def matrix(self) -> Vectors:
        return vectors_of(self.snapshot, IMAGE_AXIS, self.model, self.keys)


def holding(snapshot: Snapshot, model: str, keys: Keys, held: HeldVectors | None) -> HeldVectors:
    """`held`, if it has these keys."""
    if (
        held
        and held.snapshot is snapshot
        and held.model == model
        and np.isin(keys, held.keys).all()
    ):
        return held
    return HeldVectors(snapshot, model, np.flatnonzero(np.bincount(keys)).astype(np.int32))


class ImageVectors(Points):
    """Those of some images, in their order. Indexing gives rows in double precision."""

    def __init__(self, held: HeldVectors, keys: Keys) -> None:
        self._matrix, self._places = held.matrix, np.searchsorted(held.keys, keys)

    @property
    def width(self) -> int:
        return int(self._matrix.shape[1])

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, rows: Indices | slice) -> Floats:
        return self.stored(rows).astype(np.float64)

    def stored(self, rows: Indices | slice) -> Vectors:
        return self._matrix.take(self._places[rows], axis=0)

    def batches(self, rows: Indices | slice = slice(None)) -> Iterator[tuple[Indices, Floats]]:
        """Positions in `rows`, with their vectors."""
        return precise_batches(self._matrix, self._places[rows])


def precise_batches(matrix: Vectors, rows: Indices) -> Iterator[tuple[Indices, Floats]]:
    """Positions in `rows`, with those rows in double precision."""
    for some in in_batches(len(rows), max(1, _VALUES_PER_BATCH // max(1, matrix.shape[1]))):
        yield some, matrix.take(rows[some], axis=0).astype(np.float64)


def as_indices(rows: Indices | slice, count: int) -> Indices:
    return np.arange(count)[rows] if isinstance(rows, slice) else rows


def in_batches(count: int, size: int) -> Iterator[Indices]:
    return (np.arange(at, min(at + size, count)) for at in range(0, count, size or 1))
