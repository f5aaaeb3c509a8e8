"""The codes of the approximate index: FAISS product codes, an eighth the size of the vectors.

The index only makes a shortlist. It holds keys, so the catalogue decides which images are found.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import faiss
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lexiscope.store.tables import INDEX_CODES
from lexiscope.store.vectors import Keys, Vectors

Codes = NDArray[np.uint8]
_BITS = 8
_TRAINING_ROUNDS = 20
_WIDENING = 2**0.5


@dataclass(frozen=True)
class Codebook:
    mean: Vectors
    rotation: Vectors
    centroids: Vectors

    @classmethod
    def train(cls, sample: Vectors) -> Self:
        mean = sample.mean(axis=0)
        index = _empty_index(len(mean), faiss.METRIC_L2)
        # Principal axes, shared out so that each byte codes a similar share of the variance.
        # Otherwise the error of a few wide axes hides the narrow ones, which rank a text's results.
        axes = np.linalg.eigh(np.cov(sample, rowvar=False))[1].T.reshape(-1, index.pq.M, len(mean))
        axes[1::2] = axes[1::2, ::-1].copy()
        rotation = axes.transpose(1, 0, 2).reshape(len(mean), -1).T.astype(np.float32, order="C")
        return cls(mean, rotation, _centroids(index, (sample - mean) @ rotation))

    @classmethod
    def stored(cls, row: Mapping[str, Any]) -> Self:
        mean, rotation, centroids = (np.array(row[f.name], np.float32) for f in fields(cls))
        return cls(mean, rotation.reshape(len(mean), -1), centroids)

    def columns(self) -> dict[str, Vectors]:
        return {name: values.ravel() for name, values in vars(self).items()}

    def code_rows(self, keys: Keys, vectors: Vectors) -> pa.Table:
        codes = self._index(faiss.METRIC_L2).sa_encode((vectors - self.mean) @ self.rotation)
        kind = pa.binary(codes.shape[1])
        column = pa.FixedSizeBinaryArray.from_buffers(kind, len(keys), [None, pa.py_buffer(codes)])
        return pa.table([keys, column.cast(pa.binary())], schema=INDEX_CODES.schema)

    def shortlist(
        self, codes: Codes, queries: Vectors, count: int, *, text: bool
    ) -> NDArray[np.int64]:
        """Positions in `codes`, the likeliest first."""
        # Both metrics rank unit vectors alike. L2 is more exact for a query near the images,
        # and a text is far from all of them.
        index = self._index(faiss.METRIC_INNER_PRODUCT if text else faiss.METRIC_L2)
        index.add_sa_codes(codes)
        points = (queries if text else queries - self.mean) @ self.rotation
        _, positions = index.search(points, min(count, len(codes)))
        return np.asarray(positions)

    def _index(self, metric: int) -> faiss.IndexPQ:
        index = _empty_index(len(self.mean), metric)
        faiss.copy_array_to_vector(self.centroids, index.pq.centroids)
        index.is_trained = True
        return index


def _centroids(index: faiss.IndexPQ, points: Vectors) -> Vectors:
    """k-means for every byte at once, on FAISS's encoder. Its own training is ten times as slow."""
    pq = index.pq
    parts = points.reshape(len(points), pq.M, pq.dsub)
    starts = np.resize(np.random.default_rng(0).permutation(len(points)), pq.ksub)
    # The best centroids spread wider than the points do, and k-means gets there only slowly.
    centroids = _WIDENING * parts[starts].transpose(1, 0, 2).reshape(-1, pq.dsub)
    for _ in range(_TRAINING_ROUNDS):
        faiss.copy_array_to_vector(centroids.ravel(), pq.centroids)
        cells = (pq.compute_codes(points) + np.arange(pq.M) * pq.ksub).ravel()
        sizes = np.bincount(cells, minlength=len(centroids))
        for axis in range(pq.dsub):
            sums = np.bincount(cells, parts[:, :, axis].ravel(), len(centroids))
            centroids[sizes > 0, axis] = sums[sizes > 0] / sizes[sizes > 0]
    return centroids.ravel()


def _empty_index(dimensions: int, metric: int) -> faiss.IndexPQ:
    per_byte = 1 if dimensions % 2 else 2  # at 4, text queries need far longer shortlists
    return faiss.IndexPQ(dimensions, dimensions // per_byte, _BITS, metric)
