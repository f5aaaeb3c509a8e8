"""Intervals for a figure near 0 or 1. No resample of 14 right answers has a wrong one."""

import math
from typing import NamedTuple

import numpy as np

from lexiscope.queries.stats.metrics import Floats

_Z = 1.959964

Limits = tuple[float, float]


class Proportion(NamedTuple):
    """A figure, as a share of so many independent cases."""

    value: float
    cases: float
    odds_factor: float = 1  # which moves a predictive value to another prevalence

    @property
    def rarer_cases(self) -> float:
        return self.cases * min(self.value, 1 - self.value)

    @property
    def moved(self) -> float:
        return self._moved(self.value)

    def wilson(self) -> Limits:
        prior = _Z**2 / self.cases
        centre = (self.value + prior / 2) / (1 + prior)
        reach = math.sqrt(prior * (self.value * (1 - self.value) + prior / 4)) / (1 + prior)
        return self._moved(max(0, centre - reach)), self._moved(min(1, centre + reach))

    def newcombe(self, other: "Proportion") -> Limits:
        """For this less the other."""
        (low, high), (its_low, its_high) = self.wilson(), other.wilson()
        gap = self.moved - other.moved
        return (
            gap - math.hypot(self.moved - low, its_high - other.moved),
            gap + math.hypot(high - self.moved, other.moved - its_low),
        )

    def _moved(self, share: float) -> float:
        return share * self.odds_factor / (share * self.odds_factor + 1 - share)


def as_proportion(
    metric: str, label: int | None, value: float, confusion: Floats, prevalence: Floats | None
) -> Proportion | None:
    """`confusion` counts cases, true × predicted. None if the figure is nothing like a share."""
    sizes, calls, total = confusion.sum(axis=1), confusion.sum(axis=0), confusion.sum()
    at, is_of_one_class = label or 0, label is not None or len(sizes) == 2
    own, rest = sizes[at], total - sizes[at]
    if math.isnan(value):
        return None
    if metric in (cases := {"accuracy": total, "sensitivity": own, "specificity": rest}):
        return Proportion(value, cases[metric])
    if metric in ("balanced_accuracy", "auc", "average_precision"):
        # A mean over the classes varies as a share of this many cases does.
        parts = np.array([own, rest]) if is_of_one_class else sizes
        return Proportion(value, len(parts) ** 2 / (1 / parts).sum())
    if metric in ("ppv", "npv") and is_of_one_class:
        odds = 1 if prevalence is None else prevalence[at] / (1 - prevalence[at]) * rest / own
        if metric == "ppv":
            return Proportion(confusion[at, at] / calls[at], calls[at], odds)
        uncalled = total - calls[at]
        return Proportion(max(0, 1 - (own - confusion[at, at]) / uncalled), uncalled, 1 / odds)
    return None
