"""A DICOM segmentation as the mask of a slice. The tags read here are never stored or shown."""

from collections import defaultdict
from functools import lru_cache

import numpy as np
from PIL import Image
from pydicom.dataset import Dataset

from lexiscope.jobs.images.dicom import parsing
from lexiscope.jobs.images.dicom.parsing import Plane
from lexiscope.jobs.images.dicom.pixel_data import check_has_pixels, stored_values
from lexiscope.jobs.images.faults import MAX_FRAMES, ImageFault
from lexiscope.jobs.images.formats import Frame

# In millimetres: more than the rounding of a position, and less than the step between two slices.
_SAME_PLANE = 0.1


class Slices:
    """The identifiers of one file, and where its frames lie."""

    def __init__(self, dataset: Dataset) -> None:
        self.instance = parsing.text(dataset, "SOPInstanceUID")
        self.series = parsing.text(dataset, "SeriesInstanceUID")
        self.space = parsing.text(dataset, "FrameOfReferenceUID")
        self.study = parsing.text(dataset, "StudyInstanceUID")
        frames = min(parsing.count_frames(dataset), MAX_FRAMES)
        self.planes = [parsing.plane_of(dataset, index, frames) for index in range(frames)]


class Segmentation(Slices):
    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        # For each image, this file's frames that refer to it, with its frames that they name.
        self.references: dict[str, list[tuple[int, list[float]]]] = defaultdict(list)
        for index in range(len(self.planes)):
            for derivation in parsing.frame_items(dataset, index, "DerivationImageSequence"):
                for source in derivation.get("SourceImageSequence") or ():
                    if instance := parsing.text(source, "ReferencedSOPInstanceUID"):
                        named = parsing.numbers(source, "ReferencedFrameNumber")
                        self.references[instance].append((index, named))
        self._referring = {index for refs in self.references.values() for index, _ in refs}
        self.source_series = {
            parsing.text(series, "SeriesInstanceUID")
            for series in dataset.get("ReferencedSeriesSequence") or ()
        } - {""}
        self._positions = np.array([plane.position or [np.nan] * 3 for plane in self.planes])

    def names(self, image: Slices) -> bool:
        return image.instance in self.references or image.series in self.source_series

    def could_be_of(self, image: Slices) -> bool:
        """Positions mean nothing across frames of reference, or across studies that give none."""
        if self.names(image):
            return True
        if self.space and image.space:
            return self.space == image.space
        return not (self.study and image.study) or self.study == image.study

    def frames_on(self, image: Slices) -> dict[int, list[int]]:
        """This file's frames on each of the image's frames that has any. All count from 0."""
        found: dict[int, list[int]] = defaultdict(list)
        # Where the image is not named, its identifiers may have changed in anonymisation.
        placed = set(self._referring) if self.names(image) else set()
        for index, named in self.references.get(image.instance, ()):
            if not named and len(image.planes) > 1:
                placed.discard(index)
                continue
            for number in named or [1]:
                found[int(number) - 1].append(index)
        if self.could_be_of(image):
            for at, plane in enumerate(image.planes):
                found[at] += [index for index in self._lying_in(plane) if index not in placed]
        return {at: found[at] for at in found if found[at] and 0 <= at < len(image.planes)}

    def _lying_in(self, plane: Plane) -> list[int]:
        if not plane.position:
            return []
        offsets = self._positions - plane.position
        if not (plane.orientation and self.planes[0].orientation):
            return np.flatnonzero(np.linalg.norm(offsets, axis=1) < _SAME_PLANE).tolist()
        normal = _normal(plane)
        near = np.flatnonzero(np.abs(offsets @ normal) < _SAME_PLANE).tolist()
        return [index for index in near if abs(_normal(self.planes[index]) @ normal) > 0.999]


def _normal(plane: Plane) -> np.ndarray:
    return np.cross(plane.orientation[:3], plane.orientation[3:])


def read_segmentation(
    content: bytes, frame: int | None, image_content: bytes | None
) -> Frame | None:
    """All its segments on that frame of the image. `image_content` is None unless it is DICOM."""
    if not parsing.is_segmentation(dataset := parsing.cached_dicom(content)):
        return None
    segmentation = _cached_segmentation(content)
    check_has_pixels(dataset)
    at = (frame or 1) - 1
    placed = _placed(content, image_content) if image_content else None
    if image_content and placed:
        slices, frames = placed
        image = parsing.cached_dicom(image_content)
        inside = np.zeros((image.Rows, image.Columns), bool)
        for index in frames.get(at, ()):
            drawn = _inside(dataset, index)
            inside |= _resampled(drawn, segmentation.planes[index], slices.planes[at], inside.shape)
    elif frame is None and _is_of_one_slice(segmentation, dataset):
        inside = np.any([_inside(dataset, i) for i in range(len(segmentation.planes))], axis=0)
    else:
        raise ImageFault(
            "the segmentation's frames match no slice of the image, by reference or by position"
        )
    return Frame(Image.fromarray(inside), is_segmentation=True)


@lru_cache(4)  # the slices of a series come one after another
def _cached_segmentation(content: bytes) -> Segmentation:
    return Segmentation(parsing.cached_dicom(content))


@lru_cache(4)
def _placed(content: bytes, image_content: bytes) -> tuple[Slices, dict[int, list[int]]] | None:
    """None if neither references nor positions say where the segmentation's frames go."""
    segmentation, image = _cached_segmentation(content), Slices(parsing.cached_dicom(image_content))
    if not segmentation.could_be_of(image):
        raise ImageFault("the segmentation belongs to another study or frame of reference")
    frames = segmentation.frames_on(image)
    # A file of one slice may simply be one on which nothing was drawn.
    is_placed = bool(segmentation.references) or bool(
        image.planes[0].position and segmentation.planes[0].position
    )
    return (image, frames) if frames or (len(image.planes) == 1 and is_placed) else None


def _is_of_one_slice(segmentation: Segmentation, dataset: Dataset) -> bool:
    """Then it has at most one frame for each segment."""
    segments = len(dataset.get("SegmentSequence") or ()) or 1
    positions = {tuple(plane.position) for plane in segmentation.planes}
    is_one_slice = len(positions) == 1 and len(segmentation.references) <= 1
    return is_one_slice and len(segmentation.planes) <= segments


def _inside(dataset: Dataset, index: int) -> np.ndarray:
    values = stored_values(dataset, index)
    if parsing.text(dataset, "SegmentationType") == "FRACTIONAL":
        return np.asarray(values >= (dataset.get("MaximumFractionalValue") or 255) / 2)
    return values.astype(bool)


def _resampled(
    inside: np.ndarray, source: Plane, target: Plane, shape: tuple[int, ...]
) -> np.ndarray:
    """A segmentation may be cut to its lesion, flipped, or finer than its image."""
    has_geometry = all((*source, *target)) and min(*source.spacing, *target.spacing) > 0
    if has_geometry:
        to_source = np.linalg.pinv(_steps(source))
        matrix = to_source @ _steps(target)
        offset = to_source @ np.subtract(target.position, source.position)
        # Pillow counts from a pixel's corner, and DICOM from its centre.
        corner = offset + 0.5 - matrix.sum(axis=1) / 2
        affine = np.column_stack([matrix, corner]).ravel().tolist()
        size = shape[1], shape[0]
        return np.asarray(Image.fromarray(inside).transform(size, Image.Transform.AFFINE, affine))
    if inside.shape != shape:
        raise ImageFault(
            f"the segmentation is {inside.shape[1]} × {inside.shape[0]} and the image "
            f"{shape[1]} × {shape[0]}, and they lack the position tags to align them"
        )
    return inside


def _steps(plane: Plane) -> np.ndarray:
    """In the patient, from a pixel to the next column and to the next row."""
    return np.asarray(np.reshape(plane.orientation, (2, 3)).T * plane.spacing[::-1])
