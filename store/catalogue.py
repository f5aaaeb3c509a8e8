"""The catalogue: the datasets, their images, and what is recorded about each image.

A reader that is given no dataset reads them all. Name only the columns that you need.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from lexiscope.store import tables
from lexiscope.store.common.errors import unknown
from lexiscope.store.snapshot import Snapshot

Columns = Sequence[str] | None


def dataset_names(snapshot: Snapshot) -> list[str]:
    return snapshot.partitions(tables.IMAGES)


def check_dataset(snapshot: Snapshot, dataset: str, hint: str = "") -> None:
    if dataset not in (names := dataset_names(snapshot)):
        raise unknown("dataset", dataset, names, hint=hint)


def read_images(
    snapshot: Snapshot, dataset: str | None = None, columns: Columns = None
) -> pa.Table:
    return snapshot.read(tables.IMAGES, dataset, columns)


def read_sources(snapshot: Snapshot, dataset: str | None = None) -> list[dict[str, Any]]:
    return list(snapshot.read(tables.SOURCES, dataset).to_pylist())


def read_headers(snapshot: Snapshot, dataset: str | None = None) -> pa.Table:
    return snapshot.read(tables.HEADERS, dataset)


def read_splits(snapshot: Snapshot, dataset: str) -> pa.Table:
    return snapshot.read(tables.SPLITS, dataset)


def read_concepts(snapshot: Snapshot, dataset: str, columns: Columns = None) -> pa.Table:
    return snapshot.read(tables.CONCEPTS, dataset, columns)


def has_concepts(snapshot: Snapshot, dataset: str) -> bool:
    return bool(snapshot.files_of(tables.CONCEPTS, dataset))


def read_failures(
    snapshot: Snapshot, model: str | None = None, columns: Columns = None
) -> pa.Table:
    """The images that one model, or any, could not embed."""
    return snapshot.read(tables.FAILURES, model, columns)


def read_mask_features(snapshot: Snapshot) -> pa.Table:
    return snapshot.read(tables.MASK_FEATURES)


def keys_with_mask_features(snapshot: Snapshot) -> pa.Array:
    return snapshot.column(tables.MASK_FEATURES, "image_key")


def read_keypoints(snapshot: Snapshot) -> Iterator[pa.Table]:
    """A file at a time, as they are large."""
    for file in snapshot.files_of(tables.KEYPOINTS):
        yield snapshot.read_files(tables.KEYPOINTS, [file])


def keys_with_keypoints(snapshot: Snapshot) -> pa.Array:
    return snapshot.column(tables.KEYPOINTS, "image_key")


def next_image_key(snapshot: Snapshot) -> int:
    """Every image key that the store has given out is below this one."""
    return snapshot.counters.get("image_key", 0)


def catalogue_checksums(snapshot: Snapshot, dataset: str) -> list[str]:
    """These change whenever the dataset's catalogue or the list of removals changes."""
    read = (table for table in tables.BY_DATASET if table is not tables.PREDICTIONS)
    files = [file for table in read for file in snapshot.files_of(table, dataset)]
    return [file.sha256 for file in files + snapshot.files_of(tables.REMOVALS)]


def picture_names(rows: pa.Table) -> pa.ChunkedArray:
    """Equal for the same frame of identical files."""
    import pyarrow.compute as pc  # slow to import, and `status` does not need it

    frames = rows["frame"].cast(pa.string()).fill_null("")
    return pc.binary_join_element_wise(rows["content_hash"].cast(pa.string()), frames, "#")


def with_copies(snapshot: Snapshot, images: pa.Table) -> pa.Table:
    """Rows of the catalogue, with whether each `is_compared`, its `cluster` and `correlation`."""
    import pyarrow.compute as pc

    compared = snapshot.read(tables.COPIES)
    positions = pc.index_in(picture_names(images), picture_names(compared).combine_chunks())
    images = images.append_column("is_compared", positions.is_valid())
    for name in ("cluster", "correlation"):
        images = images.append_column(name, compared[name].take(positions))
    return images
