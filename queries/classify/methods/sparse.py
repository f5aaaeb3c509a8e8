"""The discriminant, approximated by a few phrases."""

from lexiscope.queries.classify.classifier import DecisionFunction
from lexiscope.queries.classify.methods import Draw, Fit, Method, Training
from lexiscope.queries.classify.methods.discriminant import discriminant
from lexiscope.queries.stats.pursuit import MatchingPursuit


def prepare(training: Training) -> Fit:
    vectors, texts = training.images.vectors, training.images.text_vectors
    pursuit = MatchingPursuit(vectors, texts)

    def fit(draw: Draw) -> DecisionFunction:
        target = discriminant(vectors[draw.rows], draw.positive)
        return DecisionFunction.of_phrases(*pursuit.fit(target, training.phrases), texts)

    return fit


METHOD = Method(prepare, descriptors="pool", phrases=10, uses_unlabelled=True)
