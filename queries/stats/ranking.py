"""The AUC and the average precision of some scores, on the test images and in each resample."""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from lexiscope.queries.stats.bootstrap import Weightings, Weights
from lexiscope.queries.stats.metrics import Flags, Floats

# With this many cases on each side, a figure is so nearly linear in the images' weights that the
# rest moves an interval less than another seed does.
LINEAR_CASES = 500
_WIDE = 256  # from this many columns, adding row by row is faster than cumsum


def ranking_figures(
    weightings: Weightings, scores: Floats, positive: Flags, *, with_precision: bool
) -> dict[str, Floats]:
    """Each is runs × weightings, from scores that are runs × images. Ties count half in the AUC."""
    columns = defaultdict(list)
    with np.errstate(invalid="ignore", divide="ignore"):
        rankings = [_Ranking(own, positive, with_precision) for own in scores]
        for name in rankings[0].observed:
            columns[name].append(np.array([one.observed[name] for one in rankings]))
        sides = (weightings.take(side) for side in (positive, ~positive))
        if weightings.resamples and min(side.effective_cases for side in sides) >= LINEAR_CASES:
            slopes = np.stack([one.slopes() for one in rankings], axis=1)
            for own, moves in zip(columns.values(), weightings.sums(slopes), strict=True):
                own.append(own[0] + moves[:, 1:])
        else:
            for weights in weightings.batches():
                found = [one.resampled(weights) for one in rankings]
                for name, own in columns.items():
                    own.append(np.array([figures[name] for figures in found]))
    return {name: np.hstack(own) for name, own in columns.items()}


class _Ranking:
    """One run's images, in groups whose order alone decides the figures.

    Each distinct score of a positive is a level, from the highest, and a last level lies below them
    all. A level has two groups: its positives, and the negatives that lie just above it. The
    negatives that tie with a level have further groups, which come last.
    """

    def __init__(self, scores: Floats, positive: Flags, with_precision: bool) -> None:
        order = np.argsort(-scores)
        ranked, is_negative = scores[order], ~positive[order]
        places = np.cumsum(np.diff(ranked, prepend=ranked[:1]) != 0)
        is_level = np.bincount(places, ~is_negative) > 0
        levels = (is_level.cumsum() - is_level)[places]
        is_tied = is_level[places] & is_negative
        self._tied_levels, further = np.unique(levels[is_tied], return_inverse=True)
        self._untied = 2 * (int(is_level.sum()) + 1)
        groups = 2 * levels + is_negative
        groups[is_tied] = self._untied + further
        self._groups = np.empty_like(groups)
        self._groups[order] = groups
        self._sizes = np.bincount(groups, minlength=self._untied).astype(np.float64)[:, None]
        self._with_precision = with_precision
        self.observed = self._figures(self._sizes)

    def resampled(self, weights: Weights) -> dict[str, Floats]:
        from scipy.sparse import csc_array  # slow to import

        ones, shape = np.ones(len(weights), weights.dtype), (len(self._sizes), len(weights))
        return self._figures(
            csc_array((ones, self._groups, np.arange(len(ones) + 1)), shape) @ weights
        )

    def slopes(self) -> Weights:
        """Figures × images: how far each moves with an image's weight. They sum to zero."""
        own, hits, passed, tied = (part[:, 0] for part in self._counts(self._sizes))
        pairs, ties, error = hits[-1] * passed[-1], self._tied_levels, 1 - self.observed["auc"]
        ahead = passed.copy()
        ahead[ties] -= tied / 2
        of_negatives = error / passed[-1] - _from_here_down(own) / pairs
        by_figure = [
            (error / hits[-1] - ahead / pairs, of_negatives, (of_negatives + own / 2 / pairs)[ties])
        ]
        if self._with_precision:
            shares = own / hits[-1] / (hits + passed) ** 2
            gain = (hits / (hits + passed) - self.observed["average_precision"]) / hits[-1]
            of_negatives = -_from_here_down(shares * hits)
            of_positives = gain + _from_here_down(shares * passed)
            by_figure.append((of_positives, of_negatives, of_negatives[ties]))
        slopes = [np.append(np.column_stack(untied), last) for *untied, last in by_figure]
        of_images: Weights = np.array(slopes, np.float32).take(self._groups, axis=1)
        return of_images

    def _figures(self, sizes: Weights) -> dict[str, Floats]:
        """`sizes` is groups × weightings."""
        own, hits, passed, tied = self._counts(sizes)
        in_class, in_rest = hits[-1].astype(np.float64), passed[-1].astype(np.float64)
        pairs = in_class * in_rest
        exact = sizes.dtype if pairs.max() < 2**24 else np.float64
        wrong = np.einsum("ij,ij->j", own, passed, dtype=exact).astype(np.float64)
        wrong -= np.einsum("ij,ij->j", own[self._tied_levels], tied, dtype=np.float64) / 2
        found = {"auc": (pairs - wrong) / pairs}
        if self._with_precision:
            passed += hits
            hits /= np.maximum(passed, 1, out=passed)
            precision = np.einsum("ij,ij->j", hits, own) / in_class
            found["average_precision"] = np.where(in_rest, precision, np.nan)
        return found

    def _counts(self, sizes: Weights) -> tuple[Weights, Weights, Weights, Weights]:
        """Each level's positives, the positives and negatives down to it, and those that tie."""
        levels, tied = sizes[: self._untied].reshape(-1, 2, sizes.shape[1]), sizes[self._untied :]
        totals = levels.copy()
        totals[self._tied_levels, 1] += tied
        if sizes.shape[1] < _WIDE:
            np.cumsum(totals, axis=0, out=totals)
        else:
            for before, after in pairwise(totals.reshape(len(totals), -1)):
                np.add(before, after, after)
        return levels[:, 0], totals[:, 0], totals[:, 1], tied


def _from_here_down(values: Weights) -> Weights:
    return values[::-1].cumsum()[::-1]
