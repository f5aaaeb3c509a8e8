"""Converting samples of any depth to 8 bits."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lexiscope.jobs.images.faults import ImageFault

DEEP_GREY_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")

# The values that are shown as black and as white.
Window = tuple[float, float]
# It treats each value alone, so it can be given a part of a picture or a list of levels.
Curve = Callable[[NDArray[Any]], NDArray[Any]]

_STRIP_PIXELS = 2**15  # so many stay in the processor's cache


def window_ends(centre: float, width: float, *, is_exact: bool = False) -> Window:
    """DICOM's usual window counts whole values, and so ends one short of its width."""
    black = centre - width / 2
    return black, black + width if is_exact or width < 1 else black + width - 1


def used_bits(brightest: int) -> int:
    """Cameras put 10, 12 or 14 bits in a 16-bit sample, and seldom say so."""
    bits = max(8, brightest.bit_length())
    return bits + bits % 2


def from_colours(values: NDArray[Any], bits: int | None = None) -> Image.Image:
    """From height × width × RGB. Without `bits`, the brightest value decides the depth."""
    if values.dtype.kind == "u" or (values.dtype.kind == "i" and values.min() >= 0):
        bits = bits or used_bits(int(values.max()))
        return Image.fromarray((values >> max(0, bits - 8)).astype(np.uint8))
    low, high = float(values.min()), float(values.max())
    usual = next(((0, white) for white in (1, 255) if low >= 0 and high <= white), None)
    return stretched(values, usual)


def check_finite(values: NDArray[Any]) -> None:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ImageFault("holds pixels that are NaN or infinite")


def stretched(
    values: NDArray[Any], ends: Window | None = None, *, inverted: bool = False
) -> Image.Image:
    """Map `ends`, by default the minimum and the maximum, to black and white."""
    ends = ends or (float(values.min()), float(values.max()))
    return Image.fromarray(apply_curve(lambda some: grey_levels(some, ends, inverted), values))


def grey_levels(values: NDArray[Any], ends: Window, inverted: bool) -> NDArray[np.uint8]:
    check_finite(values)
    scaled, (low, high) = values.astype(np.float64), ends
    # Inverting before the rounding makes an inverted twin match to the last bit.
    if inverted:
        np.subtract(high, scaled, out=scaled)
    else:
        scaled -= low
    scaled *= 255 / (high - low or 1)
    return scaled.round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def apply_curve(curve: Curve, values: NDArray[Any]) -> NDArray[Any]:
    """For integers of up to 16 bits, it is computed once for each level and then looked up."""
    if values.dtype.kind in "iu" and values.itemsize <= 2:
        levels = np.arange(int(values.min()), int(values.max()) + 1)
        entries = curve(levels)
        table = np.empty(2**16, entries.dtype)
        table[levels] = entries  # a negative level counts from the end
        curve = table.take
    strips = np.array_split(values, min(values.size // _STRIP_PIXELS + 1, len(values)))
    return np.concatenate([curve(strip) for strip in strips])
