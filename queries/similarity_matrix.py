"""Reading a block of the similarity table as a matrix."""

import numpy as np

from lexiscope.queries.metrics import Floats, Indices
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tiles import read_similarities
from lexiscope.store.vectors import Keys


def similarity_matrix(snapshot: Snapshot, model: str, image_keys: Keys, text_keys: Keys) -> Floats:
    """Images × texts, in the order asked for. Each value is placed by its keys."""
    images, image_rows = np.unique(image_keys, return_inverse=True)
    texts, text_columns = np.unique(text_keys, return_inverse=True)
    matrix = np.full((len(images), len(texts)), np.nan, np.float32)
    row_of, column_of = _positions(images), _positions(texts)
    for part in read_similarities(snapshot, model, images, texts):
        rows = row_of.take(part["image_key"].to_numpy(), mode="clip")
        columns = column_of.take(part["text_key"].to_numpy(), mode="clip")
        wanted = (rows >= 0) & (columns >= 0)
        matrix[rows[wanted], columns[wanted]] = part["similarity"].to_numpy()[wanted]
    absent = int(np.isnan(matrix).sum())
    if absent:
        raise LexiscopeError(f"the store lacks {absent:,} similarities; run `lexiscope embed`")
    return matrix[np.ix_(image_rows, text_columns)].astype(np.float64)


def _positions(keys: Keys) -> Indices:
    """Each key's position, or −1. The last entry stands for every larger key."""
    positions = np.full(int(keys.max(initial=0)) + 2, -1, np.intp)
    positions[keys] = np.arange(len(keys))
    return positions
