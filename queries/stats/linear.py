"""Linear algebra on image vectors: discriminants, whitening, and matching pursuit."""

from collections.abc import Callable

import numpy as np

from lexiscope.queries.stats.metrics import Floats, Floats32, Indices

# Relative sizes below this are rounding in the stored fp32 vectors, not signal.
_NOISE = 1e-5


def solve_scatter(centred: Floats, ridge: float, targets: Floats) -> Floats:
    """(S + ridge · I)⁻¹ targets, with S the scatter of the rows."""
    count, dimensions = centred.shape
    if count >= dimensions:
        return solve_with_ridge(centred.T @ centred, ridge, targets)
    # Woodbury's identity gives the same from a system with an equation for each row.
    inner = solve_with_ridge(centred @ centred.T, ridge, centred @ targets)
    solution: Floats = (targets - (inner.T @ centred).T) / ridge
    return solution


def solve_with_ridge(matrix: Floats, ridge: float, targets: Floats) -> Floats:
    """The matrix is changed, as it may be large."""
    matrix[np.diag_indices_from(matrix)] += ridge
    return np.asarray(np.linalg.solve(matrix, targets), np.float64)


def discriminant_rules(weights: Floats, means: Floats) -> tuple[Floats, Floats]:
    """Weights and cut-offs with equal priors, from Σ⁻¹ (μ − μ̄) and μ for each class.

    Two classes give one rule, for the first.
    """
    cutoffs = np.einsum("ij,ij->i", weights, means + means.mean(axis=0)) / 2
    if len(weights) == 2:
        return weights[:1] - weights[1:], cutoffs[:1] - cutoffs[1:]
    return weights, cutoffs


def whitener(vectors: Floats | Floats32, ridge: float) -> Callable[[Floats | Floats32], Floats32]:
    """A function that centres, whitens and normalises. `ridge` is a share of the total variance."""
    variances, axes = np.linalg.eigh(np.cov(vectors, rowvar=False, bias=True))
    mean, total = vectors.mean(axis=0, dtype=np.float64), variances.sum() or 1
    basis = axes / np.sqrt(variances + ridge * total)

    def whiten(rows: Floats | Floats32) -> Floats32:
        points = (rows - mean) @ basis
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        normalised: Floats32 = (points / np.where(lengths, lengths, 1)).astype(np.float32)
        return normalised

    return whiten


class MatchingPursuit:
    """Orthogonal matching pursuit: it approximates linear scores with a few phrases.

    It works in a space where a score's length is its standard deviation over the images.
    `ridge` is added to the variance in every direction.
    """

    def __init__(self, image_vectors: Floats, text_vectors: Floats, ridge: float = 0) -> None:
        variances, axes = np.linalg.eigh(np.cov(image_vectors, rowvar=False))
        variances += ridge
        varying = variances > variances[-1] * _NOISE**2
        self._axes, self._spreads = axes[:, varying], np.sqrt(variances[varying])
        atoms = text_vectors @ (self._axes * self._spreads)
        deviations = np.linalg.norm(atoms, axis=1)
        # A phrase whose similarity never varies becomes zero, and is never picked.
        self._deviations = np.where(deviations > deviations.max() * _NOISE, deviations, np.inf)
        self._atoms = atoms / self._deviations[:, None]

    def fit(self, direction: Floats, max_phrases: int) -> tuple[Indices, Floats]:
        """The chosen phrases, and their weights in a score that is near that of the direction."""
        target = direction @ self._axes * self._spreads
        chosen = self._pick(target[:, None], max_phrases, by_gain=False)
        weights = np.linalg.lstsq(self._atoms[chosen].T, target)[0]
        return chosen, weights / self._deviations[chosen]

    def predictors(self, covariances: Floats, max_phrases: int) -> Indices:
        """The phrases that best predict some values, from their covariances with the vectors."""
        return self._pick((covariances @ self._axes / self._spreads).T, max_phrases, by_gain=True)

    def _pick(self, targets: Floats, max_phrases: int, *, by_gain: bool) -> Indices:
        """It stops early once no phrase adds anything.

        `by_gain` takes the phrase that lowers the error most, not the one most like the residual.
        """
        overlaps = self._atoms @ targets  # with the residuals
        unspanned = np.ones(len(self._atoms))  # each phrase's variance outside those chosen
        spanned = np.empty((0, len(targets)))
        chosen: list[int] = []
        for _ in range(max_phrases):
            merits = np.linalg.norm(overlaps, axis=1)
            if by_gain:
                merits /= np.sqrt(np.where(unspanned > _NOISE, unspanned, np.inf))
            best = int(merits.argmax())
            if merits[best] <= np.linalg.norm(targets) * _NOISE:
                break
            chosen.append(best)
            axis = self._atoms[best] - spanned @ self._atoms[best] @ spanned
            axis /= np.linalg.norm(axis)
            spanned, along = np.vstack([spanned, axis]), self._atoms @ axis
            overlaps -= np.outer(along, axis @ targets)
            unspanned -= along**2
        return np.array(chosen, np.intp)
