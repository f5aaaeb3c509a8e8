"""How well scores separate classes, and how well several scores agree."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]

NO_CLASS = -1


def auc(scores: Floats, positive: Flags) -> float:
    """The chance that a positive scores above a negative; ties count half."""
    # Sorting the positives too makes the searches several times as fast.
    negatives, positives = np.sort(scores[~positive]), np.sort(scores[positive])
    below = np.searchsorted(negatives, positives, side="left")
    is_tied = negatives.take(below, mode="clip") == positives
    ties = np.searchsorted(negatives, positives[is_tied], side="right") - below[is_tied]
    return float((2 * below.sum() + ties.sum()) / (2 * len(negatives) * len(positives)))


def roc_heights(scores: Floats, positive: Flags) -> Floats:
    """The ROC curve's height where each negative, the highest first, begins and ends.

    Tied scores make a slope, of which each tied negative takes an equal part.
    """
    positives, negatives = np.sort(-scores[positive]), np.sort(-scores[~positive])
    above, tied_too = (np.searchsorted(positives, negatives, side) for side in ("left", "right"))
    first, after = (np.searchsorted(negatives, negatives, side) for side in ("left", "right"))
    along = (np.arange(len(negatives)) - first + np.array([[0], [1]])) / (after - first)
    heights: Floats = (above + along * (tied_too - above)).T / len(positives)
    return heights


def standard_deviation(values: Floats | None) -> float | None:
    return None if values is None or len(values) < 2 else float(values.std(ddof=1))


class Icc(NamedTuple):
    """Each is None where the ratings do not vary, so that it has no value."""

    agreement: float | None  # ICC(A,1), which is Shrout and Fleiss's ICC(2,1)
    consistency: float | None  # ICC(C,1), their ICC(3,1)


def icc(ratings: Floats) -> Icc:
    """Intraclass correlations of single ratings, in the two-way model (McGraw and Wong, 1996).

    `ratings` is subjects × raters, with at least two of each.
    """
    subjects, raters = ratings.shape
    # Exact zeros for equal ratings, where subtracting their rounded mean would leave noise.
    centred = ratings - ratings[0]
    subject_means = centred.mean(axis=1)
    between_subjects = raters * subject_means.var(ddof=1)
    between_raters = subjects * ratings.mean(axis=0).var(ddof=1)
    centred -= subject_means[:, None]
    centred -= centred.mean(axis=0)
    error = np.einsum("ij,ij->", centred, centred) / ((subjects - 1) * (raters - 1))

    def share_of(total: float) -> float | None:
        return float((between_subjects - error) / total) if total > 0 else None

    total = between_subjects + (raters - 1) * error
    if not total:
        return Icc(None, None)
    return Icc(share_of(total + raters * (between_raters - error) / subjects), share_of(total))
