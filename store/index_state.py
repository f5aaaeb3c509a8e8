"""What a model's approximate index covers, and how good it is. This needs no FAISS."""

from typing import Any

from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import INDEXES

# Up to here an exact search takes under a second.
INDEXED_ABOVE = 100_000
RECALL_AT = 10
LEAST_RECALL = 0.95


def index_state(snapshot: Snapshot, model: str) -> dict[str, Any] | None:
    return next(iter(snapshot.read(INDEXES, model).to_pylist()), None)


def is_large(vectors: int) -> bool:
    return vectors > INDEXED_ABOVE
