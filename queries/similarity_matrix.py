"""Reading a block of the similarity table as a matrix."""

import numpy as np

from lexiscope.queries.metrics import Floats
from lexiscope.store.errors import LexiscopeError
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tiles import read_similarities
from lexiscope.store.vectors import Keys


def similarity_matrix(snapshot: Snapshot, model: str, image_keys: Keys, text_keys: Keys) -> Floats:
    """Images × texts, in the order asked for. Each value is placed by its keys."""
    images, image_rows = np.unique(image_keys, return_inverse=True)
    texts, text_columns = np.unique(text_keys, return_inverse=True)
    matrix = np.full((len(images), len(texts)), np.nan, np.float32)
    for part in read_similarities(snapshot, model, images, texts):
        image_key, text_key = part["image_key"].to_numpy(), part["text_key"].to_numpy()
        wanted = np.isin(image_key, images) & np.isin(text_key, texts)
        places = (
            np.searchsorted(images, image_key[wanted]),
            np.searchsorted(texts, text_key[wanted]),
        )
        matrix[places] = part["similarity"].to_numpy()[wanted]
    absent = int(np.isnan(matrix).sum())
    if absent:
        raise LexiscopeError(f"the store lacks {absent:,} similarities; run `lexiscope embed`")
    return matrix[np.ix_(image_rows, text_columns)].astype(np.float64)
