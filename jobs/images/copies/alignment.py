"""Laying one picture over another by their keypoints, and comparing their pixels there."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lexiscope.jobs.images.copies.keypoints import Grey, Keypoints, blur

_MAX_DIFFERING_BITS = 16
_MIN_MATCHES, _MAX_HYPOTHESES = 12, 14
_TOLERANCE = 0.016  # as a share of a side
_MAX_SCALE = 1.7
_COMPARED_SIDE = 192
_MAX_BLOCKS, _MIN_BLOCK_SIDE = 8, 12  # along a side
_FLAT, _NOISE = 0.5, 1.0  # in grey levels
_MIN_PLAIN, _MIN_LENIENT = 0.65, 0.82

_Points = NDArray[np.float64]
_Mask = NDArray[np.bool_]
_Values = NDArray[np.floating[Any]]


class Alignment(NamedTuple):
    """A point of the first picture is at `scale` × point + `shift` in the second.

    Each has an x and a y, and a picture's sides have the length 1.
    """

    scale: _Points
    shift: _Points
    matches: int  # how many separate keypoints agree with this


def align(first: Keypoints, second: Keypoints, counts: NDArray[np.int64]) -> list[Alignment | None]:
    """For many pairs at once, a row each, so that threads can share the work.

    A short row repeats its last keypoint. `counts` has the true lengths of the rows of `first`.
    """
    source, target, is_match = _matches(first, second, counts)
    agree = _best_proposal(source, target, is_match)
    is_aligned = np.ones(len(first), bool)
    for _ in range(2):
        is_aligned &= agree.sum(axis=1) >= _MIN_MATCHES
        weights = agree / agree.sum(axis=1, keepdims=True).clip(1)
        centred = (source - (source * weights).sum(axis=2, keepdims=True)) * agree
        scale = (centred * target).sum(axis=2) / ((centred**2).sum(axis=2) + 1e-9)
        moved = source * scale[..., None]
        shift = ((target - moved) * weights).sum(axis=2)
        agree = is_match & (np.abs(moved + shift[..., None] - target) < _TOLERANCE).all(axis=0)
    matches = _distinct(source, agree).sum(axis=1)
    is_aligned &= (matches >= _MIN_MATCHES) & (scale > 0).all(axis=0)
    return [
        Alignment(scale[:, pair], shift[:, pair], int(matches[pair])) if is_found else None
        for pair, is_found in enumerate(is_aligned)
    ]


def _matches(
    first: Keypoints, second: Keypoints, counts: NDArray[np.int64]
) -> tuple[_Points, _Points, _Mask]:
    """The keypoints of `first` and their nearest in `second`, best first, and which are near."""
    distances = np.bitwise_count(first["code"][:, :, None] ^ second["code"][:, None])
    nearest = np.where(np.arange(first.shape[1]) < counts[:, None], distances.min(axis=2), 255)
    longest = (nearest <= _MAX_DIFFERING_BITS).sum(axis=1).max()
    pairs = np.arange(len(first))[:, None]
    ours = np.argsort(nearest, axis=1, kind="stable")[:, : max(longest, _MAX_HYPOTHESES)]
    theirs = distances[pairs, ours].argmin(axis=2)
    is_match = nearest[pairs, ours] <= _MAX_DIFFERING_BITS
    return _points(first[pairs, ours]), _points(second[pairs, theirs]), is_match


def _best_proposal(source: _Points, target: _Points, is_match: _Mask) -> _Mask:
    """Each two of the best matches propose an alignment. Gives the matches that fit the best."""
    pairs = np.arange(len(is_match))[:, None]
    is_distinct = _distinct(source, is_match)
    best = np.argsort(~is_distinct, axis=1, kind="stable")[:, :_MAX_HYPOTHESES]
    one, other = (best[:, side] for side in np.triu_indices(best.shape[1], 1))
    start, end = source[:, pairs, one], target[:, pairs, one]
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = (end - target[:, pairs, other]) / (start - source[:, pairs, other])
    is_plausible = ((scales > 1 / _MAX_SCALE) & (scales < _MAX_SCALE)).all(axis=0)
    pair, proposal = np.nonzero(is_plausible & is_distinct[pairs, other])
    start, end, scales = (values[:, pair, proposal, None] for values in (start, end, scales))
    errors = (source[:, pair] - start) * scales + end - target[:, pair]
    agreeing = np.zeros((*one.shape, is_match.shape[1]), bool)
    agreeing[pair, proposal] = is_match[pair] & (np.abs(errors) < _TOLERANCE).all(axis=0)
    chosen: _Mask = agreeing[pairs[:, 0], agreeing.sum(axis=2).argmax(axis=1)]
    return chosen


def copy_correlation(first: Image.Image, second: Image.Image, alignment: Alignment) -> float | None:
    """The correlation of two grey pictures' fine detail; None unless one is a copy.

    Two thirds of the blocks of their overlap reach it. So marks may cover a part of a copy, and
    the same scanner's frame around two different scans is not enough.
    """
    details = [blur(grey, 0.8) - blur(grey, 2.4) for grey in _overlap(first, second, alignment)]
    contrasts = [blur(np.abs(detail), 3) + _FLAT for detail in details]
    a, b = (detail / contrast for detail, contrast in zip(details, contrasts, strict=True))
    products = (a * a, b * b, a * b, _NOISE**2 / (contrasts[0] * contrasts[1]))
    aa, bb, ab, noise = map(_block_means, products)

    def lower_third(correlations: _Values) -> float:
        weights = np.minimum(aa, bb) + 1e-9
        return float(np.quantile(correlations, 1 / 3, weights=weights, method="inverted_cdf"))

    plain = lower_third(ab / np.sqrt(aa * bb + 1e-9))
    # Recompression spoils faint detail, whereas a neighbouring slice differs in strong detail too.
    lenient = lower_third((ab + noise) / np.sqrt((aa + noise) * (bb + noise)))
    return min(plain, 1.0) if plain >= _MIN_PLAIN and lenient >= _MIN_LENIENT else None


def _overlap(first: Image.Image, second: Image.Image, alignment: Alignment) -> list[Grey]:
    """The part that both show, at the coarser one's size or less."""
    scale, shift, _ = alignment
    ours = np.clip([-shift / scale, (1 - shift) / scale], 0, 1)
    boxes = ours * first.size, (ours * scale + shift).clip(0, 1) * second.size
    size = np.min([box[1] - box[0] for box in boxes], axis=0).clip(1)
    size = np.maximum(size * min(1, _COMPARED_SIDE / np.sqrt(size.prod())), 1).round().astype(int)
    return [
        np.asarray(picture.resize(tuple(size), Image.Resampling.BICUBIC, tuple(box.ravel())), "f4")
        for picture, box in zip((first, second), boxes, strict=True)
    ]


def _block_means(values: _Values) -> _Values:
    for axis, side in enumerate(values.shape):
        blocks = min(max(side // _MIN_BLOCK_SIDE, 1), _MAX_BLOCKS)
        edges = np.arange(blocks) * side // blocks
        sizes = np.expand_dims(np.diff(edges, append=side), 1 - axis)
        values = np.add.reduceat(values, edges, axis) / sizes
    return values.ravel()


def _points(keypoints: Keypoints) -> _Points:
    """x and y come first, as numpy is slow along a last axis of length 2."""
    return np.array([keypoints["x"], keypoints["y"]], np.float64) / 255


def _distinct(points: _Points, among: _Mask) -> _Mask:
    """The first of each few points that lie together: a blob counts once, at whatever level."""
    steps = np.rint(points * 255).astype(np.int16)
    is_close = (np.abs(steps[..., None] - steps[:, :, None]) <= int(2 * _TOLERANCE * 255)).all(
        axis=0
    )
    distinct: _Mask = among & ~np.tril(is_close & among[:, None], -1).any(axis=2)
    return distinct
