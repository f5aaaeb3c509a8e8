"""The probe labels all the training images, and one short list of phrases learns from those."""

import numpy as np

from lexiscope.queries.classify.classifier import DecisionFunction
from lexiscope.queries.classify.methods import Joint, JointFit, Method, Training
from lexiscope.queries.classify.methods.probe import probe, standardised
from lexiscope.queries.stats.linear import discriminant_rules
from lexiscope.queries.stats.metrics import Floats, Indices
from lexiscope.queries.stats.pursuit import MatchingPursuit

_SHARPNESS = 3
_SHRINKAGE = 0.1  # the ridge, as a share of the total variance over the number of images
_MAX_GUESSES = 10_000  # so that a draw takes no longer in a larger dataset


def prepare(training: Training) -> JointFit:
    images = standardised(training.images)
    vectors, texts = training.images.vectors, training.images.text_vectors
    sample = np.arange(0, len(vectors), -(-len(vectors) // _MAX_GUESSES))
    points = images.take(sample)
    ridge = _SHRINKAGE * vectors[sample].var(axis=0).sum() / len(sample)
    pursuit = MatchingPursuit(vectors[sample], texts, ridge)

    def fit(rows: Indices, labels: Indices) -> tuple[list[DecisionFunction], Floats]:
        weights, cutoffs = probe(images, rows, labels)
        guesses = _probabilities(points @ weights.T.astype(np.float32) - cutoffs)
        undrawn = ~np.isin(sample, rows)
        members = np.vstack([np.eye(guesses.shape[1])[labels], guesses[undrawn]])
        seen = vectors[np.append(rows, sample[undrawn])]
        shares = members.mean(axis=0)  # dividing by their roots lets a rare class count more
        covariances = ((members - shares) / np.sqrt(shares)).T @ seen / len(seen)
        chosen = pursuit.predictors(covariances, training.phrases)
        phrases = texts[chosen]
        weights, cutoffs = _discriminant(seen @ phrases.T, members, ridge * phrases @ phrases.T)
        return [DecisionFunction.of_phrases(chosen, own, texts) for own in weights], cutoffs

    return fit


def _probabilities(margins: Floats) -> Floats:
    """Images × classes. Two classes have one margin, for the first."""
    margins = np.hstack([margins, -margins]) if margins.shape[1] == 1 else margins
    margins = margins - margins.mean(axis=1, keepdims=True)
    logits = _SHARPNESS * margins / (margins.std() or 1)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities: Floats = odds / odds.sum(axis=1, keepdims=True)
    return probabilities


def _discriminant(similarities: Floats, members: Floats, ridge: Floats) -> tuple[Floats, Floats]:
    """Each image belongs to each class by its probability."""
    sizes, centre = members.sum(axis=0), similarities.mean(axis=0)
    centred = similarities - centre
    means = members.T @ centred / sizes[:, None]
    within = (centred.T @ centred - means.T * sizes @ means) / len(centred)
    weights = np.linalg.solve(within + ridge, (means - means.mean(axis=0)).T).T
    return discriminant_rules(weights, means + centre)


METHOD = Method(
    Joint(prepare),
    descriptors="pool",
    phrases=20,
    phrases_per_class=5,
    uses_unlabelled=True,
    uses_layers=True,
)
