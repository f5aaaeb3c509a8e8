"""What the search for copies has found, as jobs and analyses read it."""

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import COPIES


def with_copies(snapshot: Snapshot, images: pa.Table) -> pa.Table:
    """Rows of the catalogue, with whether each `is_compared`, its `cluster` and `correlation`."""
    compared = snapshot.read(COPIES)
    places = pc.index_in(_pictures(images), _pictures(compared).combine_chunks())
    images = images.append_column("is_compared", places.is_valid())
    for name in ("cluster", "correlation"):
        images = images.append_column(name, compared[name].take(places))
    return images


def _pictures(rows: pa.Table) -> pa.ChunkedArray:
    frames = rows["frame"].cast(pa.string()).fill_null("")
    return pc.binary_join_element_wise(rows["content_hash"].cast(pa.string()), frames, "#")
