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
_Values = NDArray[np.floating[Any]]


class Alignment(NamedTuple):
    """A point of the first picture is at `scale` × point + `shift` in the second.

    Each has an x and a y, and a picture's sides have the length 1.
    """

    scale: _Points
    shift: _Points
    matches: int  # how many separate keypoints agree with this


def align(first: Keypoints, second: Keypoints) -> Alignment | None:
    distances = np.bitwise_count(first["code"][:, None] ^ second["code"])
    nearest = distances.min(axis=1)
    ours = np.argsort(nearest, kind="stable")[: (nearest <= _MAX_DIFFERING_BITS).sum()]
    if len(ours) < _MIN_MATCHES:
        return None
    source, target = _points(first[ours]), _points(second[distances[ours].argmin(axis=1)])
    # Each two of the best matches propose an alignment. A blob counts once, at whatever level.
    distinct = _distinct(source)[:_MAX_HYPOTHESES]
    one, other = (distinct[side] for side in np.triu_indices(len(distinct), 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = (target[one] - target[other]) / (source[one] - source[other])
    plausible = ((scales > 1 / _MAX_SCALE) & (scales < _MAX_SCALE)).all(axis=1)
    if not plausible.any():
        return None
    scales, one = scales[plausible, None], one[plausible, None]
    errors = (source - source[one]) * scales + target[one] - target
    agreeing = np.abs(errors).max(axis=2) < _TOLERANCE
    agree = agreeing[agreeing.sum(axis=1).argmax()]
    for _ in range(2):
        if agree.sum() < _MIN_MATCHES:
            return None
        centred = source[agree] - source[agree].mean(axis=0)
        scale = (centred * target[agree]).sum(axis=0) / ((centred**2).sum(axis=0) + 1e-9)
        shift = (target[agree] - scale * source[agree]).mean(axis=0)
        agree = (np.abs(source * scale + shift - target) < _TOLERANCE).all(axis=1)
    matches = len(_distinct(source[agree]))
    return Alignment(scale, shift, matches) if matches >= _MIN_MATCHES and min(scale) > 0 else None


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
    return np.column_stack([keypoints["x"], keypoints["y"]]).astype(np.float64) / 255


def _distinct(points: _Points) -> NDArray[np.intp]:
    """The first of each few points that lie together."""
    close = np.abs(points[:, None] - points).max(axis=2, initial=0) < 2 * _TOLERANCE
    return np.flatnonzero(~np.tril(close, -1).any(axis=1))
