"""Sharing vectors out among the lists of an index file, by k-means."""

import math
from collections.abc import Iterable

import faiss
import numpy as np
from numpy.typing import NDArray

from lexiscope.store.vectors import Vectors

_SAMPLED_PER_LIST = 16
_ROUNDS = 8
# Lists that are found on the widest principal axes serve as well, in a third of the time.
_AXES = 128


def sample_size(vectors: int) -> int:
    return _SAMPLED_PER_LIST * _list_count(vectors)


def cluster(sample: Vectors, parts: Iterable[Vectors], total: int) -> NDArray[np.int64]:
    """The list of each of the `total` vectors in `parts`. No list is empty."""
    mean = sample.mean(axis=0)
    centred = sample - mean
    axes = np.ascontiguousarray(np.linalg.eigh(centred.T @ centred)[1][:, -_AXES:])
    kmeans = faiss.Kmeans(
        axes.shape[1], _list_count(total), niter=_ROUNDS, min_points_per_centroid=1, seed=0
    )
    kmeans.train(centred @ axes)
    lists = np.concatenate([kmeans.assign(part @ axes - mean @ axes)[1] for part in parts])
    return np.unique(lists, return_inverse=True)[1]


def _list_count(vectors: int) -> int:
    return min(vectors, 4 * math.isqrt(vectors))
