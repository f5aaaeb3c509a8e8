"""The test figures of several runs of a classifier, on the test images and in each resample.

Each figure is runs × weightings. One that has no value, such as the AUC of one class alone, is NaN.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from lexiscope.queries.stats.bootstrap import Weightings
from lexiscope.queries.stats.calibration import BINS, confidence_bins, for_every_class
from lexiscope.queries.stats.metrics import Flags, Floats, Indices
from lexiscope.queries.stats.ranking import ranking_figures

METRICS = ("accuracy", "balanced_accuracy", "auc", "sensitivity", "specificity")
CLINICAL_METRICS = ("ppv", "npv", "average_precision", "brier", "calibration_error")
# Chance only adds to a small calibration error, so its percentiles never reach down to the truth.
# This is the error less all that a resample moves the bins, and it gives the lower limit.
CALIBRATION_FLOOR = "calibration_floor"

Figures = dict[tuple[str, int | None], Floats]  # by metric, and by class or None for them all


class Outcomes(NamedTuple):
    """What a classifier said of some images. The positive class, of two, is class 0."""

    scores: Floats  # a row for the positive class, or for each of several
    predicted: Indices
    probabilities: Floats | None = None  # classes × images

    @classmethod
    def of_runs(cls, runs: Sequence[Self]) -> Self:
        """With an axis for the runs before that of the images. All have probabilities, or none."""
        parts = zip(*runs, strict=True)
        return cls(*(None if part[0] is None else np.stack(part, axis=-2) for part in parts))  # type: ignore[arg-type]

    def take(self, rows: Flags) -> Self:
        return type(self)(*(part if part is None else part[..., rows] for part in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Measure:
    """Which figures are wanted."""

    classes: int
    clinical: bool = False
    per_class: bool = False
    prevalence: Floats | None = None  # at which the predictive values and probabilities count

    def decisions(self, weightings: Weightings, runs: Outcomes, labels: Indices) -> Figures:
        """The figures of the predicted classes."""
        sizes = self._class_sizes(weightings, labels)
        factors, later_classes = self.class_weights(sizes), np.arange(1, self.classes)
        right, calls, moved_calls = np.zeros((3, self.classes, len(runs.predicted), sizes.shape[2]))
        for label, members in enumerate(self._members(labels)):
            is_called = runs.predicted[:, members] == later_classes[:, None, None]
            called = weightings.take(members).sums(is_called)
            called = np.concatenate([[sizes[label] - called.sum(axis=0)], called])
            right[label] = called[label]
            calls += called
            moved_calls += called * factors[label]
        by_class = {}
        with np.errstate(invalid="ignore", divide="ignore"):
            by_class["sensitivity"] = right / sizes
            by_class["specificity"] = (_others(sizes) - calls + right) / _others(sizes)
            overall = {
                "accuracy": right.sum(axis=0) / sizes.sum(axis=0),
                "balanced_accuracy": by_class["sensitivity"].mean(axis=0),
            }
            if self.clinical:
                by_class |= _predictive_values(sizes * factors, right * factors, moved_calls)
        for name, values in by_class.items():
            if self.classes == 2:
                overall[name] = values[0]
            elif name in ("ppv", "npv"):  # a class may never be predicted
                overall[name] = np.where(sizes.all(axis=0), mean_of_known(values), np.nan)
        return self._figures(overall, by_class)

    def rankings(self, weightings: Weightings, runs: Outcomes, labels: Indices) -> Figures:
        """The figures of the scores' order."""
        scores = for_every_class(runs.scores) if self.per_class else runs.scores
        ranked = [
            ranking_figures(weightings, own, labels == label, with_precision=self.clinical)
            for label, own in enumerate(scores)
        ]
        by_class = {name: np.array([one[name] for one in ranked]) for name in ranked[0]}
        scored = len(runs.scores)
        return self._figures({n: v[:scored].mean(axis=0) for n, v in by_class.items()}, by_class)

    def probabilities(self, weightings: Weightings, runs: Outcomes, labels: Indices) -> Figures:
        if (chances := runs.probabilities) is None:
            return {}
        confidences = chances.max(axis=0)
        excess = confidences - (chances.argmax(axis=0) == labels)
        bins = np.array([confidence_bins(own) for own in confidences])
        sizes = self._class_sizes(weightings, labels)
        factors = self.class_weights(sizes)
        briers, gaps = (np.zeros((n, len(bins), sizes.shape[2])) for n in (self.classes, BINS))
        for label, members in enumerate(self._members(labels)):
            own, truth = weightings.take(members), np.eye(self.classes)[label, :, None, None]
            in_bins = bins[:, members] == np.arange(BINS)[:, None, None]
            briers += factors[label] * own.sums((chances[..., members] - truth) ** 2)
            gaps += factors[label] * own.sums(in_bins * excess[:, members])
        with np.errstate(invalid="ignore"):
            briers, gaps = (sums / (sizes * factors).sum(axis=0) for sums in (briers, gaps))
        observed = gaps[..., :1]
        overall = {
            "brier": briers[0] if self.classes == 2 else briers.sum(axis=0),
            "calibration_error": np.abs(gaps).sum(axis=0),
            CALIBRATION_FLOOR: (np.abs(observed) - np.abs(gaps - observed)).sum(axis=0),
        }
        return self._figures(overall, {"brier": briers})

    def class_weights(self, sizes: Floats) -> Floats:
        """They give classes of these sizes the shares of the prevalence. That needs every class."""
        if self.prevalence is None:
            return np.ones(sizes.shape)
        return (self.prevalence / np.where(sizes.all(axis=0), sizes, np.nan).T).T

    def _members(self, labels: Indices) -> Flags:
        members: Flags = labels == np.arange(self.classes)[:, None]
        return members

    def _class_sizes(self, weightings: Weightings, labels: Indices) -> Floats:
        """Classes × 1 × weightings, as they are the same in every run."""
        return weightings.sums(self._members(labels)[:, None])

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


def _others(by_class: Floats) -> Floats:
    """For each class, the sum of the others. Subtracting from the total could leave rounding."""
    return np.tensordot(1 - np.eye(len(by_class)), by_class, 1)


def _predictive_values(sizes: Floats, right: Floats, calls: Floats) -> dict[str, Floats]:
    """Where a class or all others are absent, they would be 0 or 1 whatever was predicted."""
    has_both = (sizes > 0) & (_others(sizes) > 0)
    uncalled = _others(calls)
    return {
        "ppv": np.where(has_both, right / calls, np.nan),
        "npv": np.where(has_both & (uncalled > 0), 1 - (sizes - right) / uncalled, np.nan),
    }
