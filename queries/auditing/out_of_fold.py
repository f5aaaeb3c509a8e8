"""The probe's scores for images that it was not fitted on."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from lexiscope.queries.classify.methods.probe import probe, standardised
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.features import Features
from lexiscope.queries.data.image_vectors import HeldVectors, holding
from lexiscope.queries.data.joined_features import JoinedFeatures, features_name
from lexiscope.queries.stats.folds import FOLDS, stratified_folds
from lexiscope.queries.stats.metrics import Flags, Floats, Indices
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Advance, Reporter
from lexiscope.store.layers import whole_layer_parts
from lexiscope.store.models import LayerParts
from lexiscope.store.vectors import Keys

MAX_FITTED = 2000  # images for one fit, whose time grows with their square
STEPS = FOLDS + 1  # the fits, and a pass over the images


@dataclass(frozen=True)
class Probe:
    vectors: HeldVectors
    image_keys: Keys
    parts: LayerParts
    generator: np.random.Generator

    @classmethod
    def of(
        cls,
        images: DatasetImages,
        rows: pa.Table,
        generator: np.random.Generator,
        reporter: Reporter,
    ) -> Self:
        keys = rows["image_key"].to_numpy()
        try:
            parts = whole_layer_parts(images.snapshot, images.model.model, keys)
        except LexiscopeError as unfinished:
            reporter.note(f"Used the vectors alone, because {unfinished}")
            parts = ()
        return cls(holding(images.snapshot, images.model.model, keys, None), keys, parts, generator)

    @property
    def features(self) -> str:
        return features_name(self.parts)

    def points(self, rows: Indices) -> JoinedFeatures:
        """Of these images, and standardised among them."""
        held, keys = self.vectors, self.image_keys[rows]
        return standardised(
            Features(held.snapshot, held.model, keys, keys[:0], self.parts, shared=held)
        )

    def scores(
        self,
        features: JoinedFeatures,
        labels: Indices,
        cases: Indices,
        advance: Advance,
        *,
        untrusted: Flags | bool = False,
    ) -> Floats:
        """Images × classes, each from the other folds. They are 0 if those lack a class.

        The `untrusted` images are scored too, but no probe learns from them.
        """
        shuffled, folds = self.generator.permutation(len(labels)), np.empty(len(labels), np.intp)
        folds[shuffled] = stratified_folds(cases[shuffled], labels[shuffled])
        classes, rules = labels.max() + 1, {}
        for fold in range(FOLDS):
            others = np.flatnonzero((folds != fold) & np.logical_not(untrusted))
            fitted = others[balanced_sample(labels[others], MAX_FITTED, self.generator)]
            if len(np.unique(labels[fitted])) == classes:
                rules[fold] = probe(features, fitted, labels[fitted])
            advance(1)
        scores = np.zeros((len(labels), classes))
        for positions, batch in features.batches():
            for fold, (weights, cutoffs) in rules.items():
                own = folds[positions] == fold
                # Two classes have one rule, and the second keeps its score of 0.
                scores[positions[own], : len(weights)] = batch[own] @ weights.T - cutoffs
        advance(1)
        return scores


def balanced_sample(labels: Indices, count: int, generator: np.random.Generator) -> Indices:
    """Up to `count` positions, in order. The labels take turns, until one has no more."""
    shuffled = generator.permutation(len(labels))
    by_label = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turns = np.arange(len(labels)) - np.searchsorted(labels[by_label], labels[by_label])
    return np.sort(by_label[np.lexsort((shuffled, turns))[:count]])
