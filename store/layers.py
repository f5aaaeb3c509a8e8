"""Stored layer features: for each image, the parts of its model's recipe, one after the other.

An image has them only if it has a vector. The reverse fails for an imported vector, and while
`embed --layers` is unfinished, so an analysis asks `whole_layer_parts` first.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import counted
from lexiscope.store.models import LayerParts, layer_parts, total_width
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import IMAGES, LAYER_FEATURES
from lexiscope.store.transaction import Transaction
from lexiscope.store.vectors import (
    IMAGE_AXIS,
    Axis,
    Keys,
    Vectors,
    as_lists,
    imported_keys,
    is_unit,
    vector_parts,
)

Halves = NDArray[np.float16]

_GROUPS_PER_BATCH = 16

# It has no ordinals, as no similarities are computed from it.
LAYER_AXIS = Axis("layer", LAYER_FEATURES, "image_key")


def is_sound(vectors: Vectors, layers: Vectors | Halves) -> NDArray[np.bool_]:
    """Which images have a unit vector and finite layer features."""
    return np.asarray(is_unit(vectors) & np.isfinite(layers).all(axis=1))


def append_layers(
    transaction: Transaction, model: str, keys: Sequence[int], features: Halves
) -> None:
    width = total_width(layer_parts(transaction.snapshot, model))
    if features.shape != (len(keys), width) or not np.isfinite(features).all():
        raise LexiscopeError(f"{model} needs {width} finite layer features for each image")
    rows = pa.table([keys, as_lists(features)], schema=LAYER_FEATURES.schema)
    transaction.append(LAYER_FEATURES, [rows], model)


def keys_without_layers(snapshot: Snapshot, model: str) -> Keys:
    """Among those that have a vector."""
    keys = IMAGE_AXIS.embedded_keys(snapshot, model)
    return keys[~np.isin(keys, LAYER_AXIS.embedded_keys(snapshot, model))]


def images_without_layers(snapshot: Snapshot, model: str) -> int:
    """How many images of the catalogue have a vector and no layer features."""
    catalogued = snapshot.column(IMAGES, "image_key").drop_null().to_numpy()
    return int(np.isin(catalogued, keys_without_layers(snapshot, model)).sum())


def whole_layer_parts(snapshot: Snapshot, model: str, keys: Keys) -> LayerParts:
    """The parts that all of these embedded images have. It refuses half-done work.

    There are none if the model keeps none, or if they are missing only for imported vectors.
    """
    if not (parts := layer_parts(snapshot, model)):
        return ()
    keys = np.unique(keys)
    lacking = keys[~np.isin(keys, LAYER_AXIS.embedded_keys(snapshot, model))]
    if not len(lacking):
        return parts
    if np.isin(lacking, imported_keys(snapshot, model)).all():
        return ()
    raise LexiscopeError(
        f"{model} has no layer features for {len(lacking):,} of {counted(len(keys), 'image')}; "
        "run `lexiscope embed --layers` with their files in place, or remove those images"
    )


def layer_batches(snapshot: Snapshot, model: str, keys: Keys) -> Iterator[tuple[Keys, Vectors]]:
    """The features of these distinct keys, a few thousand images at a time, in stored order."""
    for some, halves in vector_parts(snapshot, LAYER_AXIS, model, keys, _GROUPS_PER_BATCH):
        yield some, halves.astype(np.float32)
