"""Saying a linear score of image vectors in a few phrases."""

import numpy as np

from lexiscope.queries.stats.metrics import Floats, Indices

# Relative sizes below this are rounding in the stored fp32 vectors, not signal.
_NOISE = 1e-5


class Phrasebook:
    """Candidate phrases, in a space where a score's length is its deviation over the images."""

    def __init__(self, image_vectors: Floats, text_vectors: Floats) -> None:
        variances, axes = np.linalg.eigh(np.cov(image_vectors, rowvar=False))
        varying = variances > variances[-1] * _NOISE**2
        self._basis = axes[:, varying] * np.sqrt(variances[varying])
        atoms = text_vectors @ self._basis
        deviations = np.linalg.norm(atoms, axis=1)
        # A phrase whose similarity never varies becomes zero, and is never picked.
        self._deviations = np.where(deviations > deviations.max() * _NOISE, deviations, np.inf)
        self._atoms = atoms / self._deviations[:, None]

    def pursue(self, direction: Floats, most: int) -> tuple[Indices, Floats]:
        """Orthogonal matching pursuit. It stops early once no phrase adds anything."""
        residual = target = direction @ self._basis
        chosen: list[int] = []
        weights = np.empty(0)
        for _ in range(most):
            overlaps = np.abs(self._atoms @ residual)
            best = int(overlaps.argmax())
            if overlaps[best] <= np.linalg.norm(target) * _NOISE:
                break
            chosen.append(best)
            weights = np.linalg.lstsq(self._atoms[chosen].T, target)[0]
            residual = target - weights @ self._atoms[chosen]
        return np.array(chosen, np.intp), weights / self._deviations[chosen]
