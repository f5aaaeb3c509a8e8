"""Image vectors in a space where what a dataset's images share counts for little."""

from collections.abc import Callable

import numpy as np

from lexiscope.queries.stats.metrics import Floats
from lexiscope.store.vectors import Vectors


def whitener(vectors: Floats | Vectors, ridge: float) -> Callable[[Floats | Vectors], Vectors]:
    """It centres, whitens and scales to unit length. `ridge` is a share of the total variance."""
    variances, axes = np.linalg.eigh(np.cov(vectors, rowvar=False, bias=True))
    mean, total = vectors.mean(axis=0, dtype=np.float64), variances.sum() or 1
    basis = axes / np.sqrt(variances + ridge * total)

    def whiten(rows: Floats | Vectors) -> Vectors:
        points = (rows - mean) @ basis
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        units: Vectors = (points / np.where(lengths, lengths, 1)).astype(np.float32)
        return units

    return whiten
