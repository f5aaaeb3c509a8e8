"""Choosing the score above which an image is called positive."""

import numpy as np

from lexiscope.queries.metrics import Flags, Floats, Indices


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


def _nearest(across: Indices, down: Indices) -> int:
    """The first of the points nearest the origin, compared exactly.

    The squares can pass 64 bits, so floats shortlist and Python's integers decide.
    """
    rough = np.hypot(across, down)
    shortlist = np.flatnonzero(rough <= rough.min() * (1 + 1e-9))
    return int(min(shortlist, key=lambda at: int(across[at]) ** 2 + int(down[at]) ** 2))
