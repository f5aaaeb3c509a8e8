"""Searching some of a model's image vectors through its index."""

import math
from collections.abc import Iterable
from itertools import chain

import numpy as np

from lexiscope.store.catalogue import next_image_key
from lexiscope.store.index import RECALL_AT, is_large, tunings
from lexiscope.store.index_file import opened_index
from lexiscope.store.models import ModelIdentity
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import INDEX_FILES
from lexiscope.store.vectors import IMAGE_AXIS, Keys, Vectors, vector_parts, vectors_of

# A few stored texts may all be easier than the next one, so its shortlist has this floor.
_FAR_FACTOR = 2  # times that of an image


class IndexSearch:
    """Among the vectors of these distinct keys. It serves any number of queries."""

    def __init__(self, snapshot: Snapshot, model: ModelIdentity, keys: Keys) -> None:
        self._snapshot, self._model = snapshot, model
        self._tunings = tunings(snapshot, model.model)
        is_wanted = np.zeros(next_image_key(snapshot), bool)
        is_wanted[keys] = True
        self._bitmap = np.packbits(is_wanted, bitorder="little")
        self._is_large = is_large(len(keys))
        self._counts = {}
        for file in self._tunings:
            with opened_index(snapshot, file, model.dimensions) as index:
                self._counts[file] = index.counts(is_wanted)
                is_wanted[index.keys] = False
        # A job that was stopped may have left vectors that the index lacks.
        self.unindexed = np.flatnonzero(is_wanted).astype(np.int32)

    def candidates(
        self, query: Vectors, own_key: int | None, count: int, top: int
    ) -> tuple[Iterable[tuple[Keys, Vectors]], bool]:
        """Parts that should hold the best `count` vectors, and whether they certainly do.

        `top` of them will be shown. `own_key` is that of an image's query.
        """
        # An image that is not among these vectors may lie as far from them as a text does.
        is_inside = own_key is not None and self._bitmap[own_key // 8] >> own_key % 8 & 1
        parts, is_exact = [], True
        for file, row in self._tunings.items():
            if not (counts := self._counts[file]).any():
                continue
            shortlist = row["image_shortlist"]
            if not is_inside:
                shortlist = max(_FAR_FACTOR * shortlist, row["text_shortlist"] or file.rows)
            shortlist *= math.sqrt(max(1, top / RECALL_AT))
            shortlist = int(shortlist) if self._is_large else file.rows
            with opened_index(self._snapshot, file, self._model.dimensions) as index:
                keys, is_whole = index.search(query, count, top, self._bitmap, counts, shortlist)
                parts.append((keys, index.vectors(keys)))
            is_exact &= is_whole
        rest = vector_parts(self._snapshot, IMAGE_AXIS, self._model.model, self.unindexed)
        return chain(parts, rest if len(self.unindexed) else ()), is_exact


def image_vector(snapshot: Snapshot, model: ModelIdentity, key: int) -> Vectors:
    """As one row. The index gives a single vector ten times as fast as Parquet does."""
    keys = np.array([key], np.int32)
    for file in snapshot.files_of(INDEX_FILES, model.model):
        with opened_index(snapshot, file, model.dimensions) as index:
            if key in index:
                return index.vectors(keys)
    return vectors_of(snapshot, IMAGE_AXIS, model.model, keys)
