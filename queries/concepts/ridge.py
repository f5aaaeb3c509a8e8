"""Multi-output ridge regression with an RBF kernel."""

from collections.abc import Callable, Iterator
from itertools import groupby

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from lexiscope.queries.concepts.examples import ConceptMethod, Examples, Ranked, Settings
from lexiscope.queries.stats.metrics import Floats
from lexiscope.store.vectors import Vectors

EXACT_UP_TO = 5000
LANDMARKS = 3000
_EXAMPLES_PER_BATCH = 4096
_JITTER = 1e-6  # copies among the landmarks make their kernel singular

_Kernel = Callable[[Vectors, Vectors], Floats]


def rank(train: Examples, queries: Vectors, grid: list[Settings]) -> Iterator[Ranked]:
    train, queries = train.whitened(queries)
    solve = _exact if len(train) <= EXACT_UP_TO else _nystroem
    for gamma, group in groupby(grid, key=lambda settings: settings["gamma"]):
        penalties = [settings["penalty"] for settings in group]
        yield from solve(train, queries, _rbf(gamma), penalties)


def _rbf(gamma: float) -> _Kernel:
    """exp(−gamma ‖x − y‖²), for unit vectors."""

    def kernel(first: Vectors, second: Vectors) -> Floats:
        values = first.astype(np.float64) @ second.astype(np.float64).T
        values -= 1
        values *= 2 * gamma
        return np.exp(values.clip(max=0, out=values), out=values)

    return kernel


def _exact(
    train: Examples, queries: Vectors, kernel: _Kernel, penalties: list[float]
) -> Iterator[Ranked]:
    """Solved from the queries' side, so that the labels stay sparse."""
    gram, base_rates = kernel(train.vectors, train.vectors), train.labels.mean(axis=0)
    for penalty in penalties:
        factor = cho_factor(gram + penalty * np.eye(len(gram)), overwrite_a=True)

        def score(rows: slice, factor: object = factor) -> Floats:
            weights = cho_solve(factor, kernel(train.vectors, queries[rows])).T
            scores: Floats = weights @ train.labels + np.outer(1 - weights.sum(axis=1), base_rates)
            return scores

        yield Ranked.of(len(queries), score)


def _nystroem(
    train: Examples, queries: Vectors, kernel: _Kernel, penalties: list[float]
) -> Iterator[Ranked]:
    """The same, with the solution held to the span of evenly spaced landmarks."""
    landmarks = train.vectors[np.linspace(0, len(train) - 1, LANDMARKS).astype(np.intp)]
    base_rates = train.labels.mean(axis=0)
    gram, moments = np.zeros((LANDMARKS, LANDMARKS)), np.zeros((LANDMARKS, len(base_rates)))
    totals = np.zeros(LANDMARKS)
    for first in range(0, len(train), _EXAMPLES_PER_BATCH):
        rows = slice(first, first + _EXAMPLES_PER_BATCH)
        features = kernel(train.vectors[rows], landmarks)
        gram += features.T @ features
        moments += (train.labels[rows].T @ features).T
        totals += features.sum(axis=0)
    moments -= np.outer(totals, base_rates)
    smoothness = kernel(landmarks, landmarks) + _JITTER * np.eye(LANDMARKS)
    for penalty in penalties:
        weights = cho_solve(cho_factor(gram + penalty * smoothness, overwrite_a=True), moments)

        def score(rows: slice, weights: Floats = weights) -> Floats:
            scores: Floats = kernel(queries[rows], landmarks) @ weights + base_rates
            return scores

        yield Ranked.of(len(queries), score)


METHOD = ConceptMethod(
    [{"gamma": gamma, "penalty": penalty} for gamma in (0.5, 1, 2) for penalty in (0.03, 0.3, 3)],
    rank,
)
