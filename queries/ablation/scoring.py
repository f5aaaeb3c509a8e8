"""The AUCs of a block of subsets, as a sparse matrix product and one sort."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lexiscope.queries.metrics import Flags, Floats, Indices

# Scores, which lie within ±2, are ranked as integers in steps of 2⁻⁵⁰: just above fp64's rounding.
_FIXED_POINT = 2.0**50
_SCORES_AT_ONCE = 131_072  # they stay in a core's cache

_Ranked = NDArray[np.int64]


@dataclass(frozen=True)
class ScoredImages:
    scaled: Floats  # descriptors × images
    labels: Indices

    @classmethod
    def of(cls, similarities: Floats, labels: Indices) -> "ScoredImages":
        return cls(np.multiply(similarities.T, _FIXED_POINT, order="C"), labels)

    def aucs(self, members: Indices, weights: Floats, target: int) -> Floats:
        """`members` and `weights` are subsets × size. Equal images get exactly equal scores."""
        positive = self.labels == target
        step = max(1, _SCORES_AT_ONCE // len(positive))
        aucs = np.empty(len(members))
        for first in range(0, len(members), step):
            part = slice(first, first + step)
            count, size = members[part].shape
            subsets = csr_array(
                (weights[part].ravel(), members[part].ravel(), np.arange(count + 1) * size),
                shape=(count, len(self.scaled)),
            )
            aucs[part] = row_aucs((subsets @ self.scaled).astype(np.int64), positive)
        return aucs


def row_aucs(scores: _Ranked, positive: Flags) -> Floats:
    """Each row's AUC, with ties counting half. It overwrites `scores`.

    The label rides in the lowest bit, so a plain sort does the work of a much slower argsort.
    """
    scores <<= 1
    scores |= positive
    scores.sort(axis=1)
    places = np.arange(len(positive))
    rank_sums = ((scores & 1) @ places).astype(np.float64)
    # That ranked positives last among equals. Where it mattered, average with ranking them first.
    tied = np.flatnonzero(((scores[:, 1:] ^ scores[:, :-1]) == 1).any(axis=1))
    flipped = np.sort(scores[tied] ^ 1, axis=1)
    rank_sums[tied] = (rank_sums[tied] + (~flipped & 1) @ places) / 2
    positives, negatives = int(positive.sum()), int((~positive).sum())
    aucs: Floats = (rank_sums - positives * (positives - 1) / 2) / (positives * negatives)
    return aucs
