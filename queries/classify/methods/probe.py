"""One linear discriminant for all classes, on the vector and the layer features."""

import math

from lexiscope.queries.classify.classifier import DecisionFunction
from lexiscope.queries.classify.methods import Joint, JointFit, Method, Training
from lexiscope.queries.data.features import Features
from lexiscope.queries.data.joined_features import JoinedFeatures
from lexiscope.queries.stats.linear import WithinClasses, discriminant_rules
from lexiscope.queries.stats.metrics import Floats, Indices

_SHRINKAGE = 0.3  # the ridge, as a share of an image's variance within its class
_FEW_IMAGES = 100  # with more, the ridge grows as their root, and the scatter faster still
_MIN_RIDGE = 1e-9  # for a draw with no scatter, such as one image of each class


def prepare(training: Training) -> JointFit:
    images = standardised(training.images)

    def fit(rows: Indices, labels: Indices) -> tuple[list[DecisionFunction], Floats]:
        weights, cutoffs = probe(images, rows, labels)
        functions = [
            DecisionFunction(direction=w, standardisation=images.standardise) for w in weights
        ]
        return functions, cutoffs

    return fit


def standardised(images: Features) -> JoinedFeatures:
    return images.joined(images.joined(None).standardisation())


def probe(images: JoinedFeatures, rows: Indices, labels: Indices) -> tuple[Floats, Floats]:
    """The weights and cut-offs."""
    within = WithinClasses(images, rows, labels)
    share = _SHRINKAGE * max(1.0, math.sqrt(len(rows) / _FEW_IMAGES))
    ridge, means = max(share * within.variance, _MIN_RIDGE), within.means
    # Times the ridge, so that scores are of one size at any number of shots.
    return discriminant_rules(ridge * within.solve(ridge, (means - means.mean(axis=0)).T).T, means)


METHOD = Method(Joint(prepare), descriptors="none", uses_unlabelled=True, uses_layers=True)
