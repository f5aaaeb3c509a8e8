"""ROC curves on the test split."""

from dataclasses import dataclass

import numpy as np

from lexiscope.queries.draws import Shots
from lexiscope.queries.metrics import Flags, Floats
from lexiscope.queries.study import Study


@dataclass(frozen=True)
class RocCurve:
    shots: Shots
    false_positive_rate: list[float]
    true_positive_rate: list[float]


def roc_curve(study: Study, shots: Shots, runs: int) -> RocCurve:
    """The draws' curves, averaged vertically. The area under it is their mean AUC."""
    positive = study.test.labels == 0
    steps = (
        _steps(fitted.scores(study.test_features)[0], positive)
        for fitted in study.fits(shots, runs)
    )
    total, count = next(steps), 1
    for other in steps:
        total, count = total + other, count + 1
    negatives = len(total)
    across = np.repeat(np.arange(negatives + 1) / negatives, 2)
    return RocCurve(shots, across.tolist(), [0.0, *(total / count).ravel().tolist(), 1.0])


def _steps(scores: Floats, positive: Flags) -> Floats:
    """The curve's height where each negative, the highest first, begins and ends.

    Tied scores make a slope, of which each tied negative takes an equal part.
    """
    positives, negatives = np.sort(-scores[positive]), np.sort(-scores[~positive])
    above, tied_too = (np.searchsorted(positives, negatives, side) for side in ("left", "right"))
    first, after = (np.searchsorted(negatives, negatives, side) for side in ("left", "right"))
    along = (np.arange(len(negatives)) - first + np.array([[0], [1]])) / (after - first)
    heights: Floats = (above + along * (tied_too - above)).T / len(positives)
    return heights
