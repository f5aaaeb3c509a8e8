"""The stored vectors that are nearest a query, by exact search or through the index."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store.codebook import Codebook
from lexiscope.store.index import MIN_RECALL, RECALL_AT, index_state, is_large, read_codes
from lexiscope.store.knn import best_keys
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import TEXT_AXIS, Axis, Keys, Vectors, vector_parts

# FAISS ranks in fp32, so a few more are taken for the final ranking to choose from.
_EXTRA_CANDIDATES = 32


def nearest_rows(
    snapshot: Snapshot,
    axis: Axis,
    model: str,
    rows: pa.Table,
    query: Vectors,
    top: int,
    shortlist: Keys | None,
) -> pa.Table:
    """The best rows by their exact vectors, with rank and similarity. Ties keep their order."""
    keys = rows[axis.key].to_numpy()
    candidates = pc.unique(rows[axis.key]).to_numpy() if shortlist is None else shortlist
    parts = vector_parts(snapshot, axis, model, candidates)
    (similarities,), (found,) = best_keys(query, parts, top + _EXTRA_CANDIDATES)
    positions = np.flatnonzero(np.isin(keys, found))
    by_key = np.argsort(found)
    row_similarities = similarities[by_key[np.searchsorted(found, keys[positions], sorter=by_key)]]
    best = np.argsort(-row_similarities, kind="stable")[:top]
    table = rows.take(positions[best]).drop_columns(axis.key)
    table = table.add_column(0, "rank", [np.arange(1, len(best) + 1)])
    return table.add_column(2, "similarity", [row_similarities[best]])


def index_shortlist(
    snapshot: Snapshot, model: str, keys: Keys, query: Vectors, kind: Axis, top: int
) -> Keys | None:
    """The keys that the index finds for a query of this kind, or None for an exact search."""
    state = index_state(snapshot, model) if is_large(len(keys)) else None
    if state is None or (state[f"{kind.name}_recall"] or 0) < MIN_RECALL:
        return None
    length = state[f"{kind.name}_shortlist"] * math.ceil(top / RECALL_AT)
    coded, codes = read_codes(snapshot, model, keys)
    if length >= len(coded):
        return None
    (positions,) = Codebook.stored(state).shortlist(codes, query, length, text=kind is TEXT_AXIS)
    # A job that was stopped may have left vectors that the index lacks.
    return np.union1d(coded[positions], np.setdiff1d(keys, coded, assume_unique=True))
