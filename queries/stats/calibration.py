"""From scores to probabilities, and how far those are from what happens."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lexiscope.queries.stats.metrics import Floats, Indices

BINS = 5


@dataclass(frozen=True)
class Calibration:
    """Each score's slope and intercept give its log odds where all classes are equally common."""

    slopes: Floats
    intercepts: Floats
    prevalence: Floats  # each class's share of the images that it was fitted on

    @classmethod
    def fit(cls, margins: Floats, labels: Indices, prevalence: Floats) -> Self:
        """On held-out margins: Platt's slope and intercept or, of more classes, a temperature."""
        from scipy.optimize import minimize  # slow to import
        from scipy.special import log_softmax

        is_binary, sizes = len(margins) == 1, np.bincount(labels)
        own = labels == np.arange(len(sizes))[:, None]
        # By Laplace's rule of succession, so that margins which separate give no certainty.
        doubt = 1 / (len(labels) + 2)
        targets = np.where(own, 1 - doubt, doubt / (len(sizes) - 1))
        weights = 1 / (sizes[labels] * len(sizes))

        def loss(line: Floats) -> tuple[float, Floats]:
            logs = log_softmax(for_every_class(line[0] * margins + line[1]), axis=0)
            errors = ((np.exp(logs) - targets) * weights)[: len(margins)]
            gradient = np.array([np.vdot(errors, margins), errors.sum() * is_binary])
            return -float(np.vdot(targets * weights, logs)), gradient

        # A negative slope would turn the classifier's order upside down.
        bounds = [(0, None), (None, None)]
        slope, intercept = minimize(loss, [1.0, 0.0], jac=True, bounds=bounds, tol=1e-10).x
        return cls(np.full(len(margins), slope), np.full(len(margins), intercept), prevalence)

    def for_scores(self, cutoffs: Floats, scales: Floats) -> Self:
        """The same, for the scores whose margins it was fitted on."""
        slopes = self.slopes / scales
        return type(self)(slopes, self.intercepts - slopes * cutoffs, self.prevalence)

    def probabilities(self, scores: Floats, prevalence: Floats | None = None) -> Floats:
        """Classes × images."""
        logits = for_every_class(self.slopes[:, None] * scores + self.intercepts[:, None])
        shares = self.prevalence if prevalence is None else prevalence
        odds = np.exp(logits - logits.max(axis=0)) * shares[:, None]
        probabilities: Floats = odds / odds.sum(axis=0)
        return probabilities


def for_every_class(scores: Floats) -> Floats:
    """Two classes have one score, which is the first's lead over the second."""
    return np.vstack([scores / 2, -scores / 2]) if len(scores) == 1 else scores


def confidence_bins(confidences: Floats) -> Indices:
    """Bins of equal size, from the least confident. Equal confidences share a bin."""
    sizes = [len(part) for part in np.array_split(confidences, BINS)]
    ranks = np.searchsorted(np.sort(confidences), confidences)
    return np.repeat(np.arange(BINS), sizes)[ranks]
