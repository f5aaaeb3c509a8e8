"""How well scores separate classes."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]

NO_CLASS = -1
METRICS = ("accuracy", "balanced_accuracy", "auc", "sensitivity", "specificity")


def auc(scores: Floats, positive: Flags) -> float:
    """The chance that a positive scores above a negative; ties count half."""
    # Sorting the positives too makes the searches several times as fast.
    negatives, positives = np.sort(scores[~positive]), np.sort(scores[positive])
    below = np.searchsorted(negatives, positives, side="left").sum()
    not_above = np.searchsorted(negatives, positives, side="right").sum()
    return float((below + not_above) / (2 * len(negatives) * len(positives)))


def measure(scores: Floats, predicted: Indices, labels: Indices) -> dict[str, float]:
    """`scores` has a row for the positive class, which is class 0, or one for each of several."""
    right = predicted == labels
    recalls = np.bincount(labels, right) / np.bincount(labels)
    figures = {
        "accuracy": right.mean(),
        "balanced_accuracy": recalls.mean(),
        "auc": np.mean([auc(row, labels == target) for target, row in enumerate(scores)]),
    }
    if len(recalls) == 2:
        figures |= {"sensitivity": recalls[0], "specificity": recalls[1]}
    return {name: float(value) for name, value in figures.items()}
