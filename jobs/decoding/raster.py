"""The formats that Pillow reads, TIFF apart."""

import io
from functools import lru_cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from lexiscope.jobs.decoding.colour import from_colours
from lexiscope.jobs.decoding.grey import stretched
from lexiscope.jobs.decoding.inputs import ImageFault
from lexiscope.jobs.decoding.limits import MOST_FRAMES, MOST_PIXELS, check_pixels, frame_index
from lexiscope.jobs.decoding.masks import mask_image
from lexiscope.jobs.decoding.opened import Opened

# Pillow's other readers include ones that start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "JPEG2000", "PPM")


def open_raster(content: bytes, frame: int | None, *, is_mask: bool) -> Opened:
    try:
        image = open_lazily(io.BytesIO(content))
        frames = _kept_count(content) if frame else count_frames(image)
        image.seek(frame_index(frame, frames, is_mask=is_mask))
        check_pixels(*image.size)
        is_deep = frames == 1 and _is_16_bit_colour(image, content)
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        image.load()
    except UnidentifiedImageError:
        raise ImageFault(_what_else(content)) from None
    except Image.DecompressionBombError:
        raise ImageFault(f"more than the limit of {MOST_PIXELS:,} pixels") from None
    opened = Opened(image, frames, orientation, is_jpeg=image.format in ("JPEG", "MPO"))
    # Pillow keeps only the top byte of 16-bit colour, which leaves 12-bit data nearly black.
    if not is_deep or np.asarray(image.convert("RGB")).max() >= 64:
        return opened
    values = _all_16_bits(image, content)
    if is_mask:
        return opened._replace(image=mask_image(values))
    is_grey = values.shape[2] < 3
    return opened._replace(
        image=stretched(values[..., 0]) if is_grey else from_colours(values[..., :3])
    )


def open_lazily(stream: IO[bytes]) -> ImageFile.ImageFile:
    return Image.open(stream, formats=_FORMATS)


def count_frames(image: Image.Image) -> int:
    # A camera's MPO file is one photograph with its previews.
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return 1
    return min(getattr(image, "n_frames", 1), MOST_FRAMES + 1)


@lru_cache(2)  # an image and its mask, whose frames come one after another
def _kept_count(content: bytes) -> int:
    return count_frames(open_lazily(io.BytesIO(content)))


def _is_16_bit_colour(image: ImageFile.ImageFile, content: bytes) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "JPEG2000":  # the size segment has the first component's depth, less one
        return content[content.index(b"\xff\x4f\xff\x51") + 42] == 15
    if image.format == "PPM":
        return any(tile.codec_name == "ppm" and "65535" in str(tile.args) for tile in image.tile)
    return image.format == "PNG" and any(";16" in str(tile.args) for tile in image.tile)


def _all_16_bits(image: Image.Image, content: bytes) -> NDArray[Any]:
    if image.format == "PPM":
        start = open_lazily(io.BytesIO(content)).tile[0].offset
        samples = np.frombuffer(content, ">u2", 3 * image.width * image.height, start)
        return samples.reshape(image.height, image.width, 3)
    from imagecodecs import jpeg2k_decode, png_decode

    values: NDArray[Any] = png_decode(content) if image.format == "PNG" else jpeg2k_decode(content)
    return values


def _what_else(content: bytes) -> str:
    if not content:
        return "empty file"
    if content.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the image; run `git lfs pull`"
    return f"not an image in a supported format (DICOM, TIFF, {', '.join(_FORMATS)})"
