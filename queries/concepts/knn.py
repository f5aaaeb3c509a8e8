"""Weighted votes of the nearest training images."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
from scipy.sparse import csr_array

from lexiscope.queries.concepts.examples import ConceptMethod, Examples, Ranked, Settings
from lexiscope.queries.stats.metrics import Floats, Indices
from lexiscope.store.knn import exact_neighbours
from lexiscope.store.vectors import Vectors


def rank(train: Examples, queries: Vectors, grid: list[Settings]) -> Iterator[Ranked]:
    most = max(settings["neighbours"] for settings in grid)
    for whitened, group in groupby(grid, key=lambda settings: settings["whitened"]):
        examples, points = train.whitened(queries) if whitened else (train, queries)
        similarities, places = exact_neighbours(points, examples.vectors, most, examples.device)
        for settings in group:
            nearest = slice(settings["neighbours"])
            gaps = (similarities[:, :1] - similarities[:, nearest]).astype(np.float64)
            # Relative to the furthest neighbour, so that one grid suits any model's scale.
            weights = np.exp(-settings["decay"] * gaps / gaps[:, -1:].clip(1e-6))
            yield _votes(train, places[:, nearest].astype(np.intp), weights)


def _votes(train: Examples, places: Indices, weights: Floats) -> Ranked:
    count, each = places.shape
    ballots = csr_array(
        (weights.ravel(), places.ravel(), np.arange(count + 1) * each), (count, len(train))
    )
    totals = weights.sum(axis=1, keepdims=True)
    ranked = Ranked.of(count, lambda rows: (ballots[rows] @ train.labels).toarray() / totals[rows])
    return ranked._replace(neighbours=places)


METHOD = ConceptMethod(
    [
        {"whitened": whitened, "neighbours": neighbours, "decay": decay}
        for whitened in (False, True)
        for neighbours in (5, 10, 20, 40, 80, 160)
        for decay in (0, 2, 4)
    ],
    rank,
)
