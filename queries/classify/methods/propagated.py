"""Propagate the drawn labels to all the training images, and fit a few phrases to the result."""

import numpy as np
from scipy.sparse import csr_array

from lexiscope.queries.classify.classifier import DecisionFunction
from lexiscope.queries.classify.methods import Draw, Fit, Method, Training
from lexiscope.queries.classify.methods.discriminant import discriminant
from lexiscope.queries.stats.linear import MatchingPursuit, whitener
from lexiscope.queries.stats.metrics import Flags, Floats, Indices
from lexiscope.store.vectors import Vectors

_WHITENING_RIDGE = 0.001  # as a share of the total variance

_NEIGHBOURS = 10
_STEPS, _DECAY = 30, 0.8
# Neighbours are sought among this many images, so that time grows only linearly beyond it.
_MAX_ANCHORS = 20_000
_PAIRS_PER_BATCH = 8_000_000


def prepare(training: Training) -> Fit:
    vectors, texts = training.images.vectors, training.images.text_vectors
    variances, axes = np.linalg.eigh(np.cov(vectors, rowvar=False))
    total = variances.sum() or 1
    centred = vectors - vectors.mean(axis=0)
    graph = NeighbourGraph(whitener(vectors, _WHITENING_RIDGE)(vectors))
    # Ridge regression on all the images, with the discriminant's own ridge.
    regression = axes / (variances + total / len(vectors)) @ axes.T / len(vectors)
    pursuit = MatchingPursuit(vectors, texts)

    def fit(draw: Draw) -> DecisionFunction:
        propagated = graph.propagate(draw.rows, draw.positive)
        soft_labels = (_by_discriminant(centred, draw) + propagated) / 2
        soft_labels[draw.rows] = np.where(draw.positive, 1, -1)
        target = regression @ (soft_labels @ centred)
        return DecisionFunction.of_phrases(*pursuit.fit(target, training.phrases), texts)

    return fit


def _by_discriminant(vectors: Floats, draw: Draw) -> Floats:
    """From −1 to 1: 0 midway between the drawn classes' mean scores, and ±tanh 2 at them."""
    scores = vectors @ discriminant(vectors[draw.rows], draw.positive)
    high, low = (scores[draw.rows[flags]].mean() for flags in (draw.positive, ~draw.positive))
    soft_labels: Floats = np.tanh(4 * (scores - (high + low) / 2) / ((high - low) or np.inf))
    return soft_labels


class NeighbourGraph:
    """Each image is linked, both ways, to those nearest it. The vectors have length 1."""

    def __init__(self, vectors: Vectors) -> None:
        count = len(vectors)
        anchors = np.arange(0, count, -(-count // _MAX_ANCHORS))
        degree = min(_NEIGHBOURS, len(anchors) - 1)
        candidates, step = vectors[anchors].T, _PAIRS_PER_BATCH // len(anchors)
        nearest = np.empty((count, degree), np.intp)
        for first in range(0, count, step):
            distances = -(vectors[first : first + step] @ candidates)
            distances[np.arange(first, first + len(distances))[:, None] == anchors] = np.inf
            nearest[first : first + step] = anchors[distances.argpartition(degree - 1)[:, :degree]]
        links = csr_array(
            (np.ones(nearest.size), nearest.ravel(), np.arange(count + 1) * degree), (count, count)
        )
        links = links + links.T
        self._mean_of_neighbours = csr_array(links / links.sum(axis=1)[:, None])

    def propagate(self, rows: Indices, positive: Flags) -> Floats:
        """For each image, from −1 where only negatives reach it to 1; 0 where none does."""
        seeds = np.zeros((self._mean_of_neighbours.shape[0], 2))
        seeds[rows, np.where(positive, 0, 1)] = 1
        reach = seeds
        for _ in range(_STEPS):
            reach = seeds + _DECAY * (self._mean_of_neighbours @ reach)
        # Each class's reach sums to 1, so that neither gains by being better linked.
        pos, neg = (reach / reach.sum(axis=0)).T
        balance: Floats = (pos - neg) / np.where(pos + neg, pos + neg, 1)
        return balance


METHOD = Method(prepare, descriptors="pool", phrases=20, uses_unlabelled=True)
