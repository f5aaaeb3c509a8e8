"""Adding up one subgroup's figures and confusion counts over the runs."""

from collections import defaultdict

import numpy as np

from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.stats.figures import Figures
from lexiscope.queries.stats.metrics import Floats, Indices

COUNTS = ("true_positives", "false_negatives", "false_positives", "true_negatives", "predicted_as")


class Tally:
    """A run that has no such figure is left out of a mean."""

    def __init__(self, runs: int, resamples: int, classes: int) -> None:
        self._runs = runs
        self._by_run: Figures = defaultdict(lambda: np.full(runs, np.nan))
        self._sums_and_shares: Figures = defaultdict(lambda: np.zeros((2, resamples)))
        self.confusion = np.zeros((classes, classes))  # true × predicted

    def add(self, runs: slice, figures: Figures, shares: Floats) -> None:
        """`shares` is the weight of each of these runs in each resample."""
        for key, values in figures.items():
            self._by_run[key][runs], resampled = values[:, 0], values[:, 1:]
            is_known = ~np.isnan(resampled)
            sums, known_shares = self._sums_and_shares[key]
            sums += (shares * np.where(is_known, resampled, 0)).sum(axis=0)
            known_shares += (shares * is_known).sum(axis=0)

    def count(self, labels: Indices, predicted: Indices) -> None:
        """`predicted` is runs × images."""
        cells = (labels * len(self.confusion) + predicted).ravel()
        self.confusion += np.bincount(cells, None, self.confusion.size).reshape(
            self.confusion.shape
        )

    def by_run(self, label: int | None) -> dict[str, Floats]:
        return {name: values for (name, at), values in self._by_run.items() if at == label}

    def resampled(self, label: int | None) -> dict[str, Floats]:
        return {
            name: sums[shares > 0] / shares[shares > 0]
            for (name, at), (sums, shares) in self._sums_and_shares.items()
            if at == label and shares.any()
        }

    def counts(self, label: int, classes: list[str]) -> Row:
        """Means over the runs."""
        counts = self.confusion
        right, own, called = counts[label, label], counts[label].sum(), counts[:, label].sum()
        totals = np.array([right, own - right, called - right, counts.sum() - own - called + right])
        predicted_as = list(zip(classes, counts[label] / self._runs, strict=True))
        return dict(zip(COUNTS, (*totals / self._runs, predicted_as), strict=True))
