"""Image vectors with their layer features joined on. A large dataset's are never all in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lexiscope.queries.stats.linear import unit_rows
from lexiscope.queries.stats.metrics import Floats, Indices
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.layers import layer_batches, whole_layer_parts
from lexiscope.store.models import EXTERNAL_PREFIX, LayerParts, stored_layers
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


@dataclass(frozen=True)
class JoinedFeatures:
    """For each image, its vector and then these parts. With no parts it is the vector alone."""

    snapshot: Snapshot
    model: str
    image_keys: Keys
    parts: LayerParts
    standardise: Standardisation | None = None

    def __post_init__(self) -> None:
        keys = self.image_keys
        if self.parts and whole_layer_parts(self.snapshot, self.model, keys) != self.parts:
            raise LexiscopeError(
                f"the classifier uses layer features, and {self.model} does not have them for "
                "these images; run `lexiscope embed --layers` with their files in place"
            )

    def __len__(self) -> int:
        return len(self.image_keys)

    @property
    def widths(self) -> list[int]:
        return [self._vectors.shape[1], *(part.width for part in self.parts)]

    def batches(self, rows: Indices | slice = slice(None)) -> Iterator[tuple[Indices, Vectors]]:
        """Positions in `rows`, with their features. They may come in any order."""
        wanted = np.arange(len(self))[rows]
        if len(self) * sum(self.widths) <= _MAX_HELD_VALUES:
            return ((some, self._held[wanted[some]]) for some in _in_batches(len(wanted)))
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
        stored: Iterable[tuple[Keys, Vectors]] = [(distinct, np.empty((len(distinct), 0), "f4"))]
        if self.parts:
            stored = layer_batches(self.snapshot, self.model, distinct)
        for found, layers in stored:
            positions, order = np.flatnonzero(np.isin(keys, found)), np.argsort(found)
            for some in _in_batches(len(positions)):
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


def features_name(parts: LayerParts) -> str:
    """What a result's column `features` says."""
    return "vector and layers" if parts else "vector"


def note_missing_layers(snapshot: Snapshot, model: str, reporter: Reporter) -> None:
    if model not in stored_layers(snapshot) and not model.startswith(EXTERNAL_PREFIX):
        reporter.note(
            f"The store has no layer features of {model}, so the vector alone is used; "
            "for better figures, run `lexiscope embed --layers`"
        )


def _in_batches(count: int) -> Iterator[Indices]:
    return (np.arange(at, min(at + _BATCH_ROWS, count)) for at in range(0, count, _BATCH_ROWS))
