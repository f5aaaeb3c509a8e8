"""Parsing DICOM. No message from here holds a value from the file, which may name a patient."""

import zlib
from typing import IO

import pydicom
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.filereader import _read_file_meta_info, read_preamble

from lexiscope.jobs.decoding.inputs import ImageFault
from lexiscope.jobs.locations.reader import MOST_FILE_BYTES

_SYNTAX_BY_ENCODING = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_PATIENT_ID = 0x00100020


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


def count_frames(dataset: Dataset) -> int:
    try:
        return max(1, int(dataset.get("NumberOfFrames") or 1))
    except (TypeError, ValueError):
        raise ImageFault("damaged DICOM: its Number of Frames is not a number") from None


def patient_id(dataset: Dataset) -> bytes:
    """As raw bytes: pydicom would log a value that it finds invalid."""
    value = dataset.get_item(_PATIENT_ID).value if _PATIENT_ID in dataset else None
    return value.strip(b" \0") if isinstance(value, bytes) else b""


def _check_inflated_size(stream: IO[bytes]) -> None:
    """pydicom inflates a deflated file whole, even for its header."""
    read_preamble(stream, force=True)  # type: ignore[arg-type]
    syntax = _read_file_meta_info(stream).get("TransferSyntaxUID")  # type: ignore[arg-type]
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while piece := stream.read(65_536):
            size += len(inflater.decompress(piece))
            if size > MOST_FILE_BYTES:
                raise ImageFault(f"inflates to more than the limit of {MOST_FILE_BYTES:,} bytes")
    stream.seek(0)
