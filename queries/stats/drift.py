"""Whether new images lie further from the training images than those lie from one another.

docs/reference/nightly-checks.md gives the test, and the reason for each part of it.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.stats import betabinom

from lexiscope.queries.stats.metrics import Flags, Floats, Floats32, Indices

MIN_CASES = 10  # to compare with
MIN_CLASS_CASES = 20
_NEIGHBOURS = 5
_ROUNDING = 1e-5  # smaller distances are all alike
# A few very strange images show in the first tail, and many slightly strange ones in the last.
_TAILS = np.array([0, 0.001, 0.01, 0.1])
_FAR = 2  # the first tail lies beyond every usual distance, and this many times the 90th centile
_TOLERANCE = 3  # a tail may hold this many times its share, however large the night
_SIGNIFICANCE = 0.04


class Sample(NamedTuple):
    vectors: Floats32
    cases: Indices  # equal for related images


class Reference:
    """Images to compare with. Each case's first image shows how far a usual one lies."""

    def __init__(self, vectors: Floats32, cases: Indices) -> None:
        self.vectors, self._cases = vectors, cases
        self._firsts = np.unique(cases, return_index=True)[1]
        self.size = len(self._firsts)

    def familiarity(self, vectors: Floats32) -> Floats:
        """Conformal p-values: the share of the cases that are as far from their neighbours."""
        distances = _distances(vectors @ self.vectors.T)
        as_far = self.size - np.searchsorted(self._usual, distances)
        is_far = (as_far == 0) & (distances > _FAR * np.quantile(self._usual, 0.9))
        return np.where(is_far, 0, (1 + as_far) / (1 + self.size))

    @cached_property
    def _usual(self) -> Floats32:
        similarities = self.vectors[self._firsts] @ self.vectors.T
        # A new patient has no relatives here.
        similarities[self._cases[self._firsts, None] == self._cases] = -1
        return np.sort(_distances(similarities))


class Drift(NamedTuple):
    p: float
    unfamiliar: Flags  # the new images of the cases in the tail that gave p
    unfamiliar_cases: int

    @property
    def is_found(self) -> bool:
        return self.p <= _SIGNIFICANCE


def find_drift(new: Sample, references: Sequence[Reference]) -> Drift | None:
    """An image is familiar if it is usual for any reference. None if too few cases can tell."""
    cases, case_of = np.unique(new.cases, return_inverse=True)
    counted = [reference.size for reference in references]
    # A rare class makes the tails coarse, but not the first, which no class comes near.
    sizes = np.where(_TAILS, min(counted), max(counted))
    ranks = np.floor(_TAILS * (sizes + 1)).clip(1)

    def p_values(counts: Indices | int) -> Floats:
        # The beta part allows for the chance in the reference's own tail.
        allowed = _TOLERANCE * ranks
        chances = betabinom.sf(counts - 1, len(cases), allowed, sizes + 1 - allowed)
        return np.asarray(len(_TAILS) * chances).clip(0, 1)

    if p_values(len(cases)).min() > _SIGNIFICANCE:
        return None
    of_images = np.max([reference.familiarity(new.vectors) for reference in references], axis=0)
    of_cases = np.array([np.median(of_images[case_of == case]) for case in range(len(cases))])
    in_tail = of_cases <= np.where(_TAILS, ranks / (sizes + 1), 0)[:, None]
    chances = p_values(in_tail.sum(axis=1))
    tail = in_tail[chances.argmin()]
    return Drift(float(chances.min()), tail[case_of], int(tail.sum()))


def _distances(similarities: Floats32) -> Floats32:
    nearest = np.partition(similarities, -_NEIGHBOURS)[:, -_NEIGHBOURS:]
    return np.asarray(1 - nearest.mean(axis=1)).clip(_ROUNDING)


def shifts(vectors: Floats32, reference: Floats32, texts: Floats32) -> Floats:
    """How far each text's mean similarity has moved, in the reference's standard deviations."""
    usual = reference @ texts.T
    moved, spreads = texts @ vectors.mean(axis=0) - usual.mean(axis=0), usual.std(axis=0)
    return np.asarray(moved / np.where(spreads > 0, spreads, np.inf), np.float64)
