"""The Gaussian discriminant of Wang et al. (ICLR 2024), without its text term."""

import numpy as np

from lexiscope.queries.classify.classifier import DecisionFunction
from lexiscope.queries.classify.methods import Fit, Method, Training
from lexiscope.queries.stats.linear import solve_scatter
from lexiscope.queries.stats.metrics import Flags, Floats


def prepare(training: Training) -> Fit:
    vectors = training.images.vectors
    return lambda draw: DecisionFunction(direction=discriminant(vectors[draw.rows], draw.positive))


def discriminant(vectors: Floats, positive: Flags) -> Floats:
    """(S + tr(S)/(N − 1) · I)⁻¹ (μ₊ − μ₋), with S the within-class scatter."""
    positive_mean, negative_mean = vectors[positive].mean(axis=0), vectors[~positive].mean(axis=0)
    gap: Floats = positive_mean - negative_mean
    centred = vectors - np.where(positive[:, None], positive_mean, negative_mean)
    ridge = float(np.vdot(centred, centred)) / (len(centred) - 1)
    return solve_scatter(centred, ridge, gap) if ridge else gap


METHOD = Method(prepare, descriptors="none")
