"""Descriptor selection (Byra, Rachmadi and Skibbe, 2023): keep those that separate the classes."""

import numpy as np

from lexiscope.queries.classify.classifier import DecisionFunction
from lexiscope.queries.classify.methods import Draw, Fit, Method, Training
from lexiscope.queries.classify.tasks import Task
from lexiscope.queries.data.image_vectors import precise_batches
from lexiscope.queries.stats.metrics import NO_CLASS, Floats, Floats32, Indices


def zero_shot(task: Task, target: int) -> DecisionFunction:
    labels, equal = task.descriptor_labels, np.ones(task.size)
    weights = signed_shares(equal, labels, target)
    return DecisionFunction(np.arange(task.size), weights, labels == target, equal > 0)


def prepare(training: Training) -> Fit:
    task = training.task
    return lambda draw: select(training.images.similarities, draw, task.descriptor_labels)


def select(similarities: Floats32, draw: Draw, descriptor_labels: Indices) -> DecisionFunction:
    def mean(rows: Indices) -> Floats:
        sums = [batch.sum(axis=0) for _, batch in precise_batches(similarities, rows)]
        means: Floats = np.sum(sums, axis=0) / len(rows)
        return means

    target, gap = draw.target, mean(draw.rows[draw.positive]) - mean(draw.rows[~draw.positive])
    for_class = np.where(descriptor_labels == NO_CLASS, gap > 0, descriptor_labels == target)
    relevance = np.where(for_class, gap, -gap) / 2 + 0.0
    weights = signed_shares(relevance.clip(0), np.where(for_class, 0, 1), 0)
    return DecisionFunction(np.arange(len(gap)), weights, for_class, relevance > 0, relevance)


def signed_shares(strengths: Floats, descriptor_labels: Indices, target: int) -> Floats:
    """Weights that sum to 1 over the target's descriptors; the other classes share −1 equally.

    The last axis is the descriptors, so that many subsets can be weighted at once.
    """
    shares = np.zeros(strengths.shape)
    other_classes = np.zeros((*strengths.shape[:-1], 1))
    for label in range(descriptor_labels.max() + 1):
        members = descriptor_labels == label
        in_class = strengths * members
        # A class that keeps nothing falls back to the plain mean of all its descriptors.
        in_class = np.where(in_class.any(axis=-1, keepdims=True), in_class, members)
        total = in_class.sum(axis=-1, keepdims=True)
        shares += in_class / np.where(total, total, 1)
        other_classes += (total > 0) & (label != target)
    weights = np.where(descriptor_labels == target, shares, -shares / other_classes.clip(1))
    return weights + 0.0  # turns −0 into 0


METHOD = Method(prepare, descriptors="set", zero_shot=zero_shot)
