"""Matrices of similarities and vectors, in the order of given keys."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lexiscope.queries.data.image_vectors import HeldVectors, ImageVectors, holding
from lexiscope.queries.data.joined_features import JoinedFeatures, JoinedModels, Standardisation
from lexiscope.queries.stats.metrics import Floats, Floats32, Indices
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.models import LayerParts
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tiles import read_similarities
from lexiscope.store.vectors import TEXT_AXIS, Keys, fill_repeats, vectors_of


def similarity_matrix(
    snapshot: Snapshot, model: str, image_keys: Keys, text_keys: Keys
) -> Floats32:
    """Images × texts, in the order asked for. It may be large, so it is never copied."""
    images, texts = np.unique(image_keys), np.unique(text_keys)
    matrix = np.full((len(image_keys), len(text_keys)), np.nan, np.float32)
    row_of, column_of = _positions(image_keys), _positions(text_keys)
    for part in read_similarities(snapshot, model, images, texts):
        rows = row_of.take(part["image_key"].to_numpy(), mode="clip")
        columns = column_of.take(part["text_key"].to_numpy(), mode="clip")
        wanted = (rows >= 0) & (columns >= 0)
        matrix[rows[wanted], columns[wanted]] = part["similarity"].to_numpy()[wanted]
    fill_repeats(matrix, row_of[image_keys])
    fill_repeats(matrix.T, column_of[text_keys])
    if np.isnan(matrix.sum()):
        absent = int(np.isnan(matrix)[np.ix_(row_of[images], column_of[texts])].sum())
        raise LexiscopeError(f"the store lacks {absent:,} similarities; run `lexiscope embed`")
    return matrix


def _positions(keys: Keys) -> Indices:
    """One of each key's positions, or −1. The last entry stands for every larger key."""
    positions = np.full(int(keys.max(initial=0)) + 2, -1, np.intp)
    positions[keys] = np.arange(len(keys))
    return positions


@dataclass(frozen=True)
class Features:
    """What a classifier can know of some images. Each part is read when it is first used."""

    snapshot: Snapshot
    model: str
    image_keys: Keys
    text_keys: Keys
    layer_parts: LayerParts = ()  # those that `joined` has
    joined_models: JoinedModels = ()
    shared: HeldVectors | None = None  # with other features

    @cached_property
    def similarities(self) -> Floats32:
        """Images × descriptors."""
        return similarity_matrix(self.snapshot, self.model, self.image_keys, self.text_keys)

    @cached_property
    def vectors(self) -> ImageVectors:
        return ImageVectors(self._held, self.image_keys)

    def joined(self, standardise: Standardisation | None) -> JoinedFeatures:
        """The vectors with the layer features, after a standardisation or as they are stored."""
        if standardise not in self._joined:
            stored = self.snapshot, self.model, self.image_keys, self.layer_parts
            joined = JoinedFeatures(*stored, standardise, self.joined_models, self._held)
            self._joined[standardise] = joined
        return self._joined[standardise]

    def expect(self, rows: Indices) -> None:
        """These images will be asked for many times."""
        for standardise, joined in self._joined.items():
            if standardise:
                joined.hold(rows)

    @cached_property
    def _joined(self) -> dict[Standardisation | None, JoinedFeatures]:
        return {}

    @cached_property
    def _held(self) -> HeldVectors:
        return holding(self.snapshot, self.model, self.image_keys, self.shared)

    @cached_property
    def text_vectors(self) -> Floats:
        return vectors_of(self.snapshot, TEXT_AXIS, self.model, self.text_keys).astype(np.float64)
