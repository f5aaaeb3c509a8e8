"""A classifier's test figures, for many weightings of the test images at once.

`weights` is images × weightings. A column of ones gives the figures, and a resample's counts give
that resample's. A figure that has no value, such as the AUC of one class alone, is NaN.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lexiscope.queries.stats.calibration import BINS, confidence_bins, for_every_class
from lexiscope.queries.stats.metrics import Flags, Floats, Indices

METRICS = ("accuracy", "balanced_accuracy", "auc", "sensitivity", "specificity")
CLINICAL_METRICS = ("ppv", "npv", "average_precision", "brier", "calibration_error")
# Chance only adds to a small calibration error, so its percentiles never reach down to the truth.
# This is the error less all that a resample moves the bins, and it gives the lower limit.
CALIBRATION_FLOOR = "calibration_floor"
_WIDE = 512  # from this many columns, adding row by row is faster than cumsum

Weights = NDArray[np.floating[Any]]  # whole numbers, which even float32 holds exactly
Figures = dict[tuple[str, int | None], Floats]  # by metric, and by class or None for them all


class Outcomes(NamedTuple):
    """What a classifier said of some images. The positive class, of two, is class 0."""

    scores: Floats  # a row for the positive class, or for each of several
    predicted: Indices
    probabilities: Floats | None = None  # classes × images

    def take(self, rows: Flags) -> Self:
        return type(self)(*(part if part is None else part[..., rows] for part in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Measure:
    """Which figures are wanted."""

    classes: int
    clinical: bool = False
    per_class: bool = False
    prevalence: Floats | None = None  # at which the predictive values and probabilities count

    def decisions(self, weights: Weights, outcomes: Outcomes, labels: Indices) -> Figures:
        """The figures of the predicted classes."""
        every_class = np.arange(self.classes)[:, None]
        members, called = labels == every_class, outcomes.predicted == every_class
        flags = [members, members & called, called]
        sizes, right, calls = np.split(_sums(flags, weights), 3)
        by_class = {}
        with np.errstate(invalid="ignore", divide="ignore"):
            by_class["sensitivity"] = right / sizes
            by_class["specificity"] = (_others(sizes) - calls + right) / _others(sizes)
            overall = {
                "accuracy": right.sum(axis=0) / sizes.sum(axis=0),
                "balanced_accuracy": by_class["sensitivity"].mean(axis=0),
            }
            if self.prevalence is not None:
                sizes, right, calls = np.split(_sums(flags, self.moved(weights, labels)), 3)
            if self.clinical:
                by_class |= _predictive_values(sizes, right, calls)
        for name, values in by_class.items():
            if self.classes == 2:
                overall[name] = values[0]
            elif name in ("ppv", "npv"):  # a class may never be predicted
                overall[name] = np.where(sizes.all(axis=0), mean_of_known(values), np.nan)
        return self._figures(overall, by_class)

    def rankings(self, weights: Weights, outcomes: Outcomes, labels: Indices) -> Figures:
        """The figures of the scores' order."""
        scores = for_every_class(outcomes.scores) if self.per_class else outcomes.scores
        with np.errstate(invalid="ignore", divide="ignore"):
            ranked = [
                ranking_figures(weights, own, labels == label, with_precision=self.clinical)
                for label, own in enumerate(scores)
            ]
        by_class = {name: np.array([one[name] for one in ranked]) for name in ranked[0]}
        scored = len(outcomes.scores)
        return self._figures({n: v[:scored].mean(axis=0) for n, v in by_class.items()}, by_class)

    def probabilities(self, weights: Weights, outcomes: Outcomes, labels: Indices) -> Figures:
        if (chances := outcomes.probabilities) is None:
            return {}
        errors = (chances - (labels == np.arange(self.classes)[:, None])) ** 2
        confidences = chances.max(axis=0)
        in_bins = confidence_bins(confidences) == np.arange(BINS)[:, None]
        excess = in_bins * (confidences - (chances.argmax(axis=0) == labels))

        def means(rows: Floats, of: Weights) -> Floats:
            moved = self.moved(of, labels)
            with np.errstate(invalid="ignore"):
                weighted: Floats = _sums([rows], moved) / moved.sum(axis=0)
            return weighted

        briers, gaps = np.split(means(np.vstack([errors, excess]), weights), [self.classes])
        observed = means(excess, np.ones((len(labels), 1)))
        overall = {
            "brier": briers[0] if self.classes == 2 else briers.sum(axis=0),
            "calibration_error": np.abs(gaps).sum(axis=0),
            CALIBRATION_FLOOR: np.abs(observed).sum() - np.abs(gaps - observed).sum(axis=0),
        }
        return self._figures(overall, {"brier": briers})

    def moved(self, weights: Weights, labels: Indices) -> Weights:
        """So that the classes have the shares of the prevalence. It needs every class."""
        if self.prevalence is None:
            return weights
        sizes = _sums([labels == np.arange(self.classes)[:, None]], weights)
        factors = self.prevalence[:, None] / np.where(sizes.all(axis=0), sizes, np.nan)
        moved: Weights = weights * factors[labels]
        return moved

    def _figures(self, overall: dict[str, Floats], by_class: dict[str, Floats]) -> Figures:
        figures: Figures = {(name, None): values for name, values in overall.items()}
        for label in range(self.classes) if self.per_class else ():
            figures |= {(name, label): values[label] for name, values in by_class.items()}
        return figures


def mean_of_known(values: Floats | Sequence[Floats]) -> Floats:
    """Along the first axis. As `nanmean`, but with no warning where none is known."""
    with np.errstate(invalid="ignore"):
        means: Floats = np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)
    return means


def _sums(rows: Sequence[Flags | Floats], weights: Weights) -> Floats:
    return np.asarray(np.concatenate(rows).astype(weights.dtype) @ weights, np.float64)


def _others(by_class: Floats) -> Floats:
    """For each class, the sum of the others. Subtracting from the total could leave rounding."""
    return (1 - np.eye(len(by_class))) @ by_class


def _predictive_values(sizes: Floats, right: Floats, calls: Floats) -> dict[str, Floats]:
    """Where a class or all others are absent, they would be 0 or 1 whatever was predicted."""
    has_both = (sizes > 0) & (_others(sizes) > 0)
    uncalled = _others(calls)
    return {
        "ppv": np.where(has_both, right / calls, np.nan),
        "npv": np.where(has_both & (uncalled > 0), 1 - (sizes - right) / uncalled, np.nan),
    }


def ranking_figures(
    weights: Weights, scores: Floats, positive: Flags, *, with_precision: bool
) -> dict[str, Floats]:
    """The AUC, in which ties count half, and the average precision."""
    positives, negatives = (np.flatnonzero(flags) for flags in (positive, ~positive))
    positives, negatives = (rows[np.argsort(-scores[rows])] for rows in (positives, negatives))
    own, false_alarms = weights[positives], _running_sums(weights, negatives)
    in_class, in_rest = own.sum(axis=0, dtype=np.float64), false_alarms[-1].astype(np.float64)
    above, tied_too = (
        np.searchsorted(-scores[negatives], -scores[positives], side) for side in ("left", "right")
    )
    passed = false_alarms[tied_too]
    found = {}
    if with_precision:
        ranks = np.searchsorted(-scores[positives], -scores[positives], "right")
        hits = _running_sums(weights, positives)[ranks]
        hits /= np.maximum(hits + passed, 1)
        found["average_precision"] = np.einsum("ij,ij->j", hits, own) / in_class
        found["average_precision"][in_rest == 0] = np.nan
    tied = np.flatnonzero(above < tied_too)
    passed[tied] = (passed[tied] + false_alarms[above[tied]]) / 2
    # The sum is of halves, and at most the number of pairs.
    pairs = in_class * in_rest
    exact = weights.dtype if pairs.max() < 2**23 else np.float64
    return found | {"auc": (pairs - np.einsum("ij,ij->j", passed, own, dtype=exact)) / pairs}


def _running_sums(weights: Weights, rows: Indices) -> Weights:
    """Of these rows in turn, from a first row of zeros."""
    sums: Weights = np.zeros((len(rows) + 1, weights.shape[1]), weights.dtype)
    if weights.shape[1] < _WIDE:
        np.cumsum(weights[rows], axis=0, out=sums[1:])
    else:
        for (before, after), row in zip(pairwise(sums), rows.tolist(), strict=True):
            np.add(before, weights[row], after)
    return sums
