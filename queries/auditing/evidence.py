"""Tests in which a case weighs as one image, so that its many images cannot pass for evidence."""

from typing import NamedTuple

import numpy as np

from lexiscope.queries.stats.metrics import Flags, Floats, Indices


class Link(NamedTuple):
    """Between a class, and the values that are commoner in it than in the rest."""

    p_value: float
    values: Indices
    share_in_label: float
    share_in_rest: float


def case_weights(cases: Indices) -> Floats:
    weights: Floats = 1 / np.bincount(cases)[cases]
    return weights


def link(codes: Indices, is_member: Flags, weights: Floats) -> Link | None:
    """A chi-square test of independence. There is none if either side does not vary."""
    from scipy.stats import chi2_contingency

    totals = np.bincount(codes, weights)
    present = np.flatnonzero(totals)
    if len(present) < 2 or is_member.all() or not is_member.any():
        return None
    table = np.stack([np.bincount(codes, weights * side) for side in (is_member, ~is_member)])
    table = table[:, present]
    # With small counts, Pearson's test is too bold on some tables and the G test on others.
    tests = (chi2_contingency(table, lambda_=name) for name in ("pearson", "log-likelihood"))
    shares = table / table.sum(axis=1, keepdims=True)
    commoner = shares[0] > shares[1]
    return Link(max(test.pvalue for test in tests), present[commoner], *shares @ commoner)


def stratified_auc(
    scores: Floats, positive: Flags, strata: Indices, weights: Floats
) -> tuple[float, float]:
    """The AUC of out-of-fold scores among images of one stratum, and van Elteren's one-sided p."""
    from scipy.stats import norm

    excess = size = 0.0
    for stratum in np.intersect1d(strata[positive], strata[~positive]):
        own = strata == stratum
        total, share = weights[own].sum(), np.average(positive[own], weights=weights[own])
        ties = np.unique(scores[own], return_inverse=True)[1]
        tied = np.bincount(ties, weights[own]) / total
        ranks = (tied.cumsum() - tied / 2)[ties] - 0.5
        excess += weights[own] @ (ranks * positive[own])
        size += total * share * (1 - share)
    # Ranks have a variance of 1/12. Each of two images helps to score the other, which doubles it.
    return 0.5 + excess / size, float(norm.sf(excess / np.sqrt(size / 6)))
