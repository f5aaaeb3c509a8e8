"""Calibration and decision curves, for weighted images."""

import numpy as np

from lexiscope.queries.stats.calibration import BINS, confidence_bins
from lexiscope.queries.stats.metrics import Flags, Floats

THRESHOLDS = np.arange(1, 100) / 100


def calibration_sums(stated: Floats, happened: Flags, weights: Floats) -> Floats:
    """3 × bins of equal size: the sums of the weights, the probabilities and the outcomes."""
    bins = confidence_bins(stated)
    return np.array([np.bincount(bins, weights * own, BINS) for own in (1, stated, happened)])


def net_benefits(probabilities: Floats, positive: Flags, weights: Floats) -> Floats:
    """At each of THRESHOLDS, of acting on the images whose probability reaches it."""
    reached = np.searchsorted(THRESHOLDS, probabilities, side="right")
    true_positives, false_positives = (
        np.bincount(reached, weights * side, len(THRESHOLDS) + 1)[:0:-1].cumsum()[::-1]
        for side in (positive, ~positive)
    )
    odds = THRESHOLDS / (1 - THRESHOLDS)
    benefits: Floats = (true_positives - false_positives * odds) / weights.sum()
    return benefits
