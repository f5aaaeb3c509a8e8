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
    centred = vectors[sample]
    centred -= (centre := centred.mean(axis=0))
    scatter = centred.T @ centred
    ridge = _SHRINKAGE * np.trace(scatter) / len(sample) ** 2
    pursuit = MatchingPursuit(scatter / (len(sample) - 1), texts, ridge)

    def fit(rows: Indices, labels: Indices) -> tuple[list[DecisionFunction], Floats]:
        weights, cutoffs = probe(images, rows, labels)
        guesses = _probabilities(weights.astype(np.float32) @ points.T - cutoffs[:, None])
        # The images seen are the sample, less its drawn images, and then the draw.
        is_drawn = np.isin(sample, rows)
        guesses[:, is_drawn] = 0
        members = np.eye(len(guesses))[labels]
        sizes = guesses.sum(axis=1) + members.sum(axis=0)
        left_out = centred[is_drawn]
        sums = guesses[1:] @ centred
        # An image's guesses add up to 1, and the whole sample to 0.
        sums = np.vstack([-left_out.sum(axis=0) - sums.sum(axis=0), sums])
        for positions, batch in vectors.batches(rows):
            sums += members[positions].T @ (batch - centre)
        count = sizes.sum()
        shares = sizes[:, None] / count  # dividing by their roots lets a rare class count more
        covariances = (sums - shares * sums.sum(axis=0)) / np.sqrt(shares) / count
        chosen = pursuit.predictors(covariances, training.phrases)

        phrases = texts[chosen]
        left_out = left_out @ phrases.T
        products = phrases @ scatter @ phrases.T - left_out.T @ left_out
        for _, batch in vectors.batches(rows):
            similarities = (batch - centre) @ phrases.T
            products += similarities.T @ similarities
        # A discriminant, in which each image belongs to each class by its probability.
        means = sums @ phrases.T / sizes[:, None]
        within = (products - means.T * sizes @ means) / count + ridge * phrases @ phrases.T
        weights = np.linalg.solve(within, (means - means.mean(axis=0)).T).T
        weights, cutoffs = discriminant_rules(weights, means + phrases @ centre)
        return [DecisionFunction.of_phrases(chosen, own, texts) for own in weights], cutoffs

    return fit


def _probabilities(margins: Floats) -> Floats:
    """Classes × images. Two classes have one margin, for the first."""
    margins = np.vstack([margins, -margins]) if len(margins) == 1 else margins
    margins = margins - margins.mean(axis=0)
    logits = _SHARPNESS * margins / (margins.std() or 1)
    odds = np.exp(logits - logits.max(axis=0))
    probabilities: Floats = odds / odds.sum(axis=0)
    return probabilities


METHOD = Method(
    Joint(prepare),
    descriptors="pool",
    phrases=20,
    phrases_per_class=5,
    uses_unlabelled=True,
    uses_layers=True,
)
