"""The formats that Pillow reads, less the files that it would read wrongly."""

import io
from functools import lru_cache
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from lexiscope.jobs.decoding.grey import check_finite
from lexiscope.jobs.decoding.inputs import ImageFault
from lexiscope.jobs.decoding.limits import MOST_FRAMES, MOST_PIXELS, check_pixels, frame_index

# Pillow's other readers include ones that start outside programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "JPEG2000", "PPM")
DEEP_GREY_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
ORIENTATION = ExifTags.Base.Orientation
_UNSIGNED, _SIGNED = 1, 2
_PREVIEW_OR_TRANSPARENCY = 0b101  # bits of a TIFF page's NewSubfileType


def open_raster(
    content: bytes, frame: int | None, *, is_mask: bool
) -> tuple[Image.Image, int | None, int]:
    """The loaded frame, its orientation tag, and how many frames the file has."""
    try:
        image = open_lazily(io.BytesIO(content))
        pages = _kept_pages(content) if frame else pages_of(image)
        image.seek(pages[frame_index(frame, len(pages), is_mask=is_mask)])
        check_pixels(*image.size)
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            _check_tiff_samples(image)
        deep_colour = _is_deep_colour(image)
        orientation = image.getexif().get(ORIENTATION)
        image.load()
    except UnidentifiedImageError:
        raise ImageFault(_what_else(content)) from None
    except Image.DecompressionBombError:
        raise ImageFault(f"more than the limit of {MOST_PIXELS:,} pixels") from None
    # Pillow keeps only the top byte of 16-bit colour, which leaves 12-bit data nearly black.
    if deep_colour and np.asarray(image.convert("RGB")).max() < 64:
        raise ImageFault("16-bit colour that uses little of its range; save it as 16-bit grey")
    if image.mode == "F":
        check_finite(np.asarray(image))
    return image, orientation, len(pages)


def open_lazily(stream: IO[bytes]) -> ImageFile.ImageFile:
    return Image.open(stream, formats=_FORMATS)


def pages_of(image: Image.Image) -> list[int]:
    """The pages that are frames. Past the limit on frames, it stops counting."""
    # A camera's MPO file is one photograph with its previews.
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return [0]
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return list(range(min(getattr(image, "n_frames", 1), MOST_FRAMES + 1)))
    pages = []
    for page in range(2 * MOST_FRAMES + 2):
        try:
            image.seek(page)
        except EOFError:
            break
        if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_TRANSPARENCY:
            pages.append(page)
    return pages or [0]


@lru_cache(2)  # an image and its mask, whose frames come one after another
def _kept_pages(content: bytes) -> list[int]:
    return pages_of(open_lazily(io.BytesIO(content)))


def _is_deep_colour(image: ImageFile.ImageFile) -> bool:
    if image.mode in DEEP_GREY_MODES or image.format == "BMP":
        return False
    # A PPM file of 8 bits is read as raw bytes.
    return any(";16" in str(tile.args) or tile.codec_name == "ppm" for tile in image.tile)


def _check_tiff_samples(tiff: TiffImagePlugin.TiffImageFile) -> None:
    """Pillow reads these kinds without complaint, and gives wrong values."""
    tags = tiff.tag_v2
    bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))[0]
    kind = tags.get(TiffImagePlugin.SAMPLEFORMAT, (_UNSIGNED,))[0]
    swapped = tags.prefix == b"MM" and tiff.info["compression"] != "raw" and tiff.mode in ("I", "F")
    if swapped or (bits, kind) in ((8, _SIGNED), (32, _UNSIGNED)):
        raise ImageFault(
            f"a TIFF whose {bits}-bit samples cannot be read reliably; "
            "save it as little-endian unsigned 16-bit, or float"
        )


def _what_else(content: bytes) -> str:
    if not content:
        return "empty file"
    if content.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the image; run `git lfs pull`"
    return f"not an image in a supported format (DICOM, {', '.join(_FORMATS)})"
