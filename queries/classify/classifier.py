"""A fitted classifier: a linear score for the positive class, or one for each of several."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

import numpy as np

from lexiscope.queries.data.features import Features
from lexiscope.queries.data.joined_features import Standardisation
from lexiscope.queries.stats.calibration import Calibration
from lexiscope.queries.stats.metrics import Flags, Floats, Floats32, Indices

_FUNCTIONS_PER_PASS = 128


@dataclass(frozen=True)
class DecisionFunction:
    """A linear score that is high for one class and low for the rest."""

    # For each descriptor that it lists: its index in the task, and its weight.
    columns: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    weights: Floats = field(default_factory=lambda: np.empty(0))
    for_class: Flags = field(default_factory=lambda: np.empty(0, np.bool_))  # else for the rest
    kept: Flags = field(default_factory=lambda: np.empty(0, np.bool_))
    relevance: Floats | None = None
    # The same score from the image vectors, so that a large pool's similarities need no reading.
    direction: Floats | None = None
    # With this, the direction is for the vectors joined to the layer features, and standardised.
    standardisation: Standardisation | None = None

    @classmethod
    def of_phrases(cls, columns: Indices, weights: Floats, text_vectors: Floats) -> Self:
        direction = weights @ text_vectors[columns]
        return cls(columns, weights, weights > 0, weights != 0, direction=direction)

    def score(self, images: Features, rows: Indices | slice = slice(None)) -> Floats:
        if self.standardisation:
            scores: Floats = _joined_scores([self], images, rows)[0]
            return scores
        if self.direction is not None:
            return weighted_sums(images.vectors[rows], self.direction)
        weights = np.bincount(self.columns, self.weights, len(images.text_keys))
        return weighted_sums(images.similarities[rows], np.asarray(weights, np.float64))


@dataclass(frozen=True)
class Classifier:
    functions: list[DecisionFunction]
    cutoffs: Floats
    scales: Floats  # the scores' standard deviations on the drawn images
    calibration: Calibration | None = None

    def scores(self, images: Features, rows: Indices | slice = slice(None)) -> Floats:
        """Decision functions × images."""
        if self.functions[0].standardisation:
            return _joined_scores(self.functions, images, rows)
        return np.stack([function.score(images, rows) for function in self.functions])

    def decide(self, scores: Floats) -> Indices:
        """Each image's class. Of equal margins the first class wins."""
        if len(self.functions) == 1:
            return np.where(scores[0] > self.cutoffs[0], 0, 1)
        winners: Indices = self.margins(scores).argmax(axis=0)
        return winners

    def margins(self, scores: Floats) -> Floats:
        return (scores - self.cutoffs[:, None]) / self.scales[:, None]


def with_scores(
    classifiers: Iterator[Classifier], images: Features
) -> Iterator[tuple[Classifier, Floats]]:
    """Those of one study. Where the features may be read from the store, several share a pass."""
    for first in classifiers:
        if not first.functions[0].standardisation:
            yield first, first.scores(images)
            continue
        some = [first, *islice(classifiers, _FUNCTIONS_PER_PASS // len(first.functions))]
        functions = [function for one in some for function in one.functions]
        scores = _joined_scores(functions, images, slice(None))
        yield from zip(some, np.split(scores, len(some)), strict=True)


def _joined_scores(
    functions: list[DecisionFunction], images: Features, rows: Indices | slice
) -> Floats:
    """The functions share a standardisation."""
    directions = np.array([function.direction for function in functions], np.float32)
    scores = np.empty((len(functions), len(images.image_keys[rows])))
    for positions, batch in images.joined(functions[0].standardisation).batches(rows):
        scores[:, positions] = [weighted_sums(batch, direction) for direction in directions]
    return scores


def weighted_sums(rows: Floats | Floats32, weights: Floats | Floats32) -> Floats:
    # Not a matrix product: BLAS may round equal rows differently, which would break ties.
    sums: Floats = np.einsum("ij,j->i", rows, weights)
    return sums
