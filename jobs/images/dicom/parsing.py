"""Parsing DICOM. No message from here holds a value from the file, which may name a patient."""

import io
import math
import zlib
from functools import lru_cache
from typing import IO, NamedTuple

import pydicom
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.filereader import _read_file_meta_info, read_preamble
from pydicom.multival import MultiValue

from lexiscope.jobs.images.bit_depth import Window, window_ends
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.io.archives import MAX_FILE_BYTES

_SYNTAX_BY_ENCODING = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_PATIENT_ID = 0x00100020
# Segmentations of every kind, and the outlines of radiotherapy.
_SEGMENTATIONS = (
    *(f"1.2.840.10008.5.1.4.1.1.66.{n}" for n in (4, 5, 7, 8)),
    uid.RTStructureSetStorage,
)


class Plane(NamedTuple):
    """Each is empty where the file does not say."""

    position: list[float]
    orientation: list[float]  # the direction of a row, and then of a column
    spacing: list[float]  # between rows, and then between columns


def read_dicom(stream: IO[bytes], *, header_only: bool = False) -> Dataset:
    try:
        _check_inflated_size(stream)
        dataset = pydicom.dcmread(stream, force=True, stop_before_pixels=header_only)
        if not dataset.file_meta.get("TransferSyntaxUID"):
            implicit, little = map(bool, dataset.original_encoding)
            dataset.file_meta.TransferSyntaxUID = _SYNTAX_BY_ENCODING[implicit, little]
    except (ImageFault, MemoryError):
        raise
    except Exception as error:  # pydicom raises many kinds, and quotes the bytes that it met
        raise ImageFault(f"damaged DICOM: it cannot be parsed ({type(error).__name__})") from None
    return dataset


@lru_cache(4)  # an image and its masks, whose frames come one after another
def cached_dicom(content: bytes) -> Dataset:
    return read_dicom(io.BytesIO(content))


def is_segmentation(dataset: Dataset) -> bool:
    return text(dataset, "SOPClassUID") in _SEGMENTATIONS or text(dataset, "Modality") == "SEG"


def count_frames(dataset: Dataset) -> int:
    try:
        return max(1, int(dataset.get("NumberOfFrames") or 1))
    except (TypeError, ValueError):
        raise ImageFault("damaged DICOM: its Number of Frames is not a number") from None


def patient_id(dataset: Dataset) -> bytes:
    """As raw bytes: pydicom would log a value that it finds invalid."""
    value = dataset.get_item(_PATIENT_ID).value if _PATIENT_ID in dataset else None
    return value.strip(b" \0") if isinstance(value, bytes) else b""


def text(dataset: Dataset, name: str) -> str:
    """As it is written, or empty. pydicom would log a value that it finds invalid."""
    element = dataset.get_item(name)
    value = None if element is None else element.value
    if isinstance(value, bytes):
        return value.decode("latin-1").strip(" \0")
    values = value if isinstance(value, MultiValue) else [value]
    return "\\".join(str(one) for one in values if one is not None)


def numbers(dataset: Dataset, name: str) -> list[float]:
    """The values of a numeric tag; none if it is malformed. A decimal comma is understood."""
    try:
        found = [float(one) for one in text(dataset, name).replace(",", ".").split("\\") if one]
    except ValueError:
        return []
    return found if all(map(math.isfinite, found)) else []


def frame_items(dataset: Dataset, index: int, sequence: str) -> list[Dataset]:
    """An enhanced file keeps a frame's tags with that frame, or in a group shared by all."""
    per_frame = (dataset.get("PerFrameFunctionalGroupsSequence") or ())[index : index + 1]
    groups = (*per_frame, *(dataset.get("SharedFunctionalGroupsSequence") or ()))
    return next((list(group.get(sequence)) for group in groups if group.get(sequence)), [])


def for_frame(dataset: Dataset, index: int, sequence: str) -> Dataset:
    """Where to look for a frame's own values: in that sequence, or else in the file itself."""
    return next(iter(frame_items(dataset, index, sequence)), dataset)


def plane_of(dataset: Dataset, index: int, frames: int) -> Plane:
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


def window_of(view: Dataset) -> Window | None:
    """The first window, by DICOM PS3.3 C.11.2.1. None if there is none, or it is malformed."""
    names = ("WindowCenter", "WindowWidth")
    centres, widths = (numbers(view, name) for name in names)
    # A comma may be a decimal one, or may stand between two windows.
    has_comma = any("," in text(view, name) for name in names)
    if has_comma or not centres or not widths or widths[0] <= 0:
        return None
    is_exact = text(view, "VOILUTFunction") in ("SIGMOID", "LINEAR_EXACT")
    return window_ends(centres[0], widths[0], is_exact=is_exact)


def _check_inflated_size(stream: IO[bytes]) -> None:
    """pydicom inflates a deflated file whole, even for its header."""
    read_preamble(stream, force=True)  # type: ignore[arg-type]
    syntax = _read_file_meta_info(stream).get("TransferSyntaxUID")  # type: ignore[arg-type]
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while piece := stream.read(65_536):
            size += len(inflater.decompress(piece))
            if size > MAX_FILE_BYTES:
                raise ImageFault(f"inflates to more than the limit of {MAX_FILE_BYTES:,} bytes")
    stream.seek(0)
