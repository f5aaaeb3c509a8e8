"""A fitted classifier: a linear score for the positive class, or one for each of several."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

import numpy as np

from lexiscope.queries.data.features import Features
from lexiscope.queries.data.image_vectors import as_indices, precise_batches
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


@dataclass(frozen=True)
class Classifier:
    functions: list[DecisionFunction]
    cutoffs: Floats
    scales: Floats  # the scores' standard deviations on the drawn images
    calibration: Calibration | None = None

    def scores(self, images: Features, rows: Indices | slice = slice(None)) -> Floats:
        """Decision functions × images."""
        return function_scores(self.functions, images, rows)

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
    """Those of one study. Several share each pass over the features."""
    for first in classifiers:
        some = [first, *islice(classifiers, _FUNCTIONS_PER_PASS // len(first.functions))]
        scores = function_scores([function for one in some for function in one.functions], images)
        yield from zip(some, np.split(scores, len(some)), strict=True)


def function_scores(
    functions: list[DecisionFunction], images: Features, rows: Indices | slice = slice(None)
) -> Floats:
    """Functions × images. The functions are of one method, and share any standardisation."""
    batches: Iterable[tuple[Indices, Floats | Floats32]]
    wanted, directions = as_indices(rows, len(images.image_keys)), [f.direction for f in functions]
    if standardisation := functions[0].standardisation:
        weights = np.array(directions, np.float32)
        batches = images.joined(standardisation).batches(wanted)
    elif any(direction is not None for direction in directions):
        weights, batches = np.array(directions), images.vectors.batches(wanted)
    else:
        width = len(images.text_keys)
        weights = np.array([np.bincount(f.columns, f.weights, width) for f in functions], float)
        batches = precise_batches(images.similarities, wanted)
    scores = np.empty((len(functions), len(wanted)))
    for positions, batch in batches:
        scores[:, positions] = weighted_sums(batch, weights)
    return scores


def weighted_sums(rows: Floats | Floats32, weights: Floats | Floats32) -> Floats:
    """For one list of weights, or for each of several."""
    # Not a matrix product: BLAS may round equal rows differently, which would break ties.
    sums: Floats = np.einsum("ij,...j->...i", rows, weights)
    return sums
