"""Deep colour values as 8 bits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lexiscope.jobs.decoding.grey import stretched


def used_bits(brightest: int) -> int:
    """Cameras put 10, 12 or 14 bits in a 16-bit sample, and seldom say so."""
    bits = max(8, brightest.bit_length())
    return bits + bits % 2


def from_colours(values: NDArray[Any], bits: int | None = None) -> Image.Image:
    """Of height × width × RGB. Without `bits`, the depth is the one that the values use."""
    if values.dtype.kind == "u" or (values.dtype.kind == "i" and values.min() >= 0):
        bits = bits or used_bits(int(values.max()))
        return Image.fromarray((values >> max(0, bits - 8)).astype(np.uint8))
    low, high = float(values.min()), float(values.max())
    usual = next(((0, white) for white in (1, 255) if low >= 0 and high <= white), None)
    return stretched(values, usual)
