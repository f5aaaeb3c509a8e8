"""The discriminant, said in a few phrases."""

from lexiscope.queries.classify.classifier import Rule
from lexiscope.queries.classify.methods import Draw, Fit, Method, Training
from lexiscope.queries.classify.methods.discriminant import discriminant
from lexiscope.queries.stats.pursuit import Phrasebook


def prepare(training: Training) -> Fit:
    vectors, texts = training.images.vectors, training.images.text_vectors
    phrasebook = Phrasebook(vectors, texts)

    def fit(draw: Draw) -> Rule:
        target = discriminant(vectors[draw.rows], draw.positive)
        return Rule.in_phrases(*phrasebook.pursue(target, training.phrases), texts)

    return fit


METHOD = Method(prepare, descriptors="pool", phrases=10, uses_unlabelled=True)
