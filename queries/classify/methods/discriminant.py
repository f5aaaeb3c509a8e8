"""The Gaussian discriminant of Wang et al. (ICLR 2024), without its text term."""

import numpy as np

from lexiscope.queries.classify.classifier import DecisionFunction
from lexiscope.queries.classify.methods import Draw, Fit, Method, Training
from lexiscope.queries.stats.linear import Points, WithinClasses
from lexiscope.queries.stats.metrics import Floats


def prepare(training: Training) -> Fit:
    return lambda draw: DecisionFunction(direction=discriminant(training.images.vectors, draw))


def discriminant(vectors: Points, draw: Draw) -> Floats:
    """(S + tr(S)/(N − 1) · I)⁻¹ (μ₊ − μ₋), with S the within-class scatter."""
    within = WithinClasses(vectors, draw.rows, np.where(draw.positive, 0, 1))
    gap: Floats = within.means[0] - within.means[1]
    return within.solve(within.variance, gap) if within.variance > 0 else gap


METHOD = Method(prepare, descriptors="none")
