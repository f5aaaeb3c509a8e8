"""Descriptor selection (Byra, Rachmadi and Skibbe, 2023). docs/methods.md has the definitions."""

import numpy as np

from lexiscope.queries.classify.classifier import Rule
from lexiscope.queries.classify.methods import Draw, Fit, Method, Training
from lexiscope.queries.classify.tasks import Task
from lexiscope.queries.stats.metrics import NO_CLASS, Flags, Floats, Indices


def zero_shot(task: Task, target: int) -> Rule:
    evenly = np.ones(len(task.sides))
    weights = signed_shares(evenly, task.sides, target)
    return Rule(np.arange(len(weights)), weights, task.sides == target, evenly > 0)


def prepare(training: Training) -> Fit:
    def fit(draw: Draw) -> Rule:
        similarities = training.images.similarities[draw.rows]
        return select(similarities, draw.positive, training.task.sides, draw.target)

    return fit


def select(similarities: Floats, positive: Flags, sides: Indices, target: int) -> Rule:
    gap = similarities[positive].mean(axis=0) - similarities[~positive].mean(axis=0)
    for_class = np.where(sides == NO_CLASS, gap > 0, sides == target)
    relevance = np.where(for_class, gap, -gap) / 2 + 0.0
    weights = signed_shares(relevance.clip(0), np.where(for_class, 0, 1), 0)
    return Rule(np.arange(len(gap)), weights, for_class, relevance > 0, relevance)


def signed_shares(strengths: Floats, sides: Indices, target: int) -> Floats:
    """Weights that sum to 1 over the target's descriptors; the other sides share −1 equally.

    The last axis is the descriptors, so that many subsets can be weighted at once.
    """
    shares = np.zeros(strengths.shape)
    rivals = np.zeros((*strengths.shape[:-1], 1))
    for side in range(sides.max() + 1):
        members = sides == side
        own = strengths * members
        # A class that keeps nothing falls back to the plain mean of all its descriptors.
        own = np.where(own.any(axis=-1, keepdims=True), own, members)
        total = own.sum(axis=-1, keepdims=True)
        shares += own / np.where(total, total, 1)
        rivals += (total > 0) & (side != target)
    return np.where(sides == target, shares, -shares / rivals.clip(1)) + 0.0  # turns −0 into 0


METHOD = Method(prepare, descriptors="set", zero_shot=zero_shot)
