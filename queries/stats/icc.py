"""Intraclass correlations of single ratings, in the two-way model (McGraw and Wong, 1996)."""

from typing import NamedTuple

import numpy as np

from lexiscope.queries.stats.metrics import Floats


class Icc(NamedTuple):
    """Each is None where the ratings do not vary, so that it has no value."""

    agreement: float | None  # ICC(A,1), which is Shrout and Fleiss's ICC(2,1)
    consistency: float | None  # ICC(C,1), their ICC(3,1)


def icc(ratings: Floats) -> Icc:
    """`ratings` is subjects × raters, with at least two of each."""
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
