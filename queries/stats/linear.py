"""Linear algebra on image vectors: discriminants and whitening."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from lexiscope.queries.stats.metrics import Floats, Floats32, Indices

_MOST = 0.75  # with this share of the points, it is quicker to take the others from the whole
_ROUNDING = 1e-12
_BATCHES_PER_PRODUCT = 8
_WHITENED_AT_ONCE = 2048


class Points(ABC):
    """Rows of numbers, which may be too many to copy at once."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def batches(self, rows: Indices) -> Iterator[tuple[Indices, Floats | Floats32]]:
        """Positions in `rows`, with their points, in any order."""

    def class_scatter(self, rows: Indices, labels: Indices) -> tuple[Floats, Floats]:
        """Each class's mean, and the scatter of these rows about their classes' means."""
        sizes, uses = np.bincount(labels)[:, None], np.bincount(rows, minlength=len(self))
        sums = np.zeros((len(sizes), self.width))
        for positions, batch in self.batches(rows):
            sums += np.eye(len(sizes))[labels[positions]].T @ batch
        if len(rows) > _MOST * len(self) and uses.max() == 1:
            scatter = self._all_products - self._products(np.flatnonzero(uses == 0))
        else:
            scatter = self._products(rows)
        offsets, total = sums / sizes - self._origin, np.trace(scatter)
        scatter -= offsets.T @ (offsets * sizes)
        if np.trace(scatter) < _ROUNDING * total:
            scatter[:] = 0
        return sums / sizes, scatter

    @cached_property
    def _origin(self) -> Floats:
        """Near the points, so that little is lost to rounding."""
        return np.array(next(self.batches(np.arange(1)))[1][0], np.float64)

    @cached_property
    def _all_products(self) -> Floats:
        return self._products(np.arange(len(self)))

    def _products(self, rows: Indices) -> Floats:
        products, batches = np.zeros((self.width, self.width)), self.batches(rows)
        while some := [batch for _, batch in islice(batches, _BATCHES_PER_PRODUCT)]:
            gaps = np.concatenate(some, dtype=np.float64)
            gaps -= self._origin
            products += gaps.T @ gaps
        return products


class WithinClasses:
    """The means of some rows' classes, and the scatter S of the rows about those."""

    def __init__(self, points: Points, rows: Indices, labels: Indices) -> None:
        self._is_few = len(rows) < points.width
        if self._is_few:
            centred, members = np.empty((len(rows), points.width)), np.eye(labels.max() + 1)[labels]
            for positions, batch in points.batches(rows):
                centred[positions] = batch
            self.means: Floats = members.T @ centred / members.sum(axis=0)[:, None]
            centred -= self.means[labels]
            self._centred, self._products = centred, centred @ centred.T
        else:
            self.means, self._products = points.class_scatter(rows, labels)
        self.variance = float(np.trace(self._products)) / (len(rows) - 1)  # in all dimensions

    def solve(self, ridge: float, targets: Floats) -> Floats:
        """(S + ridge · I)⁻¹ targets. It may be called only once."""
        if not self._is_few:
            return solve_with_ridge(self._products, ridge, targets)
        # Woodbury's identity gives the same from a system with an equation for each row.
        inner = solve_with_ridge(self._products, ridge, self._centred @ targets)
        solution: Floats = (targets - (inner.T @ self._centred).T) / ridge
        return solution


def solve_with_ridge(matrix: Floats, ridge: float, targets: Floats) -> Floats:
    """The matrix is changed, as it may be large."""
    matrix[np.diag_indices_from(matrix)] += ridge
    return np.asarray(np.linalg.solve(matrix, targets), np.float64)


def discriminant_rules(weights: Floats, means: Floats) -> tuple[Floats, Floats]:
    """Weights and cut-offs with equal priors, from Σ⁻¹ (μ − μ̄) and μ for each class.

    Two classes give one rule, for the first.
    """
    cutoffs = np.einsum("ij,ij->i", weights, means + means.mean(axis=0)) / 2
    if len(weights) == 2:
        return weights[:1] - weights[1:], cutoffs[:1] - cutoffs[1:]
    return weights, cutoffs


def whitener(vectors: Floats | Floats32, ridge: float) -> Callable[[Floats | Floats32], Floats32]:
    """A function that centres, whitens and normalises. `ridge` is a share of the total variance."""
    mean, scatter = vectors.mean(axis=0, dtype=np.float64), np.zeros((vectors.shape[1],) * 2)

    def centred(rows: Floats | Floats32) -> Iterator[Floats]:
        return (block - mean for block in np.array_split(rows, 1 + len(rows) // _WHITENED_AT_ONCE))

    for block in centred(vectors):
        scatter += block.T @ block
    variances, axes = np.linalg.eigh(scatter / len(vectors))
    basis = axes / np.sqrt(variances + ridge * (variances.sum() or 1))
    return lambda rows: np.concatenate([unit_rows(block @ basis) for block in centred(rows)])


def unit_rows(points: Floats | Floats32) -> Floats32:
    """A row of zeros stays as it is."""
    lengths = np.sqrt(np.einsum("ij,ij->i", points, points))[:, None]
    normalised: Floats32 = (points / np.where(lengths, lengths, 1)).astype(np.float32)
    return normalised
