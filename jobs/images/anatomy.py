"""Turning the slices of a volume as a radiologist views them.

Directions are DICOM's: x runs to the patient's left, y to the back and z to the head.
"""

from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Each plane has the number of the patient's axis that crosses it.
SAGITTAL, CORONAL, AXIAL = range(3)
# The patient's axis and its sign: from slice to slice, down the picture, and to its right.
_VIEWS = {
    SAGITTAL: ((0, 1), (2, -1), (1, 1)),
    CORONAL: ((1, 1), (2, -1), (0, 1)),
    AXIAL: ((2, 1), (1, 1), (0, 1)),
}

Matrix = NDArray[np.floating[Any]]


class Axis(NamedTuple):
    """One of an array's axes."""

    number: int
    is_reversed: bool


def nearest_axes(steps: Matrix) -> tuple[int, ...]:
    """For x, y and z, the array's axis that runs most nearly along it.

    `steps` has a column for each of the array's axes: the way from one voxel to the next.
    """
    cosines = np.abs(steps) / np.linalg.norm(steps, axis=0)
    # Rounded, so that at 45 degrees the slices of a series are still all turned alike.
    return max(permutations(range(3)), key=lambda axes: cosines[range(3), axes].sum().round(3))


def viewing_axes(steps: Matrix, plane: int) -> tuple[Axis, ...]:
    """The array's axes that lead from slice to slice, down the picture, and to its right."""
    nearest = nearest_axes(steps)
    return tuple(
        Axis(nearest[along], bool(sign * steps[along, nearest[along]] < 0))
        for along, sign in _VIEWS[plane]
    )
