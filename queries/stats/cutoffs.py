"""Choosing a cut-off: nearest the ROC curve's corner, or for a required rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from lexiscope.queries.stats.metrics import Flags, Floats, Indices


def choose_cutoff(scores: Floats, positive: Flags) -> float:
    """The point of the ROC curve that is nearest its upper-left corner."""
    distinct = np.unique(scores)
    if len(distinct) == 1:
        return float(distinct[0])
    midpoints = (distinct[:-1] + distinct[1:]) / 2
    # Between neighbouring floats the midpoint can round up to the score above it.
    midpoints = np.where(midpoints < distinct[1:], midpoints, distinct[:-1])
    positives, negatives = int(positive.sum()), int((~positive).sum())
    missed = np.searchsorted(np.sort(scores[positive]), midpoints, side="right")
    alarms = negatives - np.searchsorted(np.sort(scores[~positive]), midpoints, side="right")
    return float(midpoints[_nearest(missed * negatives, alarms * positives)])


def _nearest(x: Indices, y: Indices) -> int:
    """The first of the points nearest the origin, compared exactly.

    The squares can pass 64 bits, so floats shortlist and Python's integers decide.
    """
    rough = np.hypot(x, y)
    shortlist = np.flatnonzero(rough <= rough.min() * (1 + 1e-9))
    return int(min(shortlist, key=lambda at: int(x[at]) ** 2 + int(y[at]) ** 2))


@dataclass(frozen=True)
class RequiredRate:
    """A sensitivity or specificity that new images are to reach on average."""

    name: Literal["sensitivity", "specificity"]
    value: float

    def __str__(self) -> str:
        return f"{self.name} {self.value:g}"

    @property
    def label(self) -> int:
        """The class whose images the rate is measured on. The positive class is 0."""
        return 0 if self.name == "sensitivity" else 1

    @property
    def _error_rate(self) -> Fraction:
        # As written in decimals: in floats, 20 × (1 − 0.9) falls short of 2.
        return 1 - Fraction(str(self.value))

    @property
    def min_images(self) -> int:
        """The least n whose rank is not 0."""
        return math.ceil(1 / self._error_rate) - 1

    def rank(self, images: int) -> int:
        """A new image scores worse than the k-th worst of n with probability k/(n + 1)."""
        return math.floor((images + 1) * self._error_rate)

    def cutoff(
        self,
        fit_and_score: Callable[[Flags], Floats],
        scores: Floats,
        rows: Indices,
        positive: Flags,
        folds: Indices,
    ) -> float:
        """For the classifier that was fitted on all the drawn `rows`, and gave them `scores`.

        Scores of training images are too good, so the cut-off comes from cross-validation.
        `fit_and_score` fits on the rows that it is given flags for, and scores every row.
        """
        held_out = np.empty(len(rows))
        measured = positive if self.label == 0 else ~positive
        for fold in np.unique(folds[measured]):
            fitted = folds != fold
            of_fold = fit_and_score(fitted)
            centre, scale = _centre_and_scale(of_fold[fitted], positive[fitted])
            held_out[~fitted] = (of_fold[~fitted] - centre) / scale
        # An image that was drawn twice is no more evidence than if it was drawn once.
        firsts = np.unique(rows[measured], return_index=True)[1]
        ranked = np.sort(held_out[measured][firsts])
        rank = max(1, self.rank(len(ranked)))
        centre, scale = _centre_and_scale(scores, positive)
        if self.label == 0:  # an image is positive only above the cut-off
            return float(np.nextafter(centre + scale * ranked[rank - 1], -np.inf))
        return float(centre + scale * ranked[-rank])


def _centre_and_scale(scores: Floats, positive: Flags) -> tuple[float, float]:
    """Of a fit's scores on its training images. They put different fits on one scale."""
    if not np.ptp(scores):
        return scores[0], 1.0
    return (scores[positive].mean() + scores[~positive].mean()) / 2, scores.std()
