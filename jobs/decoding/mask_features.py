"""The measurements of a mask, from which its roundness and rectangularity follow."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lexiscope.jobs.decoding.masks import bounding_box


class MaskFeatures(NamedTuple):
    area: int = 0
    perimeter: float = 0.0
    box_width: int = 0
    box_height: int = 0
    is_inverted: bool = False  # for a warning; it is not stored


def measure_mask(inside: NDArray[np.bool_]) -> MaskFeatures:
    if not inside.any():
        return MaskFeatures()
    left, top, right, bottom = bounding_box(inside, margin=0)
    box = inside[top:bottom, left:right]
    return MaskFeatures(int(box.sum()), _crofton_perimeter(box), right - left, bottom - top)


def _crofton_perimeter(inside: NDArray[np.bool_]) -> float:
    """From how often the lines of four directions cross the outline. Diagonals lie closer."""
    grid = np.pad(inside, 1)
    straight = (grid[1:] != grid[:-1]).sum() + (grid[:, 1:] != grid[:, :-1]).sum()
    diagonal = (grid[1:, 1:] != grid[:-1, :-1]).sum() + (grid[1:, :-1] != grid[:-1, 1:]).sum()
    return math.pi / 8 * float(straight + diagonal / math.sqrt(2))
