"""The methods that rank an image's concepts from a unit vector of its features."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import groupby
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.blas import dsyrk
from scipy.sparse import csr_array

from lexiscope.queries.concepts.score import MAX_CONCEPTS
from lexiscope.queries.stats.linear import whitener
from lexiscope.queries.stats.metrics import Floats, Indices
from lexiscope.store.knn import exact_neighbours
from lexiscope.store.vectors import Vectors

Settings = dict[str, Any]
_Matrix = TypeVar("_Matrix", Vectors, Floats)
_QUERIES_PER_BATCH = 1024
_WHITENING_RIDGE = 0.01
# With more training images than this, ridge regression uses Nyström's approximation.
EXACT_UP_TO = 5000
LANDMARKS = 3000
_EXAMPLES_PER_BATCH = 4096
_JITTER = 1e-6  # copies among the landmarks make their kernel singular

# From the queries' kernel values, the scores of every concept.
_Regression = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Examples:
    vectors: Vectors
    labels: csr_array  # images × concepts
    device: str | None = None  # where FAISS searches them

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, rows: Indices) -> Self:
        return replace(self, vectors=rows_of(self.vectors, rows), labels=self.labels[rows])

    def whitened(self, batches: Sequence[Vectors]) -> tuple[Self, Iterator[Vectors]]:
        """These and the batches of queries, in a space that is fitted on these alone."""
        whiten = whitener(self.vectors, _WHITENING_RIDGE + 1 / len(self))
        return replace(self, vectors=whiten(self.vectors)), map(whiten, batches)


def rows_of(matrix: _Matrix, rows: Indices) -> _Matrix:
    """With no copy if the rows, which are in order, are all of them."""
    return matrix if len(rows) == len(matrix) else matrix[rows]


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
            concepts.append(_highest(block, min(MAX_CONCEPTS, block.shape[1])))
            scores.append(np.take_along_axis(block, concepts[-1], axis=1))
        return cls(np.concatenate(concepts), np.concatenate(scores), score)

    def scores_of(self, concepts: Indices) -> Floats:
        """Queries × these concepts, however low they rank."""
        return np.concatenate([self.score(rows)[:, concepts] for rows in _blocks(len(self.scores))])


def _highest(scores: Floats, count: int) -> Indices:
    """Each row's best columns in order, without sorting the rest. A tie goes to the first."""
    # Negated, since the partition is slow when many equal zeros lie before its place.
    least = -np.partition(-scores, count - 1, axis=1)[:, [count - 1]]
    above, tied = scores > least, scores == least
    tied &= tied.cumsum(axis=1, dtype=np.int32) <= count - above.sum(axis=1, keepdims=True)
    best = np.flatnonzero(above | tied).reshape(-1, count) % scores.shape[1]
    order = np.argsort(-np.take_along_axis(scores, best, axis=1), axis=1, kind="stable")
    return np.take_along_axis(best, order, axis=1)


def _blocks(queries: int) -> Iterator[slice]:
    return (slice(at, at + _QUERIES_PER_BATCH) for at in range(0, queries, _QUERIES_PER_BATCH))


class ConceptMethod(NamedTuple):
    grid: list[Settings]
    # It takes one batch of queries or one of the settings, and gives a ranking for each of the
    # other, in their order. They may share work.
    rank: Callable[[Examples, Sequence[Vectors], list[Settings]], Iterator[Ranking]]
    tuned_on: int | None = None  # at most so many of a large dataset's sample


def label_matrix(concepts: pa.ChunkedArray) -> tuple[csr_array, pa.Array]:
    """Sparse labels and the concepts' names, the commonest first, so that it wins a tie."""
    flat = pc.list_flatten(concepts)
    counts = pa.Table.from_struct_array(pc.value_counts(flat))
    names = counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"]
    names = names.combine_chunks()
    ends = np.append(0, pc.list_value_length(concepts).to_numpy().cumsum())
    columns = pc.index_in(flat, names).to_numpy().copy()
    return csr_array((np.ones(len(flat)), columns, ends), (len(concepts), len(names))), names


def rank_frequent(
    train: Examples, batches: Sequence[Vectors], grid: list[Settings]
) -> Iterator[Ranking]:
    """The commonest training concepts, whatever the image: the baseline for any method."""
    shares = train.labels.sum(axis=0)[None] / len(train)
    one = Ranking.of(1, lambda _: shares)

    def repeated(first: Indices) -> Ranking:
        return Ranking(one.concepts[first], one.scores[first], lambda rows: shares[first[rows]])

    return (repeated(np.zeros(len(queries), np.intp)) for queries in batches)


def rank_knn(
    train: Examples, batches: Sequence[Vectors], grid: list[Settings]
) -> Iterator[Ranking]:
    """Weighted votes of the nearest training images."""
    count = max(settings["neighbours"] for settings in grid)
    for whitened, (*group,) in groupby(grid, key=lambda settings: settings["whitened"]):
        examples, points = train.whitened(batches) if whitened else (train, iter(batches))
        for queries in points:
            cosines, positions = exact_neighbours(queries, examples.vectors, count, train.device)
            for settings in group:
                nearest = slice(settings["neighbours"])
                gaps = (cosines[:, :1] - cosines[:, nearest]).astype(np.float64)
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


def rank_ridge(
    train: Examples, batches: Sequence[Vectors], grid: list[Settings]
) -> Iterator[Ranking]:
    """Multi-output ridge regression with an RBF kernel."""
    train, (*points,) = train.whitened(batches)
    landmarks, fit = train.vectors, _exact
    if len(train) > EXACT_UP_TO:
        landmarks = train.vectors[np.linspace(0, len(train) - 1, LANDMARKS).astype(np.intp)]
        fit = partial(_nystroem, landmarks)
    for gamma, group in groupby(grid, key=lambda settings: settings["gamma"]):
        # The penalties share the kernel of the one batch.
        kernel = lru_cache(1)(partial(_batch_kernel, gamma, points, landmarks))
        for regression in fit(train, gamma, [settings["penalty"] for settings in group]):
            for values in map(kernel, range(len(points))):
                yield Ranking.of(len(values), partial(_of_rows, regression, values))


def _batch_kernel(gamma: float, batches: list[Vectors], landmarks: Vectors, at: int) -> Floats:
    return _rbf(gamma, batches[at], landmarks)


def _of_rows(regression: _Regression, values: Floats, rows: slice) -> Floats:
    return regression(values[rows])


def _rbf(gamma: float, first: Vectors, second: Vectors | None = None) -> Floats:
    """exp(−gamma ‖x − y‖²), for unit vectors.

    The kernel of some vectors with themselves must stay positive definite, so it is all in fp64.
    """
    values: Floats | Vectors
    if second is None:
        precise = first.astype(np.float64)
        values = precise @ precise.T
    else:
        values = first @ second.T
    values -= 1
    values *= 2 * gamma
    return np.asarray(np.exp(values.clip(max=0, out=values), out=values), np.float64)


def _factor(matrix: Floats) -> tuple[Floats, bool]:
    """Cholesky's, in place. The transpose is the same matrix, in LAPACK's order."""
    lower, _ = cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return lower, True


def _exact(train: Examples, gamma: float, penalties: list[float]) -> Iterator[_Regression]:
    """Solved for each query's weights on the examples, so that the labels stay sparse."""
    gram, base_rates = _rbf(gamma, train.vectors), train.labels.mean(axis=0)
    for penalty in penalties:
        factor = _factor(gram + penalty * np.eye(len(gram)))

        def regression(values: Floats, factor: object = factor) -> Floats:
            weights = cho_solve(factor, values.T, check_finite=False).T
            scores: Floats = weights @ train.labels + np.outer(1 - weights.sum(axis=1), base_rates)
            return scores

        yield regression


def _nystroem(
    landmarks: Vectors, train: Examples, gamma: float, penalties: list[float]
) -> Iterator[_Regression]:
    """The same, with the solution held to the span of the landmarks."""
    base_rates = train.labels.mean(axis=0)
    gram, moments = np.zeros((LANDMARKS, LANDMARKS)), np.zeros((len(base_rates), LANDMARKS))
    totals = np.zeros(LANDMARKS)
    for first in range(0, len(train), _EXAMPLES_PER_BATCH):
        rows = slice(first, first + _EXAMPLES_PER_BATCH)
        features = _rbf(gamma, train.vectors[rows], landmarks)
        # It adds to the one triangle that `_factor` reads.
        dsyrk(1, features.T, 1, gram.T, lower=True, overwrite_c=True)
        moments += train.labels[rows].T @ features
        totals += features.sum(axis=0)
    moments -= np.outer(base_rates, totals)
    smoothness = _rbf(gamma, landmarks)
    smoothness[np.diag_indices(LANDMARKS)] += _JITTER
    for penalty in penalties:
        weights = cho_solve(_factor(penalty * smoothness + gram), moments.T, check_finite=False)

        def regression(values: Floats, weights: Floats = weights) -> Floats:
            scores: Floats = values @ weights + base_rates
            return scores

        yield regression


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
    "ridge": ConceptMethod(_RIDGE_GRID, rank_ridge, tuned_on=20_000),
}
