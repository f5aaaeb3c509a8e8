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
    small = picture.convert("L").resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
    return np.asarray(small, np.float32)


def _blobs(strength: Grey, contrast: Grey) -> tuple[NDArray[np.intp], Grey, Grey]:
    """The level and position of each level's most sharply peaked maxima."""
    around = np.maximum(np.maximum(strength[:, :-2], strength[:, 2:]), strength[:, 1:-1])
    around = np.maximum(np.maximum(around[..., :-2], around[..., 2:]), around[..., 1:-1])
    is_peak = (strength[:, 1:-1, 1:-1] == around) & (around > _FAINT)
    border = 5
    level, y, x = np.nonzero(is_peak[:, border - 1 : 1 - border, border - 1 : 1 - border])
    y, x = y + border, x + border
    steps = np.arange(-1, 2)
    near = strength[level, y + steps[:, None, None], x + steps[:, None]]  # 3 × 3 × peaks
    slope_y, slope_x = (near[2, 1] - near[0, 1]) / 2, (near[1, 2] - near[1, 0]) / 2
    bend_y, bend_x = (a + b - 2 * near[1, 1] for a, b in (near[::2, 1], near[1, ::2]))
    twist = (near[2, 2] + near[0, 0] - near[2, 0] - near[0, 2]) / 4
    sharpness = bend_y * bend_x - twist**2
    order = np.lexsort((-sharpness / contrast[level, y, x] ** 1.5, level))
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
    offsets = np.array(_SIGMAS, np.float32)[level, None] * _SAMPLE_STEP * grid
    down, row = np.modf((y[:, None] + offsets).clip(0, height - 1.001)[:, :, None])
    across, column = np.modf((x[:, None] + offsets).clip(0, width - 1.001)[:, None, :])
    corner = (level[:, None, None] * height + row.astype(np.intp)) * width + column.astype(np.intp)
    values = bands.ravel()
    upper, lower = (
        values[at] * (1 - across) + values[at + 1] * across for at in (corner, corner + width)
    )
    patches = (upper + (lower - upper) * down).reshape(len(level), _SAMPLES**2)
    return np.packbits(patches @ _frequencies() > 0, axis=1).view("<u8").ravel()


@cache
def _frequencies() -> Grey:
    steps = np.arange(_SAMPLES)
    window = np.exp(-0.5 * ((steps - _SAMPLES // 2) / _WINDOW) ** 2)
    waves = np.cos(np.pi * steps[:, None] * (steps + 0.5) / _SAMPLES) * window
    lowest = np.argsort(np.add.outer(steps**2, steps**2).ravel(), kind="stable")[1:65]
    return np.kron(waves, waves)[lowest].T.astype(np.float32)
