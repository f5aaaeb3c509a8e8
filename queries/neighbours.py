"""Images like an image or a text, and descriptors like an image or a descriptor."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import descriptor_vector, embedded_sets
from lexiscope.queries.data.nearest import index_shortlist, nearest_rows
from lexiscope.queries.data.result_rows import with_constants
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.names import tidy_descriptor
from lexiscope.store.common.options import Model, Names, Option, Options, Pictures, Splits
from lexiscope.store.models import find_model
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, Axis, Vectors


@dataclass(frozen=True, kw_only=True)
class ImageSearchOptions(Options):
    """Which of a dataset's images may be returned."""

    top: Annotated[int, Option("How many to return.", minimum=1)] = 10
    splits: Splits = ()
    labels: Annotated[Names, Option("Return only images with this label.", "NAME", "--label")] = ()
    exact: Annotated[bool, Option("Compare every image, and use no approximate index.")] = False
    model: Model = None
    pictures: Pictures = None


@dataclass(frozen=True)
class NeighboursOptions(ImageSearchOptions):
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
        for_images = self.among or self.splits or self.labels or self.pictures
        if (self.descriptor is not None or self.set) and for_images:
            raise UsageError(
                "--among, --split, --label and --pictures are for images, not descriptors; "
                "leave them out"
            )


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
        raise UsageError("give either a dataset and an image id, or --descriptor")
    source = DatasetImages(snapshot, options.model, dataset)
    if options.set:
        _, query = _image_vector(source, image_id)
        return _similar_descriptors(snapshot, source.model.model, options.set, query, options.top)
    searched = DatasetImages(snapshot, options.model, options.among) if options.among else source
    return ImageSearch(searched, options).like_image(source, image_id)


class ImageSearch:
    """It checks the options when it is made, before a model is loaded to embed a query."""

    def __init__(self, images: DatasetImages, options: ImageSearchOptions) -> None:
        self._images, self._options = images, options
        self._found = images.embedded(options.splits, options.labels)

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
        snapshot, model, top = self._images.snapshot, self._images.model.model, self._options.top
        keys, exact = pc.unique(rows["image_key"]).to_numpy(), self._options.exact
        shortlist = None if exact else index_shortlist(snapshot, model, keys, query, kind, top)
        rows = rows.select(["image_id", "label", "split", "image_key"])
        table = nearest_rows(snapshot, IMAGE_AXIS, model, rows, query, top, shortlist)
        constants = {"exact": shortlist is None, "failed_images": self._found.failed}
        return with_constants(table, constants | self._images.provenance())


def _image_vector(images: DatasetImages, written_id: str) -> tuple[str, Vectors]:
    image_id, key = images.find(written_id)
    return image_id, images.vectors(np.array([key]))


def _similar_descriptors(
    snapshot: Snapshot, model: str, pattern: str, query: Vectors | str, top: int
) -> pa.Table:
    """The sets' descriptors nearest a vector or a stored descriptor, which is left out."""
    sets: dict[tuple[str, int], list[str]] = {}
    for one in embedded_sets(snapshot, model, pattern):
        for member in one.keys_by_text.items():
            sets.setdefault(member, []).append(one.name)
    if isinstance(query, str):
        text = tidy_descriptor(query)
        sets = {member: names for member, names in sets.items() if member[0] != text}
        query = descriptor_vector(snapshot, model, text)
    rows = pa.table(
        {
            "descriptor": pa.array([text for text, _ in sets], pa.string()),
            "sets": pa.array(list(sets.values()), pa.list_(pa.string())),
            "text_key": pa.array([key for _, key in sets], pa.int32()),
        }
    ).sort_by("descriptor")
    table = nearest_rows(snapshot, TEXT_AXIS, model, rows, query, top, None)
    return with_constants(table, {"model": model, "snapshot": snapshot.number})
