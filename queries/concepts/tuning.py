"""Choosing a method's settings and threshold on held-out training images."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lexiscope.queries.classify.draws import Stream, generator_for
from lexiscope.queries.concepts.examples import ConceptMethod, Examples, Ranked, Settings
from lexiscope.queries.stats.metrics import Flags, Floats, Indices
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter

_THRESHOLDS = np.arange(1, 100) / 100
_FOLDS = 5
_ENOUGH_HELD_OUT = 4000


@dataclass(frozen=True)
class Cut:
    """How many of an image's ranked concepts are predicted."""

    threshold: float | None = None
    top: int | None = None
    at_least_one: bool = False

    def lengths(self, scores: Floats) -> Indices:
        """A concept that nothing speaks for is never predicted."""
        allowed = scores[:, : self.top]
        lengths: Indices = (allowed >= (self.threshold or np.finfo(float).tiny)).sum(axis=1)
        return np.maximum(lengths, allowed[:, 0] > 0) if self.at_least_one else lengths


def tune(
    method: ConceptMethod,
    given: Cut | None,
    train: Examples,
    units: Indices,
    seed: int,
    progress: tuple[Reporter, str],
) -> tuple[Settings, Cut, float | None]:
    """The best settings and cut, and their F1 on the held-out images. Of equals, the first."""
    cuts = [given] if given else [Cut(float(t), at_least_one=True) for t in _THRESHOLDS]
    if len(method.grid) == len(cuts) == 1:
        return method.grid[0], cuts[0], None
    folds = list(held_out_folds(units, np.diff(train.labels.indptr) > 0, seed))
    totals = np.zeros((len(method.grid), len(cuts)))
    reporter, activity = progress
    with reporter.progress(activity, len(folds) * len(method.grid)) as advance:
        for fitted, held_out in folds:
            held = train.take(held_out)
            rankings = method.rank(train.take(fitted), held.vectors, method.grid)
            for total, ranked in zip(totals, rankings, strict=True):
                total += _f1_sums(ranked, held, cuts)
                advance(1)
    settings, cut = np.unravel_index(totals.round(9).argmax(), totals.shape)
    return method.grid[settings], cuts[cut], float(totals.max() / sum(len(f[1]) for f in folds))


def held_out_folds(
    units: Indices, has_concepts: Flags, seed: int
) -> Iterator[tuple[Indices, Indices]]:
    """Images to fit on, and images to score. A unit stays on one side.

    Small data gets all five folds. Large data gets as few, and as small, as score enough images.
    """
    distinct, places = np.unique(units, return_inverse=True)
    if len(distinct) < 2:
        raise LexiscopeError("tuning needs two or more training images, or groups of them")
    folds = max(_FOLDS, len(units) // _ENOUGH_HELD_OUT)
    shuffled = np.argsort(generator_for(seed, Stream.FOLDS).random(len(distinct)))
    fold_of, scored = shuffled[places] % folds, 0
    for fold in range(folds):
        held_out = np.flatnonzero((fold_of == fold) & has_concepts)
        if len(held_out) and scored < 0.8 * _ENOUGH_HELD_OUT:
            scored += len(held_out)
            yield np.flatnonzero(fold_of != fold), held_out


def _f1_sums(ranked: Ranked, held: Examples, cuts: list[Cut]) -> Floats:
    rows = np.arange(len(held))
    is_true = held.labels[rows[:, None], ranked.concepts].toarray()
    hits = np.hstack([np.zeros((len(held), 1)), is_true.cumsum(axis=1)])
    true = np.diff(held.labels.indptr)
    lengths = (cut.lengths(ranked.scores) for cut in cuts)
    return np.array([(2 * hits[rows, own] / (own + true)).sum() for own in lengths])
