"""JPEG, PNG and the other everyday formats, which Pillow reads."""

import io
from functools import lru_cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from lexiscope.jobs.images import png
from lexiscope.jobs.images.bit_depth import from_colours, stretched
from lexiscope.jobs.images.faults import (
    MAX_FRAMES,
    MAX_PIXELS,
    ImageFault,
    check_pixels,
    frame_index,
)
from lexiscope.jobs.images.formats import Format, Frame, Header
from lexiscope.jobs.images.masks import mask_image

# Pillow's other readers include ones that start outside programs.
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "JPEG2000", "PPM")
# Reading their headers would double the requests for most sources. One with several frames fails.
_SINGLE_FRAME_ENDINGS = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".jp2", ".pgm", ".ppm")


def _read_frame(content: bytes, frame: int | None, is_mask: bool) -> Frame:
    try:
        image = _open_lazily(io.BytesIO(content))
        frames = _cached_count(content) if frame else _count_frames(image)
        image.seek(frame_index(frame, frames, is_mask=is_mask))
        check_pixels(*image.size)
        bits = _colour_bits(image, content) if frames == 1 else 8
        if image.format == "PNG":
            png.predecode(image, content)
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        image.load()
    except Image.DecompressionBombError:
        raise ImageFault(f"has more than the limit of {MAX_PIXELS:,} pixels") from None
    result = Frame(image, frames, orientation, is_jpeg=image.format in ("JPEG", "MPO"))
    # Pillow keeps the top byte of deep colour, which leaves 12 bits in 16 nearly black. In
    # JPEG 2000 it also rounds white up to black.
    if bits <= 8 or (image.format == "PNG" and np.asarray(image)[..., :3].max() >= 64):
        return result
    values = _deep_samples(image, content)
    if is_mask:
        return result._replace(image=mask_image(values))
    if values.shape[2] < 3:
        return result._replace(image=stretched(values[..., 0]))
    return result._replace(image=from_colours(values[..., :3], bits if bits < 16 else None))


def _open_lazily(stream: IO[bytes]) -> ImageFile.ImageFile:
    return Image.open(stream, formats=_PILLOW_FORMATS)


def _count_frames(image: Image.Image) -> int:
    # A camera's MPO file is one photograph with its previews.
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return 1
    return min(getattr(image, "n_frames", 1), MAX_FRAMES + 1)


@lru_cache(2)  # an image and its mask, whose frames come one after another
def _cached_count(content: bytes) -> int:
    return _count_frames(_open_lazily(io.BytesIO(content)))


def _colour_bits(image: ImageFile.ImageFile, content: bytes) -> int:
    """The stored depth of colours that Pillow cuts to 8 bits. Call it before `image.load`."""
    if image.mode not in ("RGB", "RGBA"):
        return 8
    if image.format == "JPEG2000":  # the size segment has the first component's depth, less one
        return content[content.index(b"\xff\x4f\xff\x51") + 42] % 128 + 1
    codec, *_, arguments = image.tile[0] if image.tile else ("", "")
    if image.format == "PPM":
        return 16 if codec == "ppm" and "65535" in str(arguments) else 8
    return 16 if image.format == "PNG" and ";16" in str(arguments) else 8


def _deep_samples(image: Image.Image, content: bytes) -> NDArray[Any]:
    if image.format == "PPM":
        start = _open_lazily(io.BytesIO(content)).tile[0].offset
        samples = np.frombuffer(content, ">u2", 3 * image.width * image.height, start)
        return samples.reshape(image.height, image.width, 3)
    from imagecodecs import jpeg2k_decode, png_decode

    return np.asarray(png_decode(content) if image.format == "PNG" else jpeg2k_decode(content))


FORMAT = Format(
    names=_PILLOW_FORMATS,
    endings=[*_SINGLE_FRAME_ENDINGS, ".gif", ".webp"],
    recognises=None,  # Pillow does that itself
    read_frame=_read_frame,
    read_header=lambda stream: Header(frames=_count_frames(_open_lazily(stream))),
    single_frame_endings=_SINGLE_FRAME_ENDINGS,
)
