"""Descriptor selection (Byra, Rachmadi and Skibbe, 2023). docs/methods.md has the definitions.

`similarities` is images × descriptors; `for_positive` says which descriptors are the positive
class's, and `positive` which images are.
"""

from dataclasses import dataclass

import numpy as np

from lexiscope.queries.metrics import Flags, Floats


@dataclass(frozen=True)
class Selection:
    relevance: Floats | None  # r for each descriptor; None at zero shots
    kept: Flags
    weights: Floats  # summing to 1 over the positive class, and to −1 over the negative

    def score(self, similarities: Floats) -> Floats:
        # Not a matrix product: BLAS may round equal rows differently, which would break ties.
        scores: Floats = (similarities * self.weights).sum(axis=1)
        return scores


def zero_shot(for_positive: Flags) -> Selection:
    evenly = np.ones(len(for_positive))
    return Selection(None, evenly > 0, _signed_shares(evenly, for_positive))


def fit(similarities: Floats, positive: Flags, for_positive: Flags) -> Selection:
    gap = similarities[positive].mean(axis=0) - similarities[~positive].mean(axis=0)
    relevance = np.where(for_positive, gap, -gap) / 2
    kept = relevance > 0
    return Selection(relevance, kept, _signed_shares(np.where(kept, relevance, 0), for_positive))


def _signed_shares(strengths: Floats, for_positive: Flags) -> Floats:
    weights = np.zeros(len(strengths))
    for members, sign in ((for_positive, 1), (~for_positive, -1)):
        total = strengths[members].sum()
        # A class that keeps nothing falls back to the plain mean of all its descriptors.
        weights[members] = sign * (strengths[members] / total if total else 1 / members.sum())
    return weights + 0.0  # turns −0 into 0
