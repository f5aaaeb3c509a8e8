"""What a model's approximate index covers, and how good it is. This needs no FAISS."""

from typing import Any

import pyarrow as pa

from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import INDEXES

# Up to here an exact search takes under a second.
INDEXED_ABOVE = 100_000
RECALL_AT = 10
MIN_RECALL = 0.95


def index_state(snapshot: Snapshot, model: str) -> dict[str, Any] | None:
    rows = snapshot.read(INDEXES, model)
    if not len(rows):
        return None
    values = {name: rows[name][0] for name in rows.column_names}
    return {
        name: value.values.to_numpy() if isinstance(value, pa.ListScalar) else value.as_py()
        for name, value in values.items()
    }


def is_large(vectors: int) -> bool:
    return vectors > INDEXED_ABOVE
