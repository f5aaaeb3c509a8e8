"""A dataset as a search needs it: a few columns of its catalogue, kept for the next search."""

from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.nearest import KeyedRows
from lexiscope.store import views
from lexiscope.store.catalogue import read_images
from lexiscope.store.index_search import IndexSearch
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import IMAGE_AXIS

_COLUMNS = ["image_id", "label", "split", "image_key"]


class _SearchedDataset(DatasetImages):
    """It knows nothing of groups, masks or copies, which would take most of a search's time."""

    def _read_rows(self) -> pa.Table:
        rows = read_images(self.snapshot, self.name, _COLUMNS).combine_chunks()
        ids, model = rows["image_id"], self.model.model
        if pc.any(pc.greater(ids[:-1], ids[1:])).as_py():
            rows = rows.sort_by("image_id")
        keys = rows["image_key"].fill_null(-1).to_numpy()
        has_vector = pa.array(np.isin(keys, IMAGE_AXIS.embedded_keys(self.snapshot, model)))
        status = "pending"
        if has_vector.false_count:
            with views.querying(self.snapshot, model) as connection:
                query = "SELECT image_id FROM failures WHERE dataset = ?"
                failed = connection.sql(query, params=[self.name]).to_arrow_table()["image_id"]
            status = pc.if_else(pc.is_in(rows["image_id"], failed), "failed", status)
        return rows.append_column("status", pc.if_else(has_vector, "embedded", status))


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
