"""Images like an image or a text, and descriptors like an image or a descriptor."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.data.cohorts import DatasetImages
from lexiscope.queries.data.descriptor_sets import embedded_sets
from lexiscope.queries.data.result_rows import with_constants
from lexiscope.store.codebook import Codebook
from lexiscope.store.common.errors import UsageError, unknown
from lexiscope.store.common.names import tidy_descriptor
from lexiscope.store.common.options import Model, Names, Option, Options, Splits
from lexiscope.store.index import MIN_RECALL, RECALL_AT, index_state, is_large, read_codes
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


@dataclass(frozen=True, kw_only=True)
class Scope(Options):
    """Which of a dataset's images may be returned."""

    top: Annotated[int, Option("How many to return.", minimum=1)] = 10
    splits: Splits = ()
    labels: Annotated[Names, Option("Return only images with this label.", "NAME", "--label")] = ()
    exact: Annotated[bool, Option("Compare every image, and use no approximate index.")] = False
    model: Model = None


@dataclass(frozen=True)
class NeighboursOptions(Scope):
    dataset: Annotated[str | None, Option("The image's dataset.", is_argument=True)] = None
    image_id: Annotated[str | None, Option("The image to start from.", is_argument=True)] = None
    _: KW_ONLY
    descriptor: Annotated[
        str | None, Option("Start from this stored descriptor, in place of an image.", "TEXT")
    ] = None
    set: Annotated[str | None, Option("Return descriptors of this set or pattern.", "SET")] = None
    among: Annotated[str | None, Option("Return images of this other dataset.", "DATASET")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if "" in (self.set, self.among):
            raise UsageError("--set and --among need a name")
        if (self.descriptor is not None or self.set) and (self.among or self.splits or self.labels):
            raise UsageError("--among, --split and --label are for images, not descriptors")


def neighbours(snapshot: Snapshot, options: NeighboursOptions) -> pa.Table:
    """List the images most like an image, or the descriptors most like an image or a descriptor.

    Returns
    -------
    rank, image_id, similarity, label, split
        There is one row for each image, with the nearest first. A list of descriptors has the
        columns descriptor and sets in place of the image's.
    exact
        Whether every image was compared, or the approximate index was used.

    Examples
    --------
    >>> store.neighbours("chest", "test/NORMAL/00.png", top=3)["rank"].to_pylist()
    [1, 2, 3]
    """
    dataset, image_id, descriptor = options.dataset, options.image_id, options.descriptor
    if descriptor is not None and dataset is None and image_id is None:
        model = find_model(snapshot, options.model).model
        return _similar_descriptors(snapshot, model, options.set or "*", descriptor, options.top)
    if dataset is None or image_id is None or descriptor is not None:
        raise UsageError("give a dataset and an image id, or else only --descriptor")
    source = DatasetImages(snapshot, options.model, dataset)
    if options.set:
        _, query = _image_vector(source, image_id)
        return _similar_descriptors(snapshot, source.model.model, options.set, query, options.top)
    searched = DatasetImages(snapshot, options.model, options.among) if options.among else source
    return ImageSearch(searched, options).like_image(source, image_id)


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
