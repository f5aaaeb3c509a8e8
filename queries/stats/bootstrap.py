"""Bootstrap intervals: how far test figures would move with other patients and other draws."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lexiscope.queries.stats.metrics import Flags, Floats, Indices
from lexiscope.queries.stats.sampling import Stream, generator_for

MIN_RESAMPLES, MAX_RESAMPLES = 100, 100_000
# Cases in the smallest class. With two, "95%" intervals held the truth 70% of the time.
MIN_CASES, RECOMMENDED_CASES = 5, 20
_WEIGHTS_PER_BATCH = 4_000_000
_WIDE = 512  # from this many columns, adding row by row is faster than cumsum

Counts = NDArray[np.uint8]
_Weights = NDArray[np.float32]  # whole numbers, which it holds exactly


class Resamples:
    """Seeded resamples of the test cases. They depend on no set, method or model.

    `labels` and `cases` have each image's class and case. A case's images are taken together.
    """

    def __init__(self, labels: Indices, cases: Indices, count: int, seed: int) -> None:
        self._labels, self._cases, self._seed = labels, cases, seed
        cases_by_class = [np.unique(cases[labels == label]) for label in np.unique(labels)]
        self.smallest_class = min(map(len, cases_by_class))
        if self.smallest_class < MIN_CASES:
            count = 0
        counts = _resampled(cases.max() + 1, count, generator_for(seed, Stream.TEST_CASES))
        has_every_class = np.all([counts[rows].any(axis=0) for rows in cases_by_class], axis=0)
        self.counts: Counts = np.ascontiguousarray(counts[:, has_every_class])  # cases × resamples

    def __len__(self) -> int:
        return int(self.counts.shape[1])

    def run_shares(self, runs: int) -> Floats:
        """Runs × resamples: each draw's weight in the mean, when draws are resampled too."""
        shares: Floats = _resampled(runs, len(self), generator_for(self._seed, Stream.RUNS)) / runs
        return shares

    def measure(self, scores: Floats, predicted: Indices) -> dict[str, Floats]:
        """What `metrics.measure` gives, for each resample."""
        parts = [
            _measure(weights, scores, predicted, self._labels)
            for weights in self._cached_weights or self._weights()
        ]
        return {name: np.concatenate([p[name] for p in parts]) for name in next(iter(parts), ())}

    def _weights(self) -> Iterator[_Weights]:
        """Images × resamples, some resamples at a time."""
        step = max(1, _WEIGHTS_PER_BATCH // len(self._labels))
        for first in range(0, len(self), step):
            yield self.counts[self._cases, first : first + step].astype(np.float32)

    @cached_property
    def _cached_weights(self) -> list[_Weights]:
        return list(self._weights()) if len(self) * len(self._labels) <= _WEIGHTS_PER_BATCH else []


def interval(values: Floats | None) -> tuple[float | None, float | None]:
    """The central 95%. It excludes 0 exactly when `p_value` is at most 0.05."""
    if values is None:
        return None, None
    ranked, rank = np.sort(values), max(1, (len(values) + 1) // 40)
    return float(ranked[rank - 1]), float(ranked[-rank])


def p_value(differences: Floats) -> float:
    """Two-sided, for no difference. The observed one counts as a resample, so it is never 0."""
    fewer = min((differences <= 0).sum(), (differences >= 0).sum())
    return min(1.0, float(2 * (fewer + 1) / (len(differences) + 1)))


def _resampled(size: int, count: int, generator: np.random.Generator) -> Counts:
    """How often each of `size` things is taken, in each of `count` resamples."""
    counts = np.empty((count, size), np.uint8)
    for row in counts:
        row[:] = np.bincount((generator.random(size) * size).astype(np.intp), minlength=size)
    return counts.T


def _measure(
    weights: _Weights, scores: Floats, predicted: Indices, labels: Indices
) -> dict[str, Floats]:
    members = labels == np.arange(labels.max() + 1)[:, None]
    flags = np.concatenate([members, members & (predicted == labels)], dtype=np.float32)
    sizes, right = np.split((flags @ weights).astype(np.float64), 2)
    recalls, total = right / sizes, sizes.sum(axis=0)
    aucs = [
        _ordered_pairs(weights, row, in_class, total.max()) / (size * (total - size))
        for row, in_class, size in zip(scores, members, sizes, strict=False)
    ]
    figures = {
        "accuracy": right.sum(axis=0) / total,
        "balanced_accuracy": recalls.mean(axis=0),
        "auc": np.mean(aucs, axis=0),
    }
    if len(recalls) == 2:
        figures |= {"sensitivity": recalls[0], "specificity": recalls[1]}
    return figures


def _ordered_pairs(weights: _Weights, scores: Floats, positive: Flags, max_total: float) -> Floats:
    """The weight of the pairs in which the positive scores higher; ties count half.

    No resample's weights sum to more than `max_total`.
    """
    negatives = np.flatnonzero(~positive)
    negatives = negatives[np.argsort(scores[negatives])]
    lower = np.zeros((len(negatives) + 1, weights.shape[1]), np.float32)
    if weights.shape[1] < _WIDE:
        np.cumsum(weights[negatives], axis=0, out=lower[1:])
    else:
        for (before, after), negative in zip(pairwise(lower), negatives.tolist(), strict=True):
            np.add(before, weights[negative], after)
    ranked, positives = scores[negatives], scores[positive]
    below, not_above = (np.searchsorted(ranked, positives, side) for side in ("left", "right"))
    credit = lower[below]
    tied = np.flatnonzero(below < not_above)
    credit[tied] = (credit[tied] + lower[not_above[tied]]) / 2
    # The sum is of halves, and at most max_total² / 4.
    exact = np.float32 if max_total**2 < 2**25 else np.float64
    pairs: Floats = np.einsum("ij,ij->j", credit, weights[positive], dtype=exact).astype(np.float64)
    return pairs
