"""Image vectors with their layer features joined on. A large dataset's are never all in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lexiscope.queries.stats.linear import unit_rows
from lexiscope.queries.stats.metrics import Floats, Indices
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.layers import layer_batches, whole_layer_parts
from lexiscope.store.models import EXTERNAL_PREFIX, LayerParts, find_model, stored_layers
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import IMAGE_AXIS, Keys, Vectors, vectors_of

_MAX_HELD_VALUES = 100_000_000  # 400 MB. With more, each pass reads the store again
_BATCH_ROWS = 1024
# Added to each variance, as a share of its part's mean, so that rounding is not scaled up.
_VARIANCE_FLOOR = 0.01


@dataclass(frozen=True, eq=False)
class Standardisation:
    """It gives each dimension about the same variance, and then each image a length of 1."""

    means: Floats
    factors: Floats

    def __call__(self, features: Vectors) -> Vectors:
        return unit_rows((features - self.means) * self.factors)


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


@dataclass(frozen=True)
class JoinedFeatures:
    """For each image, its vector and then these parts. With no parts it is the vector alone."""

    snapshot: Snapshot
    model: str
    image_keys: Keys
    parts: LayerParts
    standardise: Standardisation | None = None
    others: JoinedModels = ()

    def __post_init__(self) -> None:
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

    def batches(self, rows: Indices | slice = slice(None)) -> Iterator[tuple[Indices, Vectors]]:
        """Positions in `rows`, with their features. They may come in any order."""
        wanted = np.arange(len(self))[rows]
        if len(self) * sum(self.widths) <= _MAX_HELD_VALUES:
            return (
                (some, self._held[wanted[some]]) for some in _in_batches(len(wanted), _BATCH_ROWS)
            )
        return self._read(wanted)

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

    def _read(self, rows: Indices) -> Iterator[tuple[Indices, Vectors]]:
        keys = self.image_keys[rows]
        distinct = np.unique(keys)
        stored: Iterable[tuple[Keys, Vectors]] = (
            (distinct[some], np.empty((len(some), 0), np.float32))
            for some in _in_batches(len(distinct), _BATCH_ROWS if self.others else len(distinct))
        )
        if self.parts:
            stored = layer_batches(self.snapshot, self.model, distinct)
        for found, layers in stored:
            for model, parts in self.others:
                other = JoinedFeatures(self.snapshot, model, found, parts)
                layers = np.hstack([layers, other._held])
            positions, order = np.flatnonzero(np.isin(keys, found)), np.argsort(found)
            for some in _in_batches(len(positions), _BATCH_ROWS):
                at = positions[some]
                own = layers[order[np.searchsorted(found, keys[at], sorter=order)]]
                batch = np.hstack([self._vectors[rows[at]], own], dtype=np.float32)
                yield at, batch if self.standardise is None else self.standardise(batch)

    def _gather(self, count: int, batches: Iterable[tuple[Indices, Vectors]]) -> Vectors:
        features = np.empty((count, sum(self.widths)), np.float32)
        for positions, batch in batches:
            features[positions] = batch
        return features

    @cached_property
    def _held(self) -> Vectors:
        return self._gather(len(self), self._read(np.arange(len(self))))

    @cached_property
    def _vectors(self) -> Vectors:
        return vectors_of(self.snapshot, IMAGE_AXIS, self.model, self.image_keys)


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


def _in_batches(count: int, size: int) -> Iterator[Indices]:
    return (np.arange(at, min(at + size, count)) for at in range(0, count, size or 1))
