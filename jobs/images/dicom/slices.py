"""Where the frames of a DICOM image lie, and which of them a segmentation's frames refer to.

What is read here is only compared. None of it may be stored or shown.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from pydicom.dataset import Dataset

from lexiscope.jobs.images.dicom.parsing import count_frames, for_frame, frame_items, numbers, text
from lexiscope.jobs.images.faults import MAX_FRAMES

# In millimetres: more than the rounding of a position, and less than the step between two slices.
_SAME_PLANE = 0.1


class Plane(NamedTuple):
    """Each is empty where the file does not say."""

    position: list[float]
    orientation: list[float]  # the direction of a row, and then of a column
    spacing: list[float]  # between rows, and then between columns


class Slices:
    """Of one file."""

    def __init__(self, dataset: Dataset) -> None:
        self.instance = text(dataset, "SOPInstanceUID")
        self.series = text(dataset, "SeriesInstanceUID")
        self.space = text(dataset, "FrameOfReferenceUID")
        self.study = text(dataset, "StudyInstanceUID")
        frames = min(count_frames(dataset), MAX_FRAMES)
        self.planes = [_plane(dataset, index, frames) for index in range(frames)]


class Segmentation(Slices):
    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        # For each image, this file's frames that refer to it, with its frames that they name.
        self.references: dict[str, list[tuple[int, list[float]]]] = defaultdict(list)
        for index in range(len(self.planes)):
            for derivation in frame_items(dataset, index, "DerivationImageSequence"):
                for source in derivation.get("SourceImageSequence") or ():
                    if instance := text(source, "ReferencedSOPInstanceUID"):
                        named = numbers(source, "ReferencedFrameNumber")
                        self.references[instance].append((index, named))
        self._referring = {index for own in self.references.values() for index, _ in own}
        self.source_series = {
            text(series, "SeriesInstanceUID")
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
        return {at: own for at, own in found.items() if own and 0 <= at < len(image.planes)}

    def _lying_in(self, plane: Plane) -> list[int]:
        if not plane.position:
            return []
        offsets = self._positions - plane.position
        if not (plane.orientation and self.planes[0].orientation):
            return np.flatnonzero(np.linalg.norm(offsets, axis=1) < _SAME_PLANE).tolist()
        normal = _normal(plane)
        near = np.flatnonzero(np.abs(offsets @ normal) < _SAME_PLANE).tolist()
        return [index for index in near if abs(_normal(self.planes[index]) @ normal) > 0.999]


def _plane(dataset: Dataset, index: int, frames: int) -> Plane:
    def values(sequence: str, name: str, count: int) -> list[float]:
        found = numbers(for_frame(dataset, index, sequence), name)
        return found if len(found) == count else []

    # The position of a whole file is only that of its first frame.
    has_position = frames == 1 or frame_items(dataset, index, "PlanePositionSequence")
    return Plane(
        values("PlanePositionSequence", "ImagePositionPatient", 3) if has_position else [],
        values("PlaneOrientationSequence", "ImageOrientationPatient", 6),
        values("PixelMeasuresSequence", "PixelSpacing", 2),
    )


def _normal(plane: Plane) -> np.ndarray:
    return np.cross(plane.orientation[:3], plane.orientation[3:])
