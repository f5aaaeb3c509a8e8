"""A picture's keypoints: where its blobs are, each with a 64-bit code of its surroundings.

Stores keep these, so a change here must come with a migration that drops the stored ones.
Decoding processes import this, so it needs only numpy and Pillow.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# The position is in 255ths of the picture's width and height.
KEYPOINT = np.dtype([("code", "<u8"), ("x", "u1"), ("y", "u1")])
Keypoints = NDArray[np.void]
Grey = NDArray[np.float32]

_SIDE = 96
# A crop to 70% of the area magnifies by 1.2, and its keypoints then match those of another level.
_SIGMAS = (1.5, 1.71, 1.95, 2.22, 2.53)
_PER_LEVEL = 32
MAX_KEYPOINTS = _PER_LEVEL * (len(_SIGMAS) - 1)
_BORDER = 5
_SAMPLES, _SAMPLE_STEP, _WINDOW = 11, 1.2, 6.0
_FAINT = 0.02  # in grey levels; a weaker blob is rounding


def find_keypoints(picture: Image.Image) -> Keypoints:
    grey = _thumbnail(picture)
    blurred = np.stack([blur(grey, sigma) for sigma in _SIGMAS])
    bands = blurred[:-1] - blurred[1:]
    strength = np.abs(bands)
    # Against the local contrast, so that burnt-in text does not outweigh faint tissue.
    contrast = blur(strength, 2.4) + _FAINT
    level, y, x = _blobs(strength, contrast)
    keypoints = np.empty(len(level), KEYPOINT)
    keypoints["code"] = _codes(bands / contrast, level, y, x)
    keypoints["x"] = np.rint((x + 0.5) / grey.shape[1] * 255)
    keypoints["y"] = np.rint((y + 0.5) / grey.shape[0] * 255)
    return keypoints


def blur(grey: Grey, sigma: float) -> Grey:
    """Gaussian, over the last two axes. At these sizes two matrix products are the fastest way."""
    height, width = grey.shape[-2:]
    return _gaussian(height, sigma) @ grey @ _gaussian(width, sigma).T


@lru_cache(512)
def _gaussian(size: int, sigma: float) -> Grey:
    positions = np.arange(size)
    weights = np.exp(-0.5 * ((positions[:, None] - positions) / sigma) ** 2)
    weights[weights < 1e-6] = 0  # denormal numbers are slow
    rows: Grey = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return rows


def _thumbnail(picture: Image.Image) -> Grey:
    """Halfway to a square, so that a copy cropped on one side and a squashed one both match."""
    stretch = min(max(picture.width / picture.height, 1 / 4), 4) ** 0.25
    size = round(_SIDE * stretch), round(_SIDE / stretch)
    grey = picture if picture.mode == "L" else picture.convert("L")  # which would copy it
    return np.asarray(grey.resize(size, Image.Resampling.BICUBIC, reducing_gap=2), np.float32)


def _blobs(strength: Grey, contrast: Grey) -> tuple[NDArray[np.intp], Grey, Grey]:
    """The level and position of each level's most sharply peaked maxima."""
    # As one long row, which numpy is far quicker with. Rows run into each other only at the border.
    _, height, width = strength.shape
    around = values = strength.ravel()
    for step in (width, 1):
        around = np.maximum(np.maximum(around[: -2 * step], around[2 * step :]), around[step:-step])
    first = width + 1
    at = np.flatnonzero((values[first:-first] == around) & (around > _FAINT)) + first
    level, y, x = np.unravel_index(at, strength.shape)
    is_inside = (np.minimum(y, x) >= _BORDER) & (np.minimum(height - y, width - x) > _BORDER)
    at, level, y, x = (found[is_inside] for found in (at, level, y, x))
    steps = np.arange(-1, 2)
    near = values.take(at + steps[:, None, None] * width + steps[:, None])  # 3 × 3 × peaks
    slope_y, slope_x = (near[2, 1] - near[0, 1]) / 2, (near[1, 2] - near[1, 0]) / 2
    bend_y, bend_x = (a + b - 2 * near[1, 1] for a, b in (near[::2, 1], near[1, ::2]))
    twist = (near[2, 2] + near[0, 0] - near[2, 0] - near[0, 2]) / 4
    sharpness = bend_y * bend_x - twist**2
    order = np.lexsort((-sharpness / contrast.take(at) ** 1.5, level))
    rank = np.arange(len(order)) - np.searchsorted(level, level)
    kept = order[(rank < _PER_LEVEL) & (sharpness[order] > 0)]

    def refined(position: NDArray[np.intp], shift: NDArray[Any]) -> Grey:
        """To the top of the parabola through the nine values."""
        return np.asarray(position[kept] + (shift[kept] / sharpness[kept]).clip(-1, 1), np.float32)

    return (
        level[kept],
        refined(y, twist * slope_x - bend_x * slope_y),
        refined(x, twist * slope_y - bend_y * slope_x),
    )


def _codes(bands: Grey, level: NDArray[np.intp], y: Grey, x: Grey) -> NDArray[np.uint64]:
    """The signs of the 64 lowest frequencies of the patch around each keypoint."""
    _, height, width = bands.shape
    grid = np.arange(_SAMPLES, dtype=np.float32) - _SAMPLES // 2
    offsets = np.array(_SIGMAS, np.float32)[level] * _SAMPLE_STEP * grid[:, None]
    # Keypoints are the last axis, as numpy is slow along a short one.
    down, row = np.modf((y + offsets).clip(0, height - 1.001)[:, None])
    across, column = np.modf((x + offsets).clip(0, width - 1.001))
    corner = (level * height + row.astype(np.intp)) * width + column.astype(np.intp)
    values = bands.ravel()
    upper, lower = (
        values[at:].take(corner) * (1 - across) + values[at + 1 :].take(corner) * across
        for at in (0, width)
    )
    patches = (upper + (lower - upper) * down).reshape(_SAMPLES**2, len(level)).T.copy()
    return np.packbits(patches @ _frequencies() > 0, axis=1).view("<u8").ravel()


@cache
def _frequencies() -> Grey:
    steps = np.arange(_SAMPLES)
    window = np.exp(-0.5 * ((steps - _SAMPLES // 2) / _WINDOW) ** 2)
    waves = np.cos(np.pi * steps[:, None] * (steps + 0.5) / _SAMPLES) * window
    lowest = np.argsort(np.add.outer(steps**2, steps**2).ravel(), kind="stable")[1:65]
    return np.kron(waves, waves)[lowest].T.astype(np.float32)
