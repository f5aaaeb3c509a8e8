"""Image vectors with their layer features joined on. A large dataset's are never all in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lexiscope.queries.data.image_vectors import (
    HeldVectors,
    ImageVectors,
    as_indices,
    holding,
    in_batches,
)
from lexiscope.queries.stats.linear import Points, unit_rows
from lexiscope.queries.stats.metrics import Floats, Indices
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.layers import layer_batches, whole_layer_parts
from lexiscope.store.models import EXTERNAL_PREFIX, LayerParts, find_model, stored_layers
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import IMAGE_AXIS, Keys, Vectors

_MAX_HELD_VALUES = 100_000_000  # 400 MB. With more, each pass reads the store again
_BATCH_ROWS = 256
_JOINED_ROWS = 8192  # for which a further model is read at once
# Added to each variance, as a share of its part's mean, so that rounding is not scaled up.
_VARIANCE_FLOOR = 0.01


@dataclass(frozen=True, eq=False)
class Standardisation:
    """It gives each dimension about the same variance, and then each image a length of 1."""

    means: Floats
    factors: Floats

    def __call__(self, features: Vectors) -> Vectors:
        points = features - self.means
        points *= self.factors
        return unit_rows(points)


class JoinedModel(NamedTuple):
    """A further model, whose vector and layer features follow those of the first."""

    model: str
    parts: LayerParts


JoinedModels = tuple[JoinedModel, ...]


def joined_models(snapshot: Snapshot, first: str, names: Iterable[str], keys: Keys) -> JoinedModels:
    """Those other than the first, with the layer features that they have for these images."""
    named = dict.fromkeys(find_model(snapshot, name).model for name in names)
    others = (name for name in named if name != first)
    return tuple(JoinedModel(name, whole_layer_parts(snapshot, name, keys)) for name in others)


@dataclass(eq=False)
class JoinedFeatures(Points):
    """For each image, its vector and then these parts. With no parts it is the vector alone."""

    snapshot: Snapshot
    model: str
    image_keys: Keys
    parts: LayerParts
    standardise: Standardisation | None = None
    others: JoinedModels = ()
    shared: HeldVectors | None = None

    def __post_init__(self) -> None:
        self._held: tuple[Indices, Vectors] | None = None  # rising rows, and their features
        keys = self.image_keys
        for model, _ in self.others:
            if lacking := (~np.isin(keys, IMAGE_AXIS.embedded_keys(self.snapshot, model))).sum():
                raise LexiscopeError(
                    f"{model} has no vector for {counted(int(lacking), 'image')}, so it cannot be "
                    "joined; run `lexiscope embed`, or see the view `failures`"
                )
        for model, parts in [(self.model, self.parts), *self.others]:
            if parts and whole_layer_parts(self.snapshot, model, keys) != parts:
                raise LexiscopeError(
                    f"the classifier uses layer features, and {model} does not have them for "
                    "these images; run `lexiscope embed --layers` with their files in place"
                )

    def __len__(self) -> int:
        return len(self.image_keys)

    @cached_property
    def widths(self) -> list[int]:
        return [
            width
            for model, parts in [(self.model, self.parts), *self.others]
            for width in (find_model(self.snapshot, model).dimensions, *(p.width for p in parts))
        ]

    @property
    def width(self) -> int:
        return sum(self.widths)

    def hold(self, rows: Indices) -> None:
        """Keep these images' features in memory, if they fit. All are kept, if those fit."""
        if len(self) * self.width <= _MAX_HELD_VALUES:
            rows = np.arange(len(self))
        rows = np.unique(rows)
        if len(rows) * self.width <= _MAX_HELD_VALUES and self._places(rows) is None:
            self._held = None  # so that two sets are never in memory
            self._held = rows, self._gather(len(rows), self._read(rows))

    def batches(self, rows: Indices | slice = slice(None)) -> Iterator[tuple[Indices, Vectors]]:
        """Positions in `rows`, with their features. They may come in any order."""
        wanted = as_indices(rows, len(self))
        if not self._held:
            self.hold(wanted[:0])
        if not self._held or (places := self._places(wanted)) is None:
            return self._read(wanted)
        features = self._held[1]
        return ((some, features[places[some]]) for some in in_batches(len(wanted), _BATCH_ROWS))

    def take(self, rows: Indices) -> Vectors:
        return self._gather(len(rows), self.batches(rows))

    def standardisation(self) -> Standardisation:
        """Fitted on these images. Each part gets the same total variance, unless it has none."""
        # Sums of differences from one image are exactly zero where nothing varies.
        origin = next(self._read(np.arange(1)))[1][0].astype(np.float64)
        sums, squares = np.zeros((2, len(origin)))
        for _, batch in self._read(np.arange(len(self))):
            gaps = batch - origin
            sums += gaps.sum(axis=0)
            squares += np.einsum("ij,ij->j", gaps, gaps)
        variances = (squares / len(self) - (sums / len(self)) ** 2).clip(0)
        factors = []
        for own in np.split(variances, np.cumsum(self.widths)[:-1]):
            floored = own + _VARIANCE_FLOOR * own.mean()
            factors.append((floored * (own / floored).sum()) ** -0.5 if own.any() else own)
        return Standardisation(origin + sums / len(self), np.concatenate(factors))

    def _places(self, rows: Indices) -> Indices | None:
        """Among those that are held, if all of them are."""
        if not self._held or not len(held := self._held[0]):
            return None
        places = np.searchsorted(held, rows).clip(max=len(held) - 1)
        return places if (held[places] == rows).all() else None

    def _read(self, rows: Indices) -> Iterator[tuple[Indices, Vectors]]:
        for positions, further in self._further_features(self.image_keys[rows]):
            batch = np.hstack([self._vectors.stored(rows[positions]), further])
            yield positions, batch if self.standardise is None else self.standardise(batch)

    def _further_features(self, keys: Keys) -> Iterator[tuple[Indices, Vectors]]:
        """Positions among the keys, with all that follows the vector."""
        distinct, of_key, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        by_key, starts = np.argsort(of_key, kind="stable"), sizes.cumsum() - sizes
        stored: Iterable[tuple[Keys, Vectors]] = (
            (distinct[some], np.empty((len(some), 0), np.float32))
            for some in in_batches(len(distinct), _JOINED_ROWS)
        )
        if self.parts:
            stored = layer_batches(self.snapshot, self.model, distinct)
        for found, layers in stored:
            for model, parts in self.others:
                other = JoinedFeatures(self.snapshot, model, found, parts)
                layers = np.hstack([layers, other.take(np.arange(len(found)))])
            at = np.searchsorted(distinct, found)
            repeated = np.repeat(np.arange(len(found)), sizes[at])  # a key may have several images
            turns = np.arange(len(repeated)) - np.searchsorted(repeated, repeated)
            positions = by_key[starts[at][repeated] + turns]
            for some in in_batches(len(positions), _BATCH_ROWS):
                yield positions[some], layers[repeated[some]]

    def _gather(self, count: int, batches: Iterable[tuple[Indices, Vectors]]) -> Vectors:
        features = np.empty((count, self.width), np.float32)
        for positions, batch in batches:
            features[positions] = batch
        return features

    @cached_property
    def _vectors(self) -> ImageVectors:
        held = holding(self.snapshot, self.model, self.image_keys, self.shared)
        return ImageVectors(held, self.image_keys)


def features_name(parts: LayerParts, others: JoinedModels = ()) -> str:
    """What a result's column `features` says."""
    own = "vector and layers" if parts else "vector"
    return " + ".join([own, *(f"{features_name(one.parts)} of {one.model}" for one in others)])


def note_missing_layers(snapshot: Snapshot, model: str, reporter: Reporter) -> None:
    if model not in stored_layers(snapshot) and not model.startswith(EXTERNAL_PREFIX):
        reporter.note(
            f"The store has no layer features of {model}, so the vector alone is used; "
            "for better figures, run `lexiscope embed --layers`"
        )
