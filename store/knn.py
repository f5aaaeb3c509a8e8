"""Exact nearest neighbours by FAISS, on a GPU where one works."""

import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from lexiscope.store.vectors import Keys, Vectors

Places = NDArray[np.int64]

# With fewer queries, copying the vectors to the card takes longer than the search.
_FEWEST_GPU_QUERIES = 256
_MOST_GPU_NEIGHBOURS = 2048
_PROBE = """
import faiss, numpy
vectors = numpy.eye(64, dtype="float32")
_, found = faiss.knn_gpu(faiss.StandardGpuResources(), vectors, vectors, 1)
assert found.ravel().tolist() == list(range(64))
"""


def exact_neighbours(queries: Vectors, vectors: Vectors, count: int) -> tuple[Vectors, Places]:
    """Similarities and places, best first. With fewer vectors than `count`, there are fewer."""
    count = min(count, len(vectors))  # FAISS would pad with −1, which numpy takes for the last
    queries, vectors = (np.ascontiguousarray(rows, np.float32) for rows in (queries, vectors))
    metric = faiss.METRIC_INNER_PRODUCT
    if len(queries) >= _FEWEST_GPU_QUERIES and count <= _MOST_GPU_NEIGHBOURS and _gpu():
        return faiss.knn_gpu(_gpu(), queries, vectors, count, metric=metric)
    return faiss.knn(queries, vectors, count, metric=metric)


def best_keys(
    queries: Vectors, parts: Iterable[tuple[Keys, Vectors]], count: int
) -> tuple[NDArray[np.float64], Keys]:
    """The same over a stream of keyed vectors. Similarities are recomputed in fp64."""
    similarities, keys = np.empty((len(queries), 0)), np.empty((len(queries), 0), np.int32)
    for part_keys, vectors in parts:
        _, places = exact_neighbours(queries, vectors, count)
        found = np.einsum("qkd,qd->qk", vectors[places].astype(float), queries.astype(float))
        similarities, keys = np.hstack([similarities, found]), np.hstack([keys, part_keys[places]])
        best = np.argsort(-similarities, axis=1, kind="stable")[:, :count]
        similarities = np.take_along_axis(similarities, best, axis=1)
        keys = np.take_along_axis(keys, best, axis=1)
    return similarities, keys


@cache
def _gpu() -> Any:
    """Tried in a process of its own, since FAISS aborts on a card that it was not built for."""
    if not faiss.get_num_gpus():
        return None
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, check=False)
    return None if probe.returncode else faiss.StandardGpuResources()
