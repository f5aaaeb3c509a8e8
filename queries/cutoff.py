"""Choosing the score above which an image is called positive."""

import numpy as np

from lexiscope.queries.metrics import Flags, Floats, Indices
from lexiscope.store.errors import UsageError


def check_requirement(sensitivity: float | None, specificity: float | None) -> None:
    if sensitivity is not None and specificity is not None:
        raise UsageError("give --sensitivity or --specificity, not both")
    for name, required in (("sensitivity", sensitivity), ("specificity", specificity)):
        if required is not None and not 0 < required <= 1:
            raise UsageError(f"--{name} must be above 0 and at most 1, not {required}")


def choose_cutoff(
    scores: Floats,
    positive: Flags,
    sensitivity: float | None = None,
    specificity: float | None = None,
) -> float:
    """The ROC point nearest the corner, or the best one that meets a requirement."""
    distinct = np.unique(scores)
    midpoints = (distinct[:-1] + distinct[1:]) / 2
    # Between neighbouring floats the midpoint can round up to the score above it.
    midpoints = np.where(midpoints < distinct[1:], midpoints, distinct[:-1])
    # The first calls every image positive, and the last none.
    cutoffs = np.concatenate([[np.nextafter(distinct[0], -np.inf)], midpoints, distinct[-1:]])
    positives, negatives = int(positive.sum()), int((~positive).sum())
    missed = np.searchsorted(np.sort(scores[positive]), cutoffs, side="right")
    cleared = np.searchsorted(np.sort(scores[~positive]), cutoffs, side="right")

    if sensitivity is not None:
        enough = (positives - missed) / positives >= sensitivity
        return float(cutoffs[enough & (cleared == cleared[enough].max())][0])
    if specificity is not None:
        enough = cleared / negatives >= specificity
        return float(cutoffs[enough & (missed == missed[enough].min())][-1])
    if not len(midpoints):
        return float(distinct[0])
    alarms = negatives - cleared
    return float(midpoints[_nearest(missed[1:-1] * negatives, alarms[1:-1] * positives)])


def _nearest(across: Indices, down: Indices) -> int:
    """The first of the points nearest the origin, compared exactly.

    The squares can pass 64 bits, so floats shortlist and Python's integers decide.
    """
    rough = np.hypot(across, down)
    shortlist = np.flatnonzero(rough <= rough.min() * (1 + 1e-9))
    return int(min(shortlist, key=lambda at: int(across[at]) ** 2 + int(down[at]) ** 2))
