"""Finding the slices that the DICOM segmentations of a tree were drawn on."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from typing import TypeVar

from pydicom.dataset import Dataset

from lexiscope.jobs.images.dicom.parsing import read_dicom
from lexiscope.jobs.images.dicom.segmentation import Segmentation, Slices
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.formats import without_warnings
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.image_files.mask_pairing import named_after
from lexiscope.store.common.errors import LexiscopeError, listing

_Read = TypeVar("_Read", bound=Slices)


def attach_segmentations(
    root: str, segmentations: list[str], masks: dict[str, list[str]], headers: Headers
) -> list[str]:
    """Add each to the `masks` of its images, and return notes on any that do not fully match.

    No tag may be stored, so the headers of these patients are read again, one patient at a time.
    """
    images = _by_patient(root, masks, headers)
    found: dict[str, list[str]] = {}
    partly = []
    with (
        without_warnings(),
        headers.reporter.progress("Matching segmentations", len(segmentations)) as advance,
    ):
        for patient, files in _by_patient(root, segmentations, headers).items():
            # A program that draws segmentations may not copy the Patient ID, or may make one up.
            names = images.get(patient or "") or (
                images.get(None, []) if patient else list(chain(*images.values()))
            )
            slices = _read(root, names, Slices, headers)
            for name, segmentation in _read(root, files, Segmentation, headers).items():
                frames = _drawn_on(name, segmentation, slices)
                found[name] = list(frames)
                if frames and len(set().union(*frames.values())) < len(segmentation.planes):
                    partly.append(name)
            advance(len(files))
    found |= named_after([name for name in found if not found[name]], masks)
    for name, matched in found.items():
        for image in matched:
            masks[image].append(name)
    notes = []
    if unpaired := [name for name in segmentations if not found.get(name)]:
        notes.append(f"Skipped segmentations that match no slice: {listing(unpaired)}")
    if partly:
        notes.append(f"Some frames of these segmentations match no slice: {listing(partly)}")
    return notes


def _by_patient(root: str, names: Iterable[str], headers: Headers) -> dict[str | None, list[str]]:
    files = defaultdict(list)
    for name in names:
        if (header := headers[f"{root}/{name}"]).is_dicom:
            files[header.patient_hash].append(name)
    return files


def _read(
    root: str, names: list[str], kind: Callable[[Dataset], _Read], headers: Headers
) -> dict[str, _Read]:
    """Read the files that have pixels. A radiotherapy structure set has none."""
    found = {}
    for name in names:
        try:
            with headers.reader.opened(f"{root}/{name}") as stream:
                dataset = read_dicom(stream, header_only=True)
        except ImageFault:
            continue
        except OSError as error:
            raise LexiscopeError(f"cannot read {root}/{name}: {error}") from error
        try:
            if dataset.get("Rows"):
                found[name] = kind(dataset)
        except Exception:  # pydicom raises many kinds on a damaged sequence, and quotes it
            continue
    return found


def _drawn_on(
    name: str, segmentation: Segmentation, slices: dict[str, Slices]
) -> dict[str, set[int]]:
    """The images that a segmentation was drawn on, each with the frames that lie on it."""
    named = {image: header for image, header in slices.items() if segmentation.names(header)}
    found = {
        image: {index for indexes in frames.values() for index in indexes}
        for image, header in (named or slices).items()
        if (frames := segmentation.frames_on(header))
    }
    if named or not found:
        return found
    # Other series have slices at the same positions: only the nearest in the tree can be meant.
    nearness = {image: len(os.path.commonpath([name, image])) for image in found}
    most = max(nearness.values())
    nearest = {image: frames for image, frames in found.items() if nearness[image] == most}
    series = {slices[image].series or image.rpartition("/")[0] for image in nearest}
    return nearest if len(series) == 1 else {}
