"""What the methods that work from the store learn from, and what they give back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from lexiscope.queries.concepts.score import MAX_CONCEPTS
from lexiscope.queries.stats.metrics import Floats, Indices
from lexiscope.queries.stats.whitening import whitener
from lexiscope.store.vectors import Vectors

Settings = dict[str, Any]
_QUERIES_PER_BATCH = 1024
_WHITENING_RIDGE = 0.01


@dataclass(frozen=True)
class Examples:
    vectors: Vectors
    labels: csr_array  # images × concepts
    device: str | None = None  # where FAISS searches them

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, rows: Indices) -> Self:
        return replace(self, vectors=self.vectors[rows], labels=self.labels[rows])

    def whitened(self, queries: Vectors) -> tuple[Self, Vectors]:
        """These and the queries, in a space that is fitted on these alone."""
        whiten = whitener(self.vectors, _WHITENING_RIDGE + 1 / len(self))
        return replace(self, vectors=whiten(self.vectors)), whiten(queries)


class Ranked(NamedTuple):
    """Each query's best concepts, the best first."""

    concepts: Indices
    scores: Floats
    neighbours: Indices | None = None  # the examples behind them, the nearest first

    @classmethod
    def of(cls, queries: int, score: Callable[[slice], Floats]) -> Self:
        """`score` gives some queries' scores of every concept; only a block is dense at a time."""
        concepts, scores = [], []
        for first in range(0, queries, _QUERIES_PER_BATCH):
            block = score(slice(first, first + _QUERIES_PER_BATCH))
            best = np.argsort(-block, axis=1, kind="stable")[:, :MAX_CONCEPTS]
            concepts.append(best.copy())
            scores.append(np.take_along_axis(block, best, axis=1))
        return cls(np.concatenate(concepts), np.concatenate(scores))


class ConceptMethod(NamedTuple):
    grid: list[Settings]
    # A ranking for each of the settings, in their order. They may share work.
    rank: Callable[[Examples, Vectors, list[Settings]], Iterator[Ranked]]


def label_matrix(concepts: pa.ChunkedArray) -> tuple[csr_array, pa.Array]:
    """Sparse labels and the concepts' names, the commonest first, so that it wins a tie."""
    flat = pc.list_flatten(concepts)
    counts = pa.Table.from_struct_array(pc.value_counts(flat))
    names = counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"]
    names = names.combine_chunks()
    ends = np.cumsum([0, *pc.list_value_length(concepts).to_pylist()])
    columns = pc.index_in(flat, names).to_numpy().copy()
    return csr_array((np.ones(len(flat)), columns, ends), (len(concepts), len(names))), names
