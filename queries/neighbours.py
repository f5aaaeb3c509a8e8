"""Images like an image or a text, and descriptors like an image or a descriptor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.data.cohorts import DatasetImages
from lexiscope.queries.data.descriptor_sets import embedded_sets
from lexiscope.queries.data.result_rows import with_constants
from lexiscope.store.common.errors import UsageError, unknown
from lexiscope.store.common.names import tidy_descriptor
from lexiscope.store.index import Codebook, read_codes
from lexiscope.store.index_state import MIN_RECALL, RECALL_AT, index_state, is_large
from lexiscope.store.knn import best_keys
from lexiscope.store.models import find_model
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import TEXT_KEYS
from lexiscope.store.vectors import (
    IMAGE_AXIS,
    TEXT_AXIS,
    Axis,
    Keys,
    Vectors,
    vector_parts,
    vectors_of,
)

# FAISS ranks in fp32, so a few more are taken for the final ranking to choose from.
_SPARE = 32


@dataclass(frozen=True)
class Scope:
    """Which of a dataset's images may be returned."""

    splits: Sequence[str]
    labels: Sequence[str]
    top: int
    exact: bool

    def __post_init__(self) -> None:
        if self.top < 1:
            raise UsageError(f"--top must be 1 or more, not {self.top}")


class ImageSearch:
    """It is made before the query's vector, so that a mistake does not wait for a model."""

    def __init__(self, images: DatasetImages, scope: Scope) -> None:
        self._images, self._scope = images, scope
        self._found = images.embedded(scope.splits, scope.labels)

    def like_text(self, query: Vectors) -> pa.Table:
        return self._nearest(self._found.rows, query, TEXT_AXIS)

    def like_image(self, source: DatasetImages, written_id: str) -> pa.Table:
        """The image itself is left out, and its copies are not."""
        image_id, query = _image_vector(source, written_id)
        rows = self._found.rows
        if source.name == self._images.name:
            rows = rows.filter(pc.field("image_id") != image_id)
        return self._nearest(rows, query, IMAGE_AXIS)

    def _nearest(self, rows: pa.Table, query: Vectors, kind: Axis) -> pa.Table:
        snapshot, model, top = self._images.snapshot, self._images.model.model, self._scope.top
        keys = pc.unique(rows["image_key"]).to_numpy()
        shortlist = (
            None if self._scope.exact else _shortlist(snapshot, model, keys, query, kind, top)
        )
        rows = rows.select(["image_id", "label", "split", "image_key"])
        table = _ranked(snapshot, IMAGE_AXIS, model, rows, query, top, shortlist)
        constants = {"exact": shortlist is None, "failed_images": self._found.failed}
        return with_constants(table, constants | self._images.provenance())


def neighbours(
    snapshot: Snapshot,
    model: str | None,
    scope: Scope,
    *,
    image: tuple[str | None, str | None],
    descriptor: str | None,
    set_pattern: str | None,
    among: str | None,
) -> pa.Table:
    """Of an image, given as its dataset and id, or of a descriptor."""
    dataset, image_id = image
    if "" in (set_pattern, among):
        raise UsageError("--set and --among need a name")
    if (descriptor is not None or set_pattern) and (among or scope.splits or scope.labels):
        raise UsageError("--among, --split and --label are for images, not descriptors")
    if descriptor is not None and image == (None, None):
        name = find_model(snapshot, model).model
        return _similar_descriptors(snapshot, name, set_pattern or "*", descriptor, scope.top)
    if dataset is None or image_id is None or descriptor is not None:
        raise UsageError("give a dataset and an image id, or else only --descriptor")
    source = DatasetImages(snapshot, model, dataset)
    if set_pattern:
        _, query = _image_vector(source, image_id)
        return _similar_descriptors(snapshot, source.model.model, set_pattern, query, scope.top)
    searched = DatasetImages(snapshot, model, among) if among else source
    return ImageSearch(searched, scope).like_image(source, image_id)


def _image_vector(images: DatasetImages, written_id: str) -> tuple[str, Vectors]:
    image_id, key = images.find(written_id)
    return image_id, vectors_of(images.snapshot, IMAGE_AXIS, images.model.model, np.array([key]))


def _similar_descriptors(
    snapshot: Snapshot, model: str, pattern: str, query: Vectors | str, top: int
) -> pa.Table:
    """Those of the matching sets nearest a vector, or a stored descriptor other than itself."""
    sets: dict[tuple[str, int], list[str]] = {}
    for one in embedded_sets(snapshot, model, pattern):
        for member in one.keys_by_text.items():
            sets.setdefault(member, []).append(one.name)
    if isinstance(query, str):
        text = tidy_descriptor(query)
        sets = {member: names for member, names in sets.items() if member[0] != text}
        query = _descriptor_vector(snapshot, model, text)
    rows = pa.table(
        {
            "descriptor": pa.array([text for text, _ in sets], pa.string()),
            "sets": pa.array(list(sets.values()), pa.list_(pa.string())),
            "text_key": pa.array([key for _, key in sets], pa.int32()),
        }
    ).sort_by("descriptor")
    table = _ranked(snapshot, TEXT_AXIS, model, rows, query, top, None)
    return with_constants(table, {"model": model, "snapshot": snapshot.number})


def _descriptor_vector(snapshot: Snapshot, model: str, text: str) -> Vectors:
    rows = snapshot.read(TEXT_KEYS)
    keys = rows.filter(pc.field("descriptor") == text)["text_key"].to_numpy()
    if not len(keys):
        raise unknown("descriptor", text, rows["descriptor"].to_pylist())
    return vectors_of(snapshot, TEXT_AXIS, model, keys)


def _ranked(
    snapshot: Snapshot,
    axis: Axis,
    model: str,
    rows: pa.Table,
    query: Vectors,
    top: int,
    shortlist: Keys | None,
) -> pa.Table:
    """The best rows by their true vectors; of equals, the earlier."""
    keys = rows[axis.key].to_numpy()
    candidates = pc.unique(rows[axis.key]).to_numpy() if shortlist is None else shortlist
    parts = vector_parts(snapshot, axis, model, candidates)
    (similarities,), (found,) = best_keys(query, parts, top + _SPARE)
    places = np.flatnonzero(np.isin(keys, found))
    by_key = np.argsort(found)
    own = similarities[by_key[np.searchsorted(found, keys[places], sorter=by_key)]]
    best = np.argsort(-own, kind="stable")[:top]
    table = rows.take(places[best]).drop_columns(axis.key)
    return table.add_column(0, "rank", [np.arange(1, len(best) + 1)]).add_column(
        2, "similarity", [own[best]]
    )


def _shortlist(
    snapshot: Snapshot, model: str, keys: Keys, query: Vectors, kind: Axis, top: int
) -> Keys | None:
    """None where the search is to be exact."""
    state = index_state(snapshot, model) if is_large(len(keys)) else None
    if state is None or (state[f"{kind.name}_recall"] or 0) < MIN_RECALL:
        return None
    length = state[f"{kind.name}_shortlist"] * math.ceil(top / RECALL_AT)
    coded, codes = read_codes(snapshot, model, keys)
    if length >= len(coded):
        return None
    (places,) = Codebook.stored(state).shortlist(codes, query, length, text=kind is TEXT_AXIS)
    # A job that was stopped may have left vectors that the index lacks.
    return np.union1d(coded[places], np.setdiff1d(keys, coded, assume_unique=True))
