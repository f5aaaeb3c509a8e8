"""A dataset as a search needs it: a few columns of its catalogue, kept for the next search."""

from functools import cached_property, lru_cache

import pyarrow as pa

from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.nearest import KeyedRows
from lexiscope.store.index_search import IndexSearch
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import IMAGE_AXIS

_COLUMNS = ["image_id", "label", "split", "image_key"]


class _SearchedDataset(DatasetImages):
    """It knows nothing of groups, masks or copies, which would take most of a search's time."""

    def _read_rows(self) -> pa.Table:
        return self._with_status(_COLUMNS)


class Selection:
    """The images that a search may return."""

    def __init__(self, images: DatasetImages, splits: tuple[str, ...], labels: tuple[str, ...]):
        self.images = images
        found = images.embedded(splits, labels)
        self.rows, self.failed = KeyedRows(found.rows.select(_COLUMNS), IMAGE_AXIS), found.failed

    @cached_property
    def index(self) -> IndexSearch:
        return IndexSearch(self.images.snapshot, self.images.model, self.rows.keys)


@lru_cache(2)
def searched_dataset(snapshot: Snapshot, model: str | None, dataset: str) -> DatasetImages:
    return _SearchedDataset(snapshot, model, dataset)


selection = lru_cache(4)(Selection)
