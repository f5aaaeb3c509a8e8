"""Spreading a few labels along the links between similar images."""

import numpy as np
from scipy.sparse import csr_array

from lexiscope.queries.stats.metrics import Flags, Floats, Indices
from lexiscope.store.vectors import Vectors

_NEIGHBOURS = 10
_STEPS, _DECAY = 30, 0.8
# Neighbours are sought among this many images, so that time grows only linearly beyond it.
_MAX_ANCHORS = 20_000
_PAIRS_PER_BATCH = 8_000_000


class NeighbourGraph:
    """Each image is linked, both ways, to those nearest it by cosine."""

    def __init__(self, units: Vectors) -> None:
        count = len(units)
        anchors = np.arange(0, count, -(-count // _MAX_ANCHORS))
        each = min(_NEIGHBOURS, len(anchors) - 1)
        candidates, step = units[anchors].T, _PAIRS_PER_BATCH // len(anchors)
        nearest = np.empty((count, each), np.intp)
        for first in range(0, count, step):
            distances = -(units[first : first + step] @ candidates)
            distances[np.arange(first, first + len(distances))[:, None] == anchors] = np.inf
            nearest[first : first + step] = anchors[distances.argpartition(each - 1)[:, :each]]
        links = csr_array(
            (np.ones(nearest.size), nearest.ravel(), np.arange(count + 1) * each), (count, count)
        )
        links = links + links.T
        self._mean_of_neighbours = csr_array(links / links.sum(axis=1)[:, None])

    def spread(self, rows: Indices, positive: Flags) -> Floats:
        """For each image, from −1 where only negatives reach it to 1; 0 where none does."""
        seeds = np.zeros((self._mean_of_neighbours.shape[0], 2))
        seeds[rows, np.where(positive, 0, 1)] = 1
        reach = seeds
        for _ in range(_STEPS):
            reach = seeds + _DECAY * (self._mean_of_neighbours @ reach)
        own, rest = (reach / reach.sum(axis=0)).T  # neither class gains by being better linked
        balance: Floats = (own - rest) / np.where(own + rest, own + rest, 1)
        return balance
