"""Linear algebra on image vectors: discriminants and whitening."""

from collections.abc import Callable, Iterator

import numpy as np

from lexiscope.queries.stats.metrics import Floats, Floats32

_WHITENED_AT_ONCE = 2048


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
    mean, scatter = vectors.mean(axis=0, dtype=np.float64), np.zeros((vectors.shape[1],) * 2)

    def centred(rows: Floats | Floats32) -> Iterator[Floats]:
        return (block - mean for block in np.array_split(rows, 1 + len(rows) // _WHITENED_AT_ONCE))

    for block in centred(vectors):
        scatter += block.T @ block
    variances, axes = np.linalg.eigh(scatter / len(vectors))
    basis = axes / np.sqrt(variances + ridge * (variances.sum() or 1))
    return lambda rows: np.concatenate([unit_rows(block @ basis) for block in centred(rows)])


def unit_rows(points: Floats | Floats32) -> Floats32:
    """A row of zeros stays as it is."""
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    normalised: Floats32 = (points / np.where(lengths, lengths, 1)).astype(np.float32)
    return normalised
