"""Bootstrap intervals: how far test figures would move with other patients and other draws."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lexiscope.queries.stats.metrics import Flags, Floats, Floats32, Indices
from lexiscope.queries.stats.sampling import Stream, generator_for

MIN_RESAMPLES, MAX_RESAMPLES = 100, 100_000
# Cases in the smallest class. With two, "95%" intervals held the truth 70% of the time.
MIN_CASES, RECOMMENDED_CASES = 5, 20
_WEIGHTS_PER_BATCH = 16_000_000
_WEIGHTS_PER_PRODUCT = 500_000  # they stay in the cache

Counts = NDArray[np.uint8]
Weights = NDArray[np.floating[Any]]  # whole numbers, which even float32 holds exactly


@dataclass(frozen=True)
class Weightings:
    """How often each of some images counts: first once, and then as each resample takes it."""

    counts: Counts  # cases × resamples
    cases: Indices  # of each image

    @property
    def resamples(self) -> int:
        return int(self.counts.shape[1])

    @property
    def effective_cases(self) -> float:
        """Fewer than there are, if some have most of the images (Kish, 1965)."""
        sizes = np.bincount(self.cases)
        return float(sizes.sum() ** 2 / max(1, sizes @ sizes))

    def take(self, images: Flags) -> Self:
        return replace(self, cases=self.cases[images])

    def sums(self, values: Flags | Weights) -> Floats:
        """The last axis of the values is the images, and that of the sums is the weightings."""
        rows = values.reshape(math.prod(values.shape[:-1]), len(self.cases))
        sums = np.zeros((len(rows), 1 + self.resamples))
        sums[:, 0] = rows.sum(axis=1, dtype=np.float64)
        step = max(1, _WEIGHTS_PER_PRODUCT // max(1, self.resamples))
        for first in range(0, len(self.cases), step):
            some = slice(first, first + step)
            weights = self.counts[self.cases[some]].astype(np.float32)
            sums[:, 1:] += rows[:, some].astype(np.float32, copy=False) @ weights
        return sums.reshape(*values.shape[:-1], -1)

    def batches(self) -> Iterator[Floats32]:
        """Images × resamples, some resamples at a time."""
        step = max(1, _WEIGHTS_PER_BATCH // max(1, len(self.cases)))
        for first in range(0, self.resamples, step):
            yield self.counts[self.cases, first : first + step].astype(np.float32)


class Resamples:
    """Seeded resamples of the test cases. They depend on no set, method or model.

    `labels` and `cases` have each image's class and case. A case's images are taken together.
    """

    def __init__(self, labels: Indices, cases: Indices, count: int, seed: int) -> None:
        self._seed = seed
        cases_by_class = [np.unique(cases[labels == label]) for label in np.unique(labels)]
        self.smallest_class = min(map(len, cases_by_class))
        # A rarer class gives no interval to a figure that rests on it, so a resample may lack it.
        common = [rows for rows in cases_by_class if len(rows) >= MIN_CASES]
        generator = generator_for(seed, Stream.TEST_CASES)
        counts = _resampled(cases.max() + 1, count if common else 0, generator)
        has_every_class = np.ones(counts.shape[1], np.bool_)
        for rows in common:
            has_every_class &= counts[rows].any(axis=0)
        self.counts: Counts = np.ascontiguousarray(counts[:, has_every_class])  # cases × resamples
        self.weightings = Weightings(self.counts, cases)

    def __len__(self) -> int:
        return int(self.counts.shape[1])

    def run_shares(self, runs: int) -> Floats:
        """Runs × resamples: each draw's weight in the mean, when draws are resampled too."""
        shares: Floats = _resampled(runs, len(self), generator_for(self._seed, Stream.RUNS)) / runs
        return shares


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
