"""AUC and Spearman's correlation of many scores at once, where a case may have several images.

Errors come from each case's influence on the figure. A bootstrap would be too slow for thousands
of phrases, and its smallest p value too large to survive their correction.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit, ndtr, stdtr, stdtrit

from lexiscope.queries.stats.bootstrap import MIN_CASES
from lexiscope.queries.stats.metrics import Flags, Floats, Indices

_TAIL = 0.025
_ROUNDING = 1e-7


class Estimate(NamedTuple):
    """For each row of scores, a figure and its 95% interval. NaN stands for none."""

    value: Floats
    low: Floats
    high: Floats

    @classmethod
    def alone(cls, value: Floats) -> "Estimate":
        return cls(value, *np.full((2, len(value)), np.nan))


class Sample:
    """Images in independent cases. With `by_case`, the images of a case share one weight."""

    def __init__(self, cases: Indices, *, by_case: bool = True) -> None:
        _, self.cases, self.sizes = np.unique(cases, return_inverse=True, return_counts=True)
        self.weights: Floats = 1 / self.sizes[self.cases] if by_case else np.ones(len(cases))
        images = np.arange(len(cases))
        self._members = csr_array(
            (self.weights, (images, self.cases)), (len(cases), len(self.sizes))
        )

    def __len__(self) -> int:
        return len(self.sizes)

    def sums(self, values: Floats | Flags) -> Floats:
        """The weighted sum in each case, along the last axis."""
        sums: Floats = values @ self._members
        return sums

    def sides(self, positive: Flags) -> "Sides":
        shares = np.array([self.sums(side) for side in (positive, ~positive)])
        # Cases of unequal weight count as fewer (Kish).
        counts = (shares.sum(axis=1) ** 2 / (shares**2).sum(axis=1)).clip(2)
        return Sides(positive, shares.sum(axis=1), counts, int((shares > 0).sum(axis=1).min()))


class Sides(NamedTuple):
    """A sample's positive and negative images, of which it has both."""

    positive: Flags
    weights: Floats  # of the two sides
    effective_cases: Floats
    fewer_cases: int  # those that have an image of the rarer side


class Ranks:
    """The order of the images in each row of `scores`."""

    def __init__(self, scores: Floats, sample: Sample) -> None:
        self.sample, self._order = sample, np.argsort(scores, axis=1)
        ranked = np.take_along_axis(scores, self._order, axis=1)
        self.varies: Flags = ranked[:, 0] < ranked[:, -1]
        # Where each image's run of ties begins and ends, among the flattened running totals.
        rows, images = scores.shape
        is_edge = np.ones((rows, images + 1), np.bool_)
        is_edge[:, 1:-1] = ranked[:, 1:] != ranked[:, :-1]
        edges, run = np.flatnonzero(is_edge), np.empty(scores.shape, np.intp)
        np.put_along_axis(run, self._order, is_edge.cumsum().reshape(rows, -1)[:, :-1], axis=1)
        self._first, self._after = edges[run - 1], edges[run]

    def below(self, values: Floats | Flags) -> Floats:
        """For each image, the weighted sum of the values of those below it. Ties count half."""
        halves = np.atleast_2d(values * self.sample.weights / 2)
        # Either the scores or the values may be one row that stands for all.
        if len(halves) == 1:
            ordered = halves[0].take(self._order)
        else:
            ordered = np.take_along_axis(halves, self._order, axis=1)
        totals = np.zeros((len(ordered), ordered.shape[1] + 1))
        np.cumsum(ordered, axis=1, out=totals[:, 1:])
        if len(self._order) == 1:
            return totals[:, self._first[0]] + totals[:, self._after[0]]
        below: Floats = totals.take(self._first) + totals.take(self._after)
        return below

    @cached_property
    def centred(self) -> Floats:
        """The weighted mid-ranks, less their mean."""
        weights = self.sample.weights
        centred = self.below(np.ones(len(weights))) - weights.sum() / 2
        return np.where(self.varies[:, None], centred, 0)

    @cached_property
    def _case_squares(self) -> Floats:
        return self.sample.sums(self.centred) ** 2

    def auc(self, sides: Sides) -> Floats:
        # Not a matrix product: BLAS may round equal rows differently, which would break ties.
        lead = np.einsum("ij,j->i", self.centred, self.sample.weights * sides.positive)
        aucs: Floats = (0.5 + lead / sides.weights.prod()).round(
            12
        )  # so that a perfect one is exactly 1
        return aucs

    def auc_estimate(self, sides: Sides) -> Estimate:
        """DeLong's variance, in Obuchowski's form for clustered data."""
        sample, aucs, (positive, (ones, zeros), counts, cases) = self.sample, self.auc(sides), sides
        if cases < MIN_CASES:
            return Estimate.alone(aucs)
        of_ones, of_zeros = np.sqrt(counts / (counts - 1)) / (ones, zeros)
        # A positive's share of the negatives below it, or a negative's of the positives above it.
        below = self.below(positive)
        won = np.where(
            positive, (self.centred + (ones + zeros) / 2 - below) / zeros, 1 - below / ones
        )
        influence = sample.sums((won - aucs[:, None]) * np.where(positive, of_ones, of_zeros))
        freedom = (1 / counts).sum() ** 2 / (1 / (counts**2 * (counts - 1))).sum()  # Welch's
        return share_estimate(aucs, np.linalg.norm(influence, axis=1), freedom, cases)

    def auc_p_value(self, sides: Sides) -> Floats:
        """With one image in each case, it is that of the Mann-Whitney test."""
        if sides.fewer_cases < MIN_CASES:
            return np.full(len(self.varies), np.nan)
        centred = sides.positive - sides.weights[0] / sides.weights.sum()
        p_values: Floats = 2 * ndtr(-self._z(centred, continuity=0.5))
        return p_values

    def spearman(self, other: "Ranks") -> Floats:
        """With the one row of `other`. It is NaN where either is constant."""
        weights, ours, (theirs,) = self.sample.weights, self.centred, other.centred
        spreads = np.einsum("ij,ij,j->i", ours, ours, weights) * (theirs**2 @ weights)
        products = np.einsum("ij,j->i", ours, theirs * weights)
        correlations: Floats = products / np.sqrt(np.where(spreads > 0, spreads, np.nan))
        return correlations.clip(-1, 1)

    def spearman_estimate(self, other: "Ranks") -> Estimate:
        """The interval is symmetric in Fisher's z."""
        sample, correlations = self.sample, self.spearman(other)
        if len(sample) < MIN_CASES or not other.varies[0]:
            return Estimate.alone(correlations)
        weights = sample.weights
        ours, theirs = (ranks.centred / ranks._spread for ranks in (self, other))
        # An image adds its own product, and moves the ranks of all the images above it.
        influence = ours * theirs
        for ranks, own, rest in ((self, ours, theirs), (other, theirs, ours)):
            scaled = correlations[:, None] * own
            influence -= scaled * own / 2 + ranks.below(rest - scaled) / ranks._spread
        influence -= np.average(influence, axis=1, weights=weights)[:, None]
        errors = np.linalg.norm(sample.sums(influence), axis=1) / weights.sum()
        freedom = len(sample) - 3
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect one has no interval
            reach = stdtrit(freedom, 1 - _TAIL) * np.sqrt(len(sample) / freedom) * errors
            centre, reach = np.arctanh(correlations), reach / (1 - correlations**2)
            reach[np.abs(correlations).round(12) == 1] = np.nan
            return Estimate(correlations, np.tanh(centre - reach), np.tanh(centre + reach))

    def spearman_p_value(self, other: "Ranks") -> Floats:
        """With one image in each case, it is that of the usual t test."""
        cases = len(self.sample)
        if cases < MIN_CASES:
            return np.full(len(self.varies), np.nan)
        squared = (self._z(other.centred[0]) ** 2 / (cases - 1)).clip(max=1)
        with np.errstate(divide="ignore"):
            t = np.sqrt(squared * (cases - 2) / (1 - squared))
        return np.where(self.varies & other.varies, 2 * stdtr(cases - 2, -t), np.nan)

    @cached_property
    def _spread(self) -> Floats:
        variances = np.average(self.centred**2, axis=1, weights=self.sample.weights)
        return np.sqrt(np.where(self.varies, variances, np.nan))[:, None]

    def _z(self, centred: Floats, continuity: float = 0) -> Floats:
        """The size of the ranks' covariance with these values, in its errors if it is only chance.

        Cases that have one value each could have swapped their scores with those of equal size.
        A case with several values is its own evidence of how far it varies.
        """
        sample = self.sample
        means = sample.sums(centred)
        is_mixed = sample.sums(np.abs(centred - means[sample.cases]) > _ROUNDING) > 0
        means[is_mixed], in_mixed = 0, is_mixed[sample.cases]
        of_size = np.bincount(sample.sizes, means**2)[sample.sizes]
        variances = self._case_squares @ (of_size / np.bincount(sample.sizes)[sample.sizes])
        if in_mixed.any():
            variances += (sample.sums(self.centred * (centred * in_mixed)) ** 2).sum(axis=1)
        errors = np.sqrt(variances * len(sample) / (len(sample) - 1))
        lead = (np.abs(self.centred @ (centred * sample.weights)) - continuity).clip(0)
        z: Floats = lead / np.where(errors > 0, errors, np.inf)
        return z


def share_estimate(shares: Floats, errors: Floats, freedom: float, cases: int) -> Estimate:
    """The interval is symmetric in the logit.

    A share of 0 or 1 shows no error. It gets the exact interval of `cases` trials that all agree.
    """
    is_end, bound = (shares == 0) | (shares == 1), _TAIL ** (1 / cases)
    inner = np.where(is_end, 0.5, shares)
    reach = stdtrit(freedom, 1 - _TAIL) * errors / (inner * (1 - inner))
    low, high = expit(logit(inner) - reach), expit(logit(inner) + reach)
    return Estimate(
        shares,
        np.where(is_end, shares * bound, low),
        np.where(is_end, 1 - (1 - shares) * bound, high),
    )
