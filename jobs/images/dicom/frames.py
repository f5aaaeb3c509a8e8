"""One frame of a DICOM file as a viewer would show it, in 8 bits."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image
from pydicom import pixels
from pydicom.dataset import Dataset

from lexiscope.jobs.images.bit_depth import from_colours, used_bits
from lexiscope.jobs.images.dicom.grey import GreyFrame, from_grey
from lexiscope.jobs.images.dicom.parsing import (
    cached_dicom,
    count_frames,
    for_frame,
    is_segmentation,
    numbers,
    read_dicom,
)
from lexiscope.jobs.images.dicom.pixel_data import (
    LOSSY_JPEG,
    Values,
    check_has_pixels,
    stored_values,
)
from lexiscope.jobs.images.faults import ImageFault, frame_index
from lexiscope.jobs.images.formats import Frame
from lexiscope.jobs.images.masks import mask_image

_COLOURS = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")
_GREYS = ("MONOCHROME1", "MONOCHROME2")
_PALETTE = "PALETTE COLOR"
# Each gives a pixel's height and then its width.
_PIXEL_SIZES = (
    "PixelSpacing",
    "ImagerPixelSpacing",
    "NominalScannedPixelSpacing",
    "PixelAspectRatio",
)


def read_frame(content: bytes, frame: int | None, is_mask: bool) -> Frame:
    dataset = cached_dicom(content) if frame or is_mask else read_dicom(io.BytesIO(content))
    if is_segmentation(dataset):
        raise ImageFault("a DICOM segmentation, which is a mask and not an image")
    check_has_pixels(dataset)
    frames = count_frames(dataset)
    index = frame_index(frame, frames, is_mask=is_mask)
    colours = dataset.get("PhotometricInterpretation")
    if colours not in (*_GREYS, *_COLOURS, _PALETTE):
        raise ImageFault("DICOM in a colour space other than grey, RGB, full-range YBR or palette")
    values = stored_values(dataset, index)
    if (values.ndim == 3) != (colours in _COLOURS):
        raise ImageFault(f"damaged DICOM: its Samples per Pixel do not fit {colours}")
    if is_mask:
        is_jpeg = dataset.file_meta.TransferSyntaxUID in LOSSY_JPEG
        return Frame(mask_image(values), frames, is_jpeg=is_jpeg)
    if colours == _PALETTE:
        picture = _from_palette(values, dataset)
    elif colours not in _COLOURS:
        picture = from_grey(content, GreyFrame(dataset, index, values))
    elif dataset.BitsStored < 16:
        picture = from_colours(values, dataset.BitsStored)
    else:
        picture = from_colours(values, _colour_bits(content) if frames > 1 else None)
    return Frame(picture, frames, pixel_aspect=_pixel_aspect(dataset, index))


@lru_cache(1)
def _colour_bits(content: bytes) -> int:
    """Of all the frames, so that a dark one stays dark."""
    dataset = cached_dicom(content)
    return used_bits(
        max(int(stored_values(dataset, i).max()) for i in range(count_frames(dataset)))
    )


def _pixel_aspect(dataset: Dataset, index: int) -> float:
    for holder in (for_frame(dataset, index, "PixelMeasuresSequence"), dataset):
        for name in _PIXEL_SIZES:
            size = numbers(holder, name)
            if len(size) == 2 and min(size) > 0:
                return size[0] / size[1]
    return 1.0


def _from_palette(values: Values, dataset: Dataset) -> Image.Image:
    entries, first, _ = dataset.RedPaletteColorLookupTableDescriptor
    entries = entries or 2**16
    table = pixels.apply_color_lut(first + np.arange(entries), dataset)[:, :3]
    if table.dtype == np.uint8 and entries > 256:
        raise ImageFault("DICOM with a palette of over 256 8-bit colours, which pydicom misreads")
    # Some scanners put 8-bit colours in 16-bit entries.
    table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
    return Image.fromarray(table[(values.astype(np.intp) - first).clip(0, entries - 1)])
