"""From the bytes of an image and its masks to an upright, 8-bit, cropped picture."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from lexiscope.jobs.decoding.files import Opened, open_image
from lexiscope.jobs.decoding.grey import stretched
from lexiscope.jobs.decoding.inputs import ImageFault, ImageInput
from lexiscope.jobs.decoding.raster import DEEP_GREY_MODES, ORIENTATION

_SIDEWAYS = (5, 6, 7, 8)
_WHITE_IS_ZERO = 0


def decode_picture(image_input: ImageInput, contents: Sequence[bytes]) -> Image.Image:
    """The picture in mode L or RGB, cut to its masks' bounding box and margin."""
    if not image_input.masks:
        return _upright(contents[0], image_input.frame, is_mask=False).image
    picture, inside = decode_with_mask(image_input, contents)
    return picture.crop(bounding_box(inside, image_input.margin)) if inside.any() else picture


def decode_with_mask(
    image_input: ImageInput, contents: Sequence[bytes]
) -> tuple[Image.Image, NDArray[np.bool_]]:
    """The whole picture, and which of its pixels are inside any of its masks."""
    picture = _upright(contents[0], image_input.frame, is_mask=False)
    inside = np.zeros(picture.image.size[::-1], dtype=bool)
    for mask, content in zip(image_input.masks, contents[1:], strict=True):
        try:
            inside |= _mask_pixels(_upright(content, image_input.frame, is_mask=True), picture)
        except ImageFault as fault:
            raise image_input.mask_fault(mask, fault) from fault
    return picture.image, inside


def _upright(content: bytes, frame: int | None, *, is_mask: bool) -> Opened:
    """Converted, and turned as its orientation tag says."""
    opened = open_image(content, frame, is_mask=is_mask)
    converted = (_not_black if is_mask else _eight_bit)(opened.image)
    # Pillow has already turned a TIFF.
    orientation = None if opened.image.format == "TIFF" else opened.orientation
    return opened._replace(image=_turned(converted, orientation))


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode in DEEP_GREY_MODES:
        return _scaled(image)
    # Grey stays one channel: resizing it gives the same values as RGB, in a third of the time.
    return _without_alpha(image, "L" if image.mode in ("1", "L", "LA") else "RGB")


def _without_alpha(image: Image.Image, mode: str) -> Image.Image:
    image.info.pop("transparency", None)
    return image if image.mode == mode else image.convert(mode)


def _scaled(image: Image.Image) -> Image.Image:
    """Stretch deep grey from its own minimum to its maximum; Pillow would clip it at 255."""
    # Pillow inverts an 8-bit TIFF whose zero is white, but not a deeper one.
    zero = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
    return stretched(np.asarray(image), inverted=zero == _WHITE_IS_ZERO)


def _turned(image: Image.Image, orientation: int | None) -> Image.Image:
    if orientation in (None, 1):
        return image
    turned = image.copy()
    turned.info = {}
    turned.getexif()[ORIENTATION] = orientation
    ImageOps.exif_transpose(turned, in_place=True)
    return turned


def _mask_pixels(opened: Opened, picture: Opened) -> NDArray[np.bool_]:
    if opened.frames not in (1, picture.frames):
        raise ImageFault(f"the mask has {opened.frames:,} frames and the image {picture.frames:,}")
    mask, size, orientation = opened.image, picture.image.size, picture.orientation
    # A mask turns with its image, unless its own tag or its size shows that it is upright.
    stored_size = size[::-1] if orientation in _SIDEWAYS else size
    if opened.orientation is None and mask.size == stored_size:
        mask = _turned(mask, orientation)
    if mask.size != size:
        raise ImageFault(
            f"the mask is {mask.width} × {mask.height} and the image {size[0]} × {size[1]}"
        )
    return np.asarray(mask)


def _not_black(mask: Image.Image) -> Image.Image:
    values = np.asarray(mask if mask.mode in DEEP_GREY_MODES else _eight_bit(mask))
    inside = np.atleast_3d(values).any(axis=2)
    # One flat colour says nothing, so a shape drawn only in its transparency is the mask.
    if mask.mode in ("LA", "RGBA") and inside.all() == inside.any():
        opaque = np.asarray(mask.getchannel("A")) > 0
        inside = inside if opaque.all() else opaque
    return Image.fromarray(inside)


def bounding_box(inside: NDArray[np.bool_], margin: int) -> tuple[int, int, int, int]:
    """Left, top, right and bottom; the last two are one past the end."""
    rows, columns = np.flatnonzero(inside.any(axis=1)), np.flatnonzero(inside.any(axis=0))
    height, width = inside.shape
    return (
        max(int(columns[0]) - margin, 0),
        max(int(rows[0]) - margin, 0),
        min(int(columns[-1]) + 1 + margin, width),
        min(int(rows[-1]) + 1 + margin, height),
    )
