"""The methods that rank an image's concepts from a unit vector of its features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array

from lexiscope.queries.concepts.score import MAX_CONCEPTS
from lexiscope.queries.stats.linear import whitener
from lexiscope.queries.stats.metrics import Floats, Indices
from lexiscope.store.knn import exact_neighbours
from lexiscope.store.vectors import Vectors

Settings = dict[str, Any]
_QUERIES_PER_BATCH = 1024
_WHITENING_RIDGE = 0.01
# With more training images than this, ridge regression uses Nyström's approximation.
EXACT_UP_TO = 5000
LANDMARKS = 3000
_EXAMPLES_PER_BATCH = 4096
_JITTER = 1e-6  # copies among the landmarks make their kernel singular

_Kernel = Callable[[Vectors, Vectors], Floats]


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


class Ranking(NamedTuple):
    """Each query's best concepts, the best first."""

    concepts: Indices
    scores: Floats
    score: Callable[[slice], Floats]  # gives some queries' scores of every concept
    neighbours: Indices | None = None  # the examples behind them, the nearest first

    @classmethod
    def of(cls, queries: int, score: Callable[[slice], Floats]) -> Self:
        """Only a block of the scores is dense at a time."""
        concepts, scores = [], []
        for block in map(score, _blocks(queries)):
            best = np.argsort(-block, axis=1, kind="stable")[:, :MAX_CONCEPTS]
            concepts.append(best.copy())
            scores.append(np.take_along_axis(block, best, axis=1))
        return cls(np.concatenate(concepts), np.concatenate(scores), score)

    def scores_of(self, concepts: Indices) -> Floats:
        """Queries × these concepts, however low they rank."""
        return np.concatenate([self.score(rows)[:, concepts] for rows in _blocks(len(self.scores))])


def _blocks(queries: int) -> Iterator[slice]:
    return (slice(at, at + _QUERIES_PER_BATCH) for at in range(0, queries, _QUERIES_PER_BATCH))


class ConceptMethod(NamedTuple):
    grid: list[Settings]
    # A ranking for each of the settings, in their order. They may share work.
    rank: Callable[[Examples, Vectors, list[Settings]], Iterator[Ranking]]


def label_matrix(concepts: pa.ChunkedArray) -> tuple[csr_array, pa.Array]:
    """Sparse labels and the concepts' names, the commonest first, so that it wins a tie."""
    flat = pc.list_flatten(concepts)
    counts = pa.Table.from_struct_array(pc.value_counts(flat))
    names = counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"]
    names = names.combine_chunks()
    ends = np.cumsum([0, *pc.list_value_length(concepts).to_pylist()])
    columns = pc.index_in(flat, names).to_numpy().copy()
    return csr_array((np.ones(len(flat)), columns, ends), (len(concepts), len(names))), names


def rank_frequent(train: Examples, queries: Vectors, grid: list[Settings]) -> Iterator[Ranking]:
    """The commonest training concepts, whatever the image: the baseline for any method."""
    one = Ranking.of(1, lambda _: train.labels.sum(axis=0)[None] / len(train))
    first = np.zeros(len(queries), np.intp)
    yield Ranking(one.concepts[first], one.scores[first], lambda rows: one.score(rows)[first[rows]])


def rank_knn(train: Examples, queries: Vectors, grid: list[Settings]) -> Iterator[Ranking]:
    """Weighted votes of the nearest training images."""
    count = max(settings["neighbours"] for settings in grid)
    for whitened, group in groupby(grid, key=lambda settings: settings["whitened"]):
        examples, points = train.whitened(queries) if whitened else (train, queries)
        similarities, positions = exact_neighbours(points, examples.vectors, count, examples.device)
        for settings in group:
            nearest = slice(settings["neighbours"])
            gaps = (similarities[:, :1] - similarities[:, nearest]).astype(np.float64)
            # Relative to the furthest neighbour, so that one grid suits any model's scale.
            weights = np.exp(-settings["decay"] * gaps / gaps[:, -1:].clip(1e-6))
            yield _votes(train, positions[:, nearest].astype(np.intp), weights)


def _votes(train: Examples, positions: Indices, weights: Floats) -> Ranking:
    count, degree = positions.shape
    votes = csr_array(
        (weights.ravel(), positions.ravel(), np.arange(count + 1) * degree), (count, len(train))
    )
    totals = weights.sum(axis=1, keepdims=True)
    ranked = Ranking.of(count, lambda rows: (votes[rows] @ train.labels).toarray() / totals[rows])
    return ranked._replace(neighbours=positions)


def rank_ridge(train: Examples, queries: Vectors, grid: list[Settings]) -> Iterator[Ranking]:
    """Multi-output ridge regression with an RBF kernel."""
    train, queries = train.whitened(queries)
    solve = _exact if len(train) <= EXACT_UP_TO else _nystroem
    for gamma, group in groupby(grid, key=lambda settings: settings["gamma"]):
        penalties = [settings["penalty"] for settings in group]
        yield from solve(train, queries, _rbf(gamma), penalties)


def _rbf(gamma: float) -> _Kernel:
    """exp(−gamma ‖x − y‖²), for unit vectors."""

    def kernel(first: Vectors, second: Vectors) -> Floats:
        values = first.astype(np.float64) @ second.astype(np.float64).T
        values -= 1
        values *= 2 * gamma
        return np.exp(values.clip(max=0, out=values), out=values)

    return kernel


def _exact(
    train: Examples, queries: Vectors, kernel: _Kernel, penalties: list[float]
) -> Iterator[Ranking]:
    """Solved for each query's weights on the examples, so that the labels stay sparse."""
    gram, base_rates = kernel(train.vectors, train.vectors), train.labels.mean(axis=0)
    for penalty in penalties:
        factor = cho_factor(gram + penalty * np.eye(len(gram)), overwrite_a=True)

        def score(rows: slice, factor: object = factor) -> Floats:
            weights = cho_solve(factor, kernel(train.vectors, queries[rows])).T
            scores: Floats = weights @ train.labels + np.outer(1 - weights.sum(axis=1), base_rates)
            return scores

        yield Ranking.of(len(queries), score)


def _nystroem(
    train: Examples, queries: Vectors, kernel: _Kernel, penalties: list[float]
) -> Iterator[Ranking]:
    """The same, with the solution held to the span of evenly spaced landmarks."""
    landmarks = train.vectors[np.linspace(0, len(train) - 1, LANDMARKS).astype(np.intp)]
    base_rates = train.labels.mean(axis=0)
    gram, moments = np.zeros((LANDMARKS, LANDMARKS)), np.zeros((LANDMARKS, len(base_rates)))
    totals = np.zeros(LANDMARKS)
    for first in range(0, len(train), _EXAMPLES_PER_BATCH):
        rows = slice(first, first + _EXAMPLES_PER_BATCH)
        features = kernel(train.vectors[rows], landmarks)
        gram += features.T @ features
        moments += (train.labels[rows].T @ features).T
        totals += features.sum(axis=0)
    moments -= np.outer(totals, base_rates)
    smoothness = kernel(landmarks, landmarks) + _JITTER * np.eye(LANDMARKS)
    for penalty in penalties:
        weights = cho_solve(cho_factor(gram + penalty * smoothness, overwrite_a=True), moments)

        def score(rows: slice, weights: Floats = weights) -> Floats:
            scores: Floats = kernel(queries[rows], landmarks) @ weights + base_rates
            return scores

        yield Ranking.of(len(queries), score)


_KNN_GRID = [
    {"whitened": whitened, "neighbours": neighbours, "decay": decay}
    for whitened in (False, True)
    for neighbours in (5, 10, 20, 40, 80, 160)
    for decay in (0, 2, 4)
]
_RIDGE_GRID = [{"gamma": g, "penalty": penalty} for g in (0.5, 1, 2) for penalty in (0.03, 0.3, 3)]
METHODS = {
    "frequent": ConceptMethod([{}], rank_frequent),
    "knn": ConceptMethod(_KNN_GRID, rank_knn),
    "ridge": ConceptMethod(_RIDGE_GRID, rank_ridge),
}
