"""Images like an image or a text, and descriptors like an image or a descriptor."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa

from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import descriptor_vector, embedded_sets
from lexiscope.queries.data.nearest import EXTRA_CANDIDATES, KeyedRows
from lexiscope.queries.data.result_rows import with_constants
from lexiscope.queries.data.searched_images import searched_dataset, selection
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.names import tidy_descriptor
from lexiscope.store.common.options import Model, Names, Option, Options, Pictures, Splits
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.index import is_large
from lexiscope.store.index_search import image_vector
from lexiscope.store.models import find_model
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import TEXT_AXIS, Keys, Vectors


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


def neighbours(snapshot: Snapshot, options: NeighboursOptions, reporter: Reporter) -> pa.Table:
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
    source = searched_dataset(snapshot, options.model, dataset)
    if options.set:
        query = source.vectors(np.array([source.find(image_id)[1]]))
        return _similar_descriptors(snapshot, source.model.model, options.set, query, options.top)
    search = ImageSearch(snapshot, options.among or dataset, options, reporter)
    return search.like_image(source, image_id)


class ImageSearch:
    """It checks the options when it is made, before a model is loaded to embed a query."""

    def __init__(
        self, snapshot: Snapshot, dataset: str, options: ImageSearchOptions, reporter: Reporter
    ) -> None:
        self._options, self._reporter = options, reporter
        self.images = searched_dataset(snapshot, options.model, dataset)
        self._selection = selection(self.images, tuple(options.splits), tuple(options.labels))

    def like_text(self, query: Vectors) -> pa.Table:
        return self._nearest(query, None, None)

    def like_image(self, source: DatasetImages, written_id: str) -> pa.Table:
        """The image itself is left out, and its copies are not."""
        image_id, key = source.find(written_id)
        if self._options.exact:  # it must work even if the index is damaged
            query = source.vectors(np.array([key]))
        else:
            query = image_vector(source.snapshot, source.model, key)
        return self._nearest(query, key, image_id if source.name == self.images.name else None)

    def _nearest(self, query: Vectors, own_key: int | None, own_id: str | None) -> pa.Table:
        rows, top = self._selection.rows, self._options.top
        parts: Iterable[tuple[Keys, Vectors]]
        if self._options.exact:
            parts, is_exact = rows.all_vectors(self.images.snapshot, self.images.model.model), True
        else:
            index = self._selection.index
            if is_large(len(index.unindexed)):
                self._reporter.note(
                    f"The index lacks {len(index.unindexed):,} of these images, so the search is "
                    "slow; `lexiscope compact` adds them"
                )
            shown = top + (own_id is not None)
            parts, is_exact = index.candidates(query, own_key, top + EXTRA_CANDIDATES, shown)
        constants = {"exact": is_exact, "failed_images": self._selection.failed}
        table = rows.nearest(query, parts, top, without=own_id)
        return with_constants(table, constants | self.images.provenance())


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
    keyed = KeyedRows(rows, TEXT_AXIS)
    table = keyed.nearest(query, keyed.all_vectors(snapshot, model), top)
    return with_constants(table, {"model": model, "snapshot": snapshot.number})
