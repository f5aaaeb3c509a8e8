"""Choosing a few phrases whose similarities stand in for the image vectors."""

from functools import cache

import numpy as np

from lexiscope.queries.stats.metrics import Floats, Indices

# Relative sizes below this are rounding in the stored fp32 vectors, not signal.
_NOISE = 1e-5
_EXCHANGE_ROUNDS = 2


class MatchingPursuit:
    """Orthogonal matching pursuit: it approximates linear scores with a few phrases.

    It works in a space where a score's length is its standard deviation over the images.
    `covariance` is that of their vectors, and `ridge` is added to the variance in every direction.
    """

    def __init__(self, covariance: Floats, text_vectors: Floats, ridge: float = 0) -> None:
        variances, axes = np.linalg.eigh(covariance)
        variances += ridge
        varying = variances > variances[-1] * _NOISE**2
        self._variances = variances[varying]
        self._basis = axes[:, varying] * np.sqrt(self._variances)
        atoms = text_vectors @ self._basis
        deviations = np.linalg.norm(atoms, axis=1)
        # A phrase whose similarity never varies becomes zero, and is never picked.
        self._deviations = np.where(deviations > deviations.max() * _NOISE, deviations, np.inf)
        self._atoms = atoms / self._deviations[:, None]

    def fit(self, direction: Floats, max_phrases: int) -> tuple[Indices, Floats]:
        """The chosen phrases and their weights. It stops early once no phrase adds anything."""
        residual = target = direction @ self._basis
        chosen: list[int] = []
        weights = np.empty(0)
        for _ in range(max_phrases):
            overlaps = np.abs(self._atoms @ residual)
            best = int(overlaps.argmax())
            if overlaps[best] <= np.linalg.norm(target) * _NOISE:
                break
            chosen.append(best)
            weights = np.linalg.lstsq(self._atoms[chosen].T, target)[0]
            residual = target - weights @ self._atoms[chosen]
        return np.array(chosen, np.intp), weights / self._deviations[chosen]

    def predictors(self, covariances: Floats, max_phrases: int) -> Indices:
        """The phrases that best predict some values, from their covariances with the vectors."""
        regression = _Regression(self._atoms, (covariances @ self._basis / self._variances).T)
        regression.fill(max_phrases)
        # An early choice may be poor beside the later ones, so each gives up its place in turn.
        for _ in range(_EXCHANGE_ROUNDS * len(regression.chosen)):
            size = len(regression.chosen)
            regression.drop_oldest()
            regression.fill(size)
        return np.array(regression.chosen, np.intp)


class _Regression:
    """Least squares on some of the atoms, which have length 1. It knows what each other adds."""

    def __init__(self, atoms: Floats, targets: Floats) -> None:
        self.chosen: list[int] = []
        self._cosines = cache(lambda atom: atoms @ atoms[atom])
        self._products = atoms @ targets
        self._overlaps = self._products.copy()  # with the residuals
        self._unspanned = np.ones(len(atoms))  # squared lengths, outside the span of those chosen
        self._least_gain = np.vdot(targets, targets) * _NOISE**2

    def fill(self, size: int) -> None:
        """Add the atoms that lower the squared error most. Stop early once none lowers it."""
        while len(self.chosen) < size:
            gains = np.einsum("ij,ij->i", self._overlaps, self._overlaps)
            gains /= np.where(self._unspanned > _NOISE, self._unspanned, np.inf)
            best = int(gains.argmax())
            if gains[best] <= self._least_gain:
                return
            self._update(best, sign=1)
            self.chosen.append(best)

    def drop_oldest(self) -> None:
        self._update(self.chosen.pop(0), sign=-1)

    def _update(self, atom: int, sign: int) -> None:
        """Take the part of the atom that those chosen lack out of the residuals, or put it back."""
        chosen = np.array(self.chosen, np.intp)
        cosines = np.array([*map(self._cosines, self.chosen), self._cosines(atom)])
        weights = np.linalg.solve(cosines[:-1, chosen], cosines[-1, chosen])
        along = cosines[-1] - weights @ cosines[:-1]
        of_targets = self._products[atom] - weights @ self._products[chosen]
        signed = along * (sign / along[atom])
        self._overlaps -= signed[:, None] * of_targets
        self._unspanned -= signed * along
