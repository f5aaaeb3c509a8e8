"""The discriminant, approximated by a few phrases."""

import numpy as np

from lexiscope.queries.classify.classifier import DecisionFunction
from lexiscope.queries.classify.methods import Draw, Fit, Method, Training
from lexiscope.queries.classify.methods.discriminant import discriminant
from lexiscope.queries.stats.pursuit import MatchingPursuit


def prepare(training: Training) -> Fit:
    vectors, texts = training.images.vectors, training.images.text_vectors
    rows = np.arange(len(vectors))
    _, scatter = vectors.class_scatter(rows, np.zeros_like(rows))
    pursuit = MatchingPursuit(scatter / (len(rows) - 1), texts)

    def fit(draw: Draw) -> DecisionFunction:
        target = discriminant(vectors, draw)
        return DecisionFunction.of_phrases(*pursuit.fit(target, training.phrases), texts)

    return fit


METHOD = Method(prepare, descriptors="pool", phrases=10, uses_unlabelled=True)
