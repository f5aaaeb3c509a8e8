"""The slices of a NIfTI file as pictures. Several volumes in a file follow one another."""

import io
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lexiscope.jobs.images.anatomy import AXIAL, Axis, Matrix, nearest_axes, viewing_axes
from lexiscope.jobs.images.bit_depth import Window, stretched
from lexiscope.jobs.images.faults import ImageFault, check_pixels, frame_index
from lexiscope.jobs.images.formats import Frame
from lexiscope.jobs.images.nifti.parsing import Grid, read_grid, read_voxels

# A slice that is this many times thicker than its pixels are wide shows how it was scanned.
_THICK = 1.5
# A window must spread a volume over this share of the greys.
_LEAST_CONTRAST = 0.01


class Slicing(NamedTuple):
    """How an array is cut into pictures."""

    grid: Grid
    axes: tuple[Axis, ...]  # from slice to slice, down, and to the right

    @classmethod
    def of(cls, grid: Grid) -> Self:
        """Axial, unless the volume clearly consists of a few slices in another plane."""
        steps = grid.affine[:3, :3]
        spacing, fewest = np.linalg.norm(steps, axis=0), int(np.argmin(grid.shape[:3]))
        is_thick = spacing[fewest] >= _THICK * np.delete(spacing, fewest).max()
        plane = nearest_axes(steps).index(fewest) if is_thick or grid.shape[fewest] == 1 else AXIAL
        return cls(grid, viewing_axes(steps, plane))

    @property
    def shape(self) -> tuple[int, ...]:
        """Slices, height and width."""
        return tuple(self.grid.shape[axis.number] for axis in self.axes)

    @property
    def frames(self) -> int:
        return self.shape[0] * self.grid.shape[3]

    def locate(self, frame: int | None, *, is_mask: bool = False) -> tuple[int, int]:
        """A frame's volume and slice, both from 0."""
        check_pixels(self.shape[2], self.shape[1])
        return divmod(frame_index(frame, self.frames, is_mask=is_mask), self.shape[0])

    def to_voxels(self, index: int) -> Matrix:
        """The affine from a pixel's row and column in that slice to its voxel."""
        matrix = np.zeros((4, 4))
        matrix[3, 3] = 1
        for column, (number, is_reversed) in enumerate(self.axes):
            matrix[number, column] = -1 if is_reversed else 1
            matrix[number, 3] = self.grid.shape[number] - 1 if is_reversed else 0
        matrix[:, 3] += index * matrix[:, 0]
        return matrix[:, 1:]

    def turned(self, voxels: NDArray[Any]) -> NDArray[Any]:
        """A view of volumes × slices × height × width."""
        flipped = np.flip(voxels, tuple(axis.number for axis in self.axes if axis.is_reversed))
        return flipped.transpose(3, *(axis.number for axis in self.axes))


@lru_cache(1)
def slicing_of(content: bytes) -> Slicing:
    return Slicing.of(read_grid(io.BytesIO(content)))


def read_slice(content: bytes, frame: int | None, window: Window | None = None) -> Frame:
    slicing = slicing_of(content)
    grid, (volume, index) = slicing.grid, slicing.locate(frame)
    if isinstance(voxels := _inflated(content), ImageFault):
        raise voxels.without_traceback()
    low, high = voxels.ranges[volume]
    if window and low < high:
        shown = min(high, window[1]) - max(low, window[0])
        if shown < _LEAST_CONTRAST * (window[1] - window[0]):
            raise ImageFault(
                f"--window leaves it blank, as its values run from {low:g} to {high:g}; "
                "a CT window needs Hounsfield units"
            )
    black, white = window or (low, high)
    values = grid.rescaled(voxels.volumes[volume, index])
    values[~np.isfinite(values)] = black
    height, width = (np.linalg.norm(grid.affine[:3, axis.number]) for axis in slicing.axes[1:])
    picture = stretched(values, (black, white))
    return Frame(picture, slicing.frames, pixel_aspect=float(height / width))


class _Voxels(NamedTuple):
    volumes: NDArray[Any]  # as `Slicing.turned` gives them
    ranges: list[Window]


@lru_cache(1)
def _inflated(content: bytes) -> _Voxels | ImageFault:
    """The fault is cached too, or a damaged file would be inflated again for each slice."""
    slicing = slicing_of(content)
    try:
        volumes = slicing.turned(read_voxels(content, slicing.grid))
    except ImageFault as fault:
        return fault.without_traceback()
    return _Voxels(volumes, [_grey_range(volume, slicing.grid) for volume in volumes])


def _grey_range(stored: NDArray[Any], grid: Grid) -> Window:
    ends = [stored.min(), stored.max()]
    if stored.dtype == np.uint8:  # ready to be shown, as in DICOM and PNG
        ends = [0, 255]
    elif not np.isfinite(ends).all():
        finite = np.isfinite(stored)
        ends = [stored.min(initial=np.inf, where=finite), stored.max(initial=-np.inf, where=finite)]
        ends = ends if finite.any() else [0, 0]
    low, high = sorted(grid.rescaled(np.array(ends)).tolist())
    return low, high
