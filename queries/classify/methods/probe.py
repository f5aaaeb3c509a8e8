"""One linear discriminant for all classes, on the vector and the layer features."""

import math
from functools import partial

import numpy as np

from lexiscope.queries.classify.classifier import DecisionFunction
from lexiscope.queries.classify.methods import Joint, JointFit, Method, Training
from lexiscope.queries.data.features import Features
from lexiscope.queries.data.joined_features import JoinedFeatures
from lexiscope.queries.stats.linear import discriminant_rules, solve_scatter, solve_with_ridge
from lexiscope.queries.stats.metrics import Floats, Indices

_SHRINKAGE = 0.3  # the ridge, as a share of an image's variance within its class
_FEW_IMAGES = 100  # with more, the ridge grows as their root, and the scatter faster still
_MIN_RIDGE = 1e-9  # for a draw with no scatter, such as one image of each class
_MAX_ROWS_AT_ONCE = 4096  # for each model, which is about the number of its features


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
    sizes = np.bincount(labels)
    shares = np.eye(len(sizes))[labels] / sizes

    def ridge(scatter: float) -> float:
        share = _SHRINKAGE * max(1.0, math.sqrt(len(rows) / _FEW_IMAGES))
        return max(share * scatter / (len(rows) - 1), _MIN_RIDGE)

    if len(rows) <= _MAX_ROWS_AT_ONCE * (1 + len(images.others)):
        points = images.take(rows).astype(np.float64)
        means = shares.T @ points
        points -= means[labels]
        shrinkage = ridge(float(np.vdot(points, points)))
        solve = partial(solve_scatter, points, shrinkage)
    else:
        width = sum(images.widths)
        means, scatter = np.zeros((len(sizes), width)), np.zeros((width, width))
        for positions, batch in images.batches(rows):
            points = batch.astype(np.float64)
            means += shares[positions].T @ points
            scatter += points.T @ points
        scatter -= means.T * sizes @ means
        shrinkage = ridge(float(np.trace(scatter)))
        solve = partial(solve_with_ridge, scatter, shrinkage)
    # Times the ridge, so that scores are of one size at any number of shots.
    return discriminant_rules(shrinkage * solve((means - means.mean(axis=0)).T).T, means)


METHOD = Method(Joint(prepare), descriptors="none", uses_unlabelled=True, uses_layers=True)
