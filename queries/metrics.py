"""How well scores separate two classes."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]


def auc(scores: Floats, positive: Flags) -> float:
    """The chance that a positive scores above a negative; ties count half."""
    # Sorting the positives too makes the searches several times as fast.
    negatives, positives = np.sort(scores[~positive]), np.sort(scores[positive])
    below = np.searchsorted(negatives, positives, side="left").sum()
    not_above = np.searchsorted(negatives, positives, side="right").sum()
    return float((below + not_above) / (2 * len(negatives) * len(positives)))


def measure(scores: Floats, positive: Flags, cutoff: float) -> dict[str, float]:
    called = scores > cutoff
    return {
        "accuracy": float((called == positive).mean()),
        "auc": auc(scores, positive),
        "sensitivity": float(called[positive].mean()),
        "specificity": float((~called[~positive]).mean()),
    }
