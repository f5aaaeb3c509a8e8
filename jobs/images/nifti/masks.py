"""A NIfTI file as the mask of a slice. Every label but 0 is inside."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from lexiscope.jobs.images.anatomy import AXIAL, Matrix, viewing_axes
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.formats import Frame
from lexiscope.jobs.images.masks import Inside
from lexiscope.jobs.images.nifti.parsing import Grid, read_grid, read_voxels
from lexiscope.jobs.images.nifti.slices import Slicing, slicing_of

_CACHED_BYTES = 128 * 1024**2
_CACHED_MASKS = 128


class _Mask(NamedTuple):
    grid: Grid
    # Only the box around what is marked, and the indexes of its first voxel.
    inside: Inside
    corner: Matrix

    def sampled(self, to_voxels: Matrix, shape: tuple[int, ...]) -> Frame:
        """`to_voxels` is the affine from a pixel's row and column to this file's voxel."""
        steps, first = to_voxels[:3, :2], to_voxels[:3, 2] - self.corner
        ends = np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * np.array(shape)[:, None]
        corners = steps @ ends + first[:, None]
        if (corners.max(axis=1) < -1).any() or (corners.min(axis=1) > self.inside.shape).any():
            return Frame(Image.new("1", (shape[1], shape[0])), is_segmentation=True)
        matrix = np.column_stack([steps, np.zeros(3)])
        inside = ndimage.affine_transform(
            self.inside, matrix, first, (*shape, 1), order=0, mode="grid-constant"
        )
        return Frame(Image.fromarray(inside[..., 0]), is_segmentation=True)


# By the hash of the file, as its bytes may be far larger than the box. The newest is last.
_recent: dict[int, _Mask | ImageFault] = {}


def _mask(content: bytes) -> _Mask:
    """An image may have several masks, and none must be inflated again for each slice."""
    key = hash(content)
    found = _recent.pop(key, None)
    if found is None:
        try:
            found = _read(content)
        except ImageFault as fault:
            found = fault.without_traceback()
        while (
            len(_recent) >= _CACHED_MASKS
            or sum(mask.inside.nbytes for mask in _recent.values() if isinstance(mask, _Mask))
            > _CACHED_BYTES
        ):
            del _recent[next(iter(_recent))]
    _recent[key] = found
    if isinstance(found, ImageFault):
        raise found.without_traceback()
    return found


def _read(content: bytes) -> _Mask:
    grid = read_grid(io.BytesIO(content))
    if grid.shape[3] > 1:
        raise ImageFault(f"it has {grid.shape[3]:,} volumes; save it as one volume of labels")
    stored = read_voxels(content, grid)[..., 0]
    inside = np.empty(stored.shape, bool, order="F")
    for index in range(stored.shape[2]):  # one slice at a time, to save memory
        values = stored[..., index]
        is_whole = grid.dtype.kind != "f" and (grid.slope, grid.intercept) == (1, 0)
        # Rescaling and resampling leave values near 0, and a probability counts from a half.
        inside[..., index] = values != 0 if is_whole else np.abs(grid.rescaled(values)) >= 0.5
    marked = [np.flatnonzero(inside.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    box = tuple(slice(at[0], at[-1] + 1) if len(at) else slice(0, 1) for at in marked)
    return _Mask(grid, inside[box].copy(), np.array([side.start for side in box], float))


def by_slice(content: bytes, frame: int | None) -> Frame:
    """For an image that does not say where it lies in the patient."""
    mask = _mask(content)
    slicing = Slicing.of(mask.grid)
    _, index = slicing.locate(frame, is_mask=True)
    return mask.sampled(slicing.to_voxels(index), slicing.shape[1:])._replace(frames=slicing.frames)


def on_plane(content: bytes, to_patient: Matrix, shape: tuple[int, ...]) -> Frame:
    """`to_patient` is the affine from a pixel's row and column to its place."""
    mask = _mask(content)
    if not mask.grid.has_orientation:
        raise ImageFault("its header gives no orientation, so it cannot be laid on a DICOM slice")
    return mask.sampled(np.linalg.inv(mask.grid.affine) @ to_patient, shape)


def on_nifti(content: bytes, frame: int | None, image_content: bytes) -> Frame:
    mask, slicing = _mask(content), slicing_of(image_content)
    _, index = slicing.locate(frame)
    image, own = slicing.grid, mask.grid
    to_mask = np.linalg.inv(own.affine) @ image.affine
    is_as_large = sorted(own.shape[:3]) == sorted(image.shape[:3])
    is_aligned = is_as_large and np.allclose(to_mask @ _centre(image), _centre(own), atol=0.5)
    if not is_aligned and _is_stored_alike(own, image):
        alike = slicing._replace(grid=own)
        if alike.shape[0] != slicing.shape[0]:
            raise ImageFault(f"it has {alike.shape[0]:,} slices and the image {slicing.shape[0]:,}")
        return mask.sampled(alike.to_voxels(index), alike.shape[1:])
    middle = np.linalg.solve(to_mask, [*(mask.corner + (np.array(mask.inside.shape) - 1) / 2), 1])
    is_outside = (np.abs(middle - _centre(image))[:3] > np.array(image.shape[:3]) / 2).any()
    if not is_aligned and (is_as_large or (is_outside and mask.inside.any())):
        raise ImageFault(
            "its header puts it in another place than the image; save it with the image's affine"
        )
    return mask.sampled(to_mask @ slicing.to_voxels(index), slicing.shape[1:])


def _centre(grid: Grid) -> Matrix:
    return np.append((np.array(grid.shape[:3]) - 1) / 2, 1)


def _is_stored_alike(mask: Grid, image: Grid) -> bool:
    """Whether it fits voxel for voxel. Scripts often save a mask without its image's affine."""
    is_identity = np.array_equal(np.abs(mask.affine), np.eye(4))
    if is_identity or not (mask.has_orientation and image.has_orientation):
        return True
    own_axes, axes = (viewing_axes(grid.affine[:3, :3], AXIAL) for grid in (mask, image))
    return own_axes == axes and mask.shape[:3] == image.shape[:3]
