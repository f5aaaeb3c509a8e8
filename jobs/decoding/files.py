"""Opening one frame of an image or mask, whatever its format. The bytes decide, not the name."""

import warnings
from typing import NamedTuple

from PIL import Image

from lexiscope.jobs.decoding.inputs import ImageFault
from lexiscope.jobs.decoding.npy import NPY_MAGIC, open_npy
from lexiscope.jobs.decoding.raster import open_raster

SIGNATURE_BYTES = 132
# An old DICOM file has no preamble, and starts with an element of group 2 or 8.
_BARE_DICOM = (b"\x02\x00\x00\x00", b"\x02\x00\x01\x00", b"\x08\x00", b"\x00\x08\x00")


class Opened(NamedTuple):
    image: Image.Image
    orientation: int | None
    frames: int


def is_dicom(start: bytes) -> bool:
    return start[128:SIGNATURE_BYTES] == b"DICM" or (
        start.startswith(_BARE_DICOM) and b"1.2.840.10008." in start[:SIGNATURE_BYTES]
    )


def open_image(content: bytes, frame: int | None, *, is_mask: bool) -> Opened:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # we check sizes ourselves; odd metadata is no fault
            if is_dicom(content):
                from lexiscope.jobs.decoding.dicom import open_dicom

                image, frames = open_dicom(content, frame, is_mask=is_mask)
            elif content.startswith(NPY_MAGIC):
                image, frames = open_npy(content, frame, is_mask=is_mask)
            else:
                return Opened(*open_raster(content, frame, is_mask=is_mask))
            return Opened(image, None, frames)
    except (ImageFault, MemoryError, ImportError):
        raise
    except Exception as error:  # the readers raise many kinds on a damaged file
        raise ImageFault(f"damaged image: {error}") from error
