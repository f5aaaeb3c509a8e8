"""Ranking the rows of images or descriptors by the exact similarity of their vectors to a query."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store.knn import best_keys
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import Axis, Keys, Vectors, vector_parts

# FAISS ranks in fp32, so a few more are taken for the final ranking to choose from.
EXTRA_CANDIDATES = 32


class KeyedRows:
    """Several rows may have one key."""

    def __init__(self, rows: pa.Table, axis: Axis) -> None:
        self._rows, self._axis = rows.drop_columns(axis.key).combine_chunks(), axis
        keys = rows[axis.key].to_numpy()
        self._by_key = np.argsort(keys, kind="stable")
        self._keys = keys[self._by_key]
        self.keys: Keys = self._keys[np.diff(self._keys, prepend=-1) > 0]

    def all_vectors(self, snapshot: Snapshot, model: str) -> Iterator[tuple[Keys, Vectors]]:
        return vector_parts(snapshot, self._axis, model, self.keys)

    def nearest(
        self,
        query: Vectors,
        parts: Iterable[tuple[Keys, Vectors]],
        top: int,
        without: str | None = None,
    ) -> pa.Table:
        """The best rows, with rank and similarity. Ties keep their order.

        `without` is a value of the first column, whose row is left out.
        """
        (similarities,), (keys,) = best_keys(query, parts, top + EXTRA_CANDIDATES)
        starts, stops = (np.searchsorted(self._keys, keys, side) for side in ("left", "right"))
        positions = self._by_key[[at for span in map(range, starts, stops) for at in span]]
        similarities = np.repeat(similarities, stops - starts)
        best = np.lexsort((positions, -similarities))[: top + 1]
        table = self._rows.take(positions[best]).add_column(1, "similarity", [similarities[best]])
        if without is not None:
            table = table.filter(pc.not_equal(table[0], without))
        table = table[:top]
        return table.add_column(0, "rank", [np.arange(1, len(table) + 1)])
