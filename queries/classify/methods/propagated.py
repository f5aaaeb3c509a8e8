"""Guess the labels of all the training images from the drawn ones, and say the guess in phrases."""

import numpy as np

from lexiscope.queries.classify.classifier import Rule
from lexiscope.queries.classify.methods import Draw, Fit, Method, Training
from lexiscope.queries.classify.methods.discriminant import discriminant
from lexiscope.queries.stats.metrics import Floats
from lexiscope.queries.stats.neighbour_graph import NeighbourGraph
from lexiscope.queries.stats.pursuit import Phrasebook
from lexiscope.queries.stats.whitening import whitener

_WHITENING_RIDGE = 0.001  # as a share of the total variance


def prepare(training: Training) -> Fit:
    vectors, texts = training.images.vectors, training.images.text_vectors
    variances, axes = np.linalg.eigh(np.cov(vectors, rowvar=False))
    total = variances.sum() or 1
    centred = vectors - vectors.mean(axis=0)
    graph = NeighbourGraph(whitener(vectors, _WHITENING_RIDGE)(vectors))
    # Ridge regression on all the images, with the discriminant's own ridge.
    regression = axes / (variances + total / len(vectors)) @ axes.T / len(vectors)
    phrasebook = Phrasebook(vectors, texts)

    def fit(draw: Draw) -> Rule:
        guess = (_by_discriminant(centred, draw) + graph.spread(draw.rows, draw.positive)) / 2
        guess[draw.rows] = np.where(draw.positive, 1, -1)
        target = regression @ (guess @ centred)
        return Rule.in_phrases(*phrasebook.pursue(target, training.phrases), texts)

    return fit


def _by_discriminant(vectors: Floats, draw: Draw) -> Floats:
    """From −1 to 1: 0 midway between the drawn classes' mean scores, and ±tanh 2 at them."""
    scores = vectors @ discriminant(vectors[draw.rows], draw.positive)
    own, rest = (scores[draw.rows[side]].mean() for side in (draw.positive, ~draw.positive))
    guess: Floats = np.tanh(4 * (scores - (own + rest) / 2) / ((own - rest) or np.inf))
    return guess


METHOD = Method(prepare, descriptors="pool", phrases=20, uses_unlabelled=True)
