"""Folds for cross-validation."""

import numpy as np

from lexiscope.queries.stats.metrics import Flags, Indices

FOLDS = 5


def stratified_folds(cases: Indices, labels: Indices | Flags, count: int = FOLDS) -> Indices:
    """Each image's fold. The largest case goes first, to the fold that most lacks its classes.

    Cases of one size go in the order of their first images, so shuffled images give other folds.
    """
    _, firsts, case_of = np.unique(cases, return_index=True, return_inverse=True)
    counts = np.column_stack([np.bincount(case_of, labels == one) for one in np.unique(labels)])
    shares = counts / counts.sum(axis=0)
    filled, fold_of = np.zeros((count, counts.shape[1])), np.empty(len(shares), np.intp)
    for case in np.lexsort((firsts, -counts.sum(axis=1))):
        fold_of[case] = (filled @ shares[case]).argmin()
        filled[fold_of[case]] += shares[case]
    return fold_of[case_of]


def confined_classes(folds: Indices, labels: Indices) -> list[int]:
    """Those that lie in one fold, so that no classifier can be fitted without it."""
    return [label for label in np.unique(labels).tolist() if not np.ptp(folds[labels == label])]
