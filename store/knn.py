"""Exact nearest neighbours by FAISS, on a GPU where one works."""

import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.vectors import Keys, Vectors

Positions = NDArray[np.int64]

# With fewer queries, copying the vectors to the GPU takes longer than the search.
_MIN_GPU_QUERIES = 256
_MAX_GPU_NEIGHBOURS = 2048
_PROBE_SECONDS = 60
_PROBE = """
import sys, faiss, numpy
card = int(sys.argv[1])
assert card < faiss.get_num_gpus()
vectors = numpy.eye(64, dtype="float32")
_, found = faiss.knn_gpu(faiss.StandardGpuResources(), vectors, vectors, 1, device=card)
assert found.ravel().tolist() == list(range(64))
"""


def exact_neighbours(
    queries: Vectors, vectors: Vectors, count: int, device: str | None = None
) -> tuple[Vectors, Positions]:
    """Similarities and positions, best first. With fewer vectors than `count`, there are fewer.

    `device` is as for --device. The CPU is used if FAISS does not work on the GPU.
    """
    import faiss

    count = min(count, len(vectors))  # FAISS would pad with −1, a valid index in numpy
    queries, vectors = (np.ascontiguousarray(rows, np.float32) for rows in (queries, vectors))
    metric = faiss.METRIC_INNER_PRODUCT
    is_worth_it = device is not None or len(queries) >= _MIN_GPU_QUERIES
    if device != "cpu" and is_worth_it and count <= _MAX_GPU_NEIGHBOURS:
        card = _card(device)
        if resources := _gpu(card):
            return faiss.knn_gpu(resources, queries, vectors, count, metric=metric, device=card)
    return faiss.knn(queries, vectors, count, metric=metric)


def check_device(device: str | None) -> None:
    if device not in (None, "cpu") and not _gpu(_card(device)):
        raise LexiscopeError(
            f"FAISS cannot search on {device}; install a faiss-gpu that is built for this GPU and "
            "its driver, or give --device cpu"
        )


def best_keys(
    queries: Vectors, parts: Iterable[tuple[Keys, Vectors]], count: int
) -> tuple[NDArray[np.float64], Keys]:
    """The same for a few queries, on the CPU, over a stream of keyed vectors, and in fp64."""
    similarities, keys = np.empty((len(queries), 0)), np.empty((len(queries), 0), np.int32)
    for part_keys, vectors in parts:
        _, positions = exact_neighbours(queries, vectors, count, "cpu")
        found = np.einsum("qkd,qd->qk", vectors[positions].astype(float), queries.astype(float))
        similarities = np.hstack([similarities, found])
        keys = np.hstack([keys, part_keys[positions]])
        best = np.argsort(-similarities, axis=1, kind="stable")[:, :count]
        similarities = np.take_along_axis(similarities, best, axis=1)
        keys = np.take_along_axis(keys, best, axis=1)
    return similarities, keys


def _card(device: str | None) -> int:
    return int((device or "").partition(":")[2] or 0)


@cache
def _gpu(card: int) -> Any:
    """Tried in a process of its own: with a wrong GPU or driver, FAISS can abort or hang."""
    import faiss

    if not hasattr(faiss, "StandardGpuResources"):
        return None
    command = [sys.executable, "-c", _PROBE, str(card)]
    try:
        subprocess.run(command, capture_output=True, check=True, timeout=_PROBE_SECONDS)
    except (subprocess.SubprocessError, OSError):
        return None
    return faiss.StandardGpuResources()
