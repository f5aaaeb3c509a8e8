"""A DICOM segmentation as the mask of one slice."""

from functools import lru_cache

import numpy as np
from PIL import Image
from pydicom.dataset import Dataset

from lexiscope.jobs.images.dicom.parsing import cached_dicom, is_segmentation, text
from lexiscope.jobs.images.dicom.pixel_data import check_has_pixels, stored_values
from lexiscope.jobs.images.dicom.slices import Plane, Segmentation, Slices
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.formats import Frame


def read_segmentation(
    content: bytes, frame: int | None, image_content: bytes | None
) -> Frame | None:
    """All its segments on that frame of the image. `image_content` is None unless it is DICOM."""
    if not is_segmentation(dataset := cached_dicom(content)):
        return None
    segmentation = _cached_segmentation(content)
    check_has_pixels(dataset)
    at = (frame or 1) - 1
    placed = _placed(content, image_content) if image_content else None
    if image_content and placed:
        slices, frames = placed
        image = cached_dicom(image_content)
        inside = np.zeros((image.Rows, image.Columns), bool)
        for index in frames.get(at, ()):
            own = _inside(dataset, index)
            inside |= _laid_on(own, segmentation.planes[index], slices.planes[at], inside.shape)
    elif frame is None and _is_of_one_slice(segmentation, dataset):
        inside = np.any([_inside(dataset, i) for i in range(len(segmentation.planes))], axis=0)
    else:
        raise ImageFault(
            "the segmentation's frames match no slice of the image, by reference or by position"
        )
    return Frame(Image.fromarray(inside), is_segmentation=True)


@lru_cache(4)  # the slices of a series come one after another
def _cached_segmentation(content: bytes) -> Segmentation:
    return Segmentation(cached_dicom(content))


@lru_cache(4)
def _placed(content: bytes, image_content: bytes) -> tuple[Slices, dict[int, list[int]]] | None:
    """None if neither references nor positions say where the segmentation's frames go."""
    segmentation, image = _cached_segmentation(content), Slices(cached_dicom(image_content))
    if not segmentation.could_be_of(image):
        raise ImageFault("the segmentation belongs to another study or frame of reference")
    frames = segmentation.frames_on(image)
    # A file of one slice may simply be one on which nothing was drawn.
    can_tell = bool(segmentation.references) or bool(
        image.planes[0].position and segmentation.planes[0].position
    )
    return (image, frames) if frames or (len(image.planes) == 1 and can_tell) else None


def _is_of_one_slice(segmentation: Segmentation, dataset: Dataset) -> bool:
    """Then it has at most one frame for each segment."""
    segments = len(dataset.get("SegmentSequence") or ()) or 1
    positions = {tuple(plane.position) for plane in segmentation.planes}
    is_one_slice = len(positions) == 1 and len(segmentation.references) <= 1
    return is_one_slice and len(segmentation.planes) <= segments


def _inside(dataset: Dataset, index: int) -> np.ndarray:
    values = stored_values(dataset, index)
    if text(dataset, "SegmentationType") == "FRACTIONAL":
        return np.asarray(values >= (dataset.get("MaximumFractionalValue") or 255) / 2)
    return values.astype(bool)


def _laid_on(inside: np.ndarray, own: Plane, target: Plane, shape: tuple[int, ...]) -> np.ndarray:
    """A segmentation may be cut to its lesion, flipped, or finer than its image."""
    has_geometry = all((*own, *target)) and min(*own.spacing, *target.spacing) > 0
    if has_geometry:
        to_own = np.linalg.pinv(_steps(own))
        matrix, offset = (
            to_own @ _steps(target),
            to_own @ np.subtract(target.position, own.position),
        )
        # Pillow counts from a pixel's corner, and DICOM from its centre.
        corner = offset + 0.5 - matrix.sum(axis=1) / 2
        affine = np.column_stack([matrix, corner]).ravel().tolist()
        size = shape[1], shape[0]
        return np.asarray(Image.fromarray(inside).transform(size, Image.Transform.AFFINE, affine))
    if inside.shape != shape:
        raise ImageFault(
            f"the segmentation is {inside.shape[1]} × {inside.shape[0]} and the image "
            f"{shape[1]} × {shape[0]}, and they do not say how one lies on the other"
        )
    return inside


def _steps(plane: Plane) -> np.ndarray:
    """In the patient, from a pixel to the next column and to the next row."""
    return np.asarray(np.reshape(plane.orientation, (2, 3)).T * plane.spacing[::-1])
