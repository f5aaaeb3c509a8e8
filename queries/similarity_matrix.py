"""Reading a block of the similarity table as a matrix."""

import duckdb
import numpy as np

from lexiscope.queries.metrics import Floats
from lexiscope.store.errors import LexiscopeError
from lexiscope.store.vectors import Keys


def similarity_matrix(
    connection: duckdb.DuckDBPyConnection, image_keys: Keys, text_keys: Keys
) -> Floats:
    """Images × texts, in the order asked for. Each value is placed by its keys."""
    images, image_rows = np.unique(image_keys, return_inverse=True)
    texts, text_columns = np.unique(text_keys, return_inverse=True)
    matrix = np.full((len(images), len(texts)), np.nan, np.float32)
    if matrix.size:
        # The bounds let the scan skip row groups; keys between them are sifted below.
        batches = connection.sql(
            f"""SELECT image_key, text_key, similarity FROM stored.similarities
            WHERE text_key IN ({", ".join(map(str, texts))})
              AND text_key BETWEEN {texts[0]} AND {texts[-1]}
              AND image_key BETWEEN {images[0]} AND {images[-1]}"""
        ).to_arrow_reader()
        for batch in batches:
            image_key, text_key, similarity = (column.to_numpy() for column in batch.columns)
            rows = np.searchsorted(images, image_key)
            wanted = images[rows] == image_key
            matrix[rows[wanted], np.searchsorted(texts, text_key[wanted])] = similarity[wanted]
    absent = int(np.isnan(matrix).sum())
    if absent:
        raise LexiscopeError(f"the store lacks {absent:,} similarities; run `lexiscope embed`")
    return matrix[np.ix_(image_rows, text_columns)].astype(np.float64)
