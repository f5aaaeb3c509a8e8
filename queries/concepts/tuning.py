"""Choosing a method's settings and threshold on held-out training images."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lexiscope.queries.concepts.methods import ConceptMethod, Examples, Ranking, Settings
from lexiscope.queries.stats.metrics import Flags, Floats, Indices
from lexiscope.queries.stats.sampling import Stream, generator_for
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter

_THRESHOLDS = np.arange(1, 100) / 100
_FOLDS = 5
_ENOUGH_HELD_OUT = 4000


@dataclass(frozen=True)
class Cutoff:
    """How many of an image's ranked concepts are predicted."""

    threshold: float | None = None
    top: int | None = None
    at_least_one: bool = False

    def lengths(self, scores: Floats) -> Indices:
        """A concept whose score is 0 or less is never predicted."""
        allowed = scores[:, : self.top]
        passed = allowed >= (self.threshold or np.finfo(float).tiny)
        lengths: Indices = passed.sum(axis=1, dtype=np.int16).astype(np.intp)
        return np.maximum(lengths, allowed[:, 0] > 0) if self.at_least_one else lengths


def tune(
    method: ConceptMethod,
    given: Cutoff | None,
    train: Examples,
    cases: Indices,
    seed: int,
    reporter: Reporter,
    activity: str,
) -> tuple[Settings, Cutoff, float | None]:
    """The best settings and cut-off, and their held-out F1. A tie goes to the first."""
    cutoffs = [given] if given else [Cutoff(float(t), at_least_one=True) for t in _THRESHOLDS]
    if len(method.grid) == len(cutoffs) == 1:
        return method.grid[0], cutoffs[0], None
    folds = list(held_out_folds(cases, np.diff(train.labels.indptr) > 0, seed))
    totals = np.zeros((len(method.grid), len(cutoffs)))
    with reporter.progress(activity, len(folds) * len(method.grid)) as advance:
        for fitted, held_out in folds:
            held = train.take(held_out)
            rankings = method.rank(train.take(fitted), [held.vectors], method.grid)
            for total, ranked in zip(totals, rankings, strict=True):
                total += _f1_sums(ranked, held, cutoffs)
                advance(1)
    settings, cutoff = np.unravel_index(totals.round(9).argmax(), totals.shape)
    f1 = float(totals.max() / sum(len(held_out) for _, held_out in folds))
    return method.grid[settings], cutoffs[cutoff], f1


def held_out_folds(
    cases: Indices, has_concepts: Flags, seed: int
) -> Iterator[tuple[Indices, Indices]]:
    """Images to fit on, and images to score. A case is never in both.

    A small dataset gets five folds. A large one gets only as many as give enough scored images.
    """
    distinct, case_of = np.unique(cases, return_inverse=True)
    if len(distinct) < 2:
        raise LexiscopeError("tuning needs training images from two or more groups; add more")
    folds = max(_FOLDS, len(cases) // _ENOUGH_HELD_OUT)
    shuffled = np.argsort(generator_for(seed, Stream.FOLDS).random(len(distinct)))
    fold_of, scored = shuffled[case_of] % folds, 0
    for fold in range(folds):
        held_out = np.flatnonzero((fold_of == fold) & has_concepts)
        if len(held_out) and scored < 0.8 * _ENOUGH_HELD_OUT:
            scored += len(held_out)
            yield np.flatnonzero(fold_of != fold), held_out


def _f1_sums(ranked: Ranking, held: Examples, cutoffs: list[Cutoff]) -> Floats:
    rows = np.arange(len(held))
    is_true = held.labels[rows[:, None], ranked.concepts].toarray()
    hits = np.hstack([np.zeros((len(held), 1)), is_true.cumsum(axis=1)])
    true = np.diff(held.labels.indptr)
    scores = np.asfortranarray(ranked.scores)  # its rows are summed ten times as fast
    lengths = (cutoff.lengths(scores) for cutoff in cutoffs)
    return np.array([(2 * hits[rows, n] / (n + true)).sum() for n in lengths])
