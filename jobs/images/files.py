"""Opening one frame of an image or mask, whatever its format. The bytes decide, not the name."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.formats.npy import NPY_MAGIC, open_npy
from lexiscope.jobs.images.formats.raster import open_raster
from lexiscope.jobs.images.opened import Opened

SIGNATURE_BYTES = 132
# An old DICOM file has no preamble, and starts with an element of group 2 or 8.
_BARE_DICOM = (b"\x02\x00\x00\x00", b"\x02\x00\x01\x00", b"\x08\x00", b"\x00\x08\x00")
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_dicom(start: bytes) -> bool:
    return start[128:SIGNATURE_BYTES] == b"DICM" or (
        start.startswith(_BARE_DICOM) and b"1.2.840.10008." in start[:SIGNATURE_BYTES]
    )


def is_tiff(start: bytes) -> bool:
    return start.startswith(_TIFF)


def open_image(content: bytes, frame: int | None) -> Opened:
    with _as_faults(content):
        return _open(content, frame, is_mask=False)


def open_mask(content: bytes, frame: int | None, image_content: bytes) -> Opened:
    """A segmentation needs the image's file too, to find the frames that belong to this one."""
    with _as_faults(content):
        if is_dicom(content):
            from lexiscope.jobs.images.dicom.parsing import is_segmentation, kept_dicom
            from lexiscope.jobs.images.dicom.segmentation import open_segmentation

            if is_segmentation(kept_dicom(content)):
                return open_segmentation(
                    content, image_content if is_dicom(image_content) else None, frame
                )
        return _open(content, frame, is_mask=True)


def _open(content: bytes, frame: int | None, *, is_mask: bool) -> Opened:
    """Libraries are imported late, so that a worker with only PNG or JPEG files starts fast."""
    if is_dicom(content):
        from lexiscope.jobs.images.formats.dicom import open_dicom

        return open_dicom(content, frame, is_mask=is_mask)
    if is_tiff(content):
        from lexiscope.jobs.images.formats.tiff import open_tiff

        return open_tiff(content, frame, is_mask=is_mask)
    opener = open_npy if content.startswith(NPY_MAGIC) else open_raster
    return opener(content, frame, is_mask=is_mask)


@contextmanager
def _as_faults(content: bytes) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # we check sizes ourselves; odd metadata is no fault
            yield
    except (ImageFault, MemoryError, ImportError):
        raise
    except Exception as error:  # the readers raise many kinds on a damaged file
        if is_dicom(content) and not isinstance(error, OSError):  # it may quote a tag's value
            raise ImageFault(
                f"damaged DICOM: a tag is malformed ({type(error).__name__})"
            ) from None
        raise ImageFault(f"damaged image: {error}") from error
