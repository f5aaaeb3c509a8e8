"""From the bytes of an image and its masks to an upright, 8-bit, cropped picture."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from lexiscope.jobs.decoding.files import DEEP_GREY_MODES, ORIENTATION, open_image
from lexiscope.jobs.decoding.inputs import ImageFault, ImageInput

_SIDEWAYS = (5, 6, 7, 8)
_WHITE_IS_ZERO = 0


def decode_picture(image_input: ImageInput, contents: Sequence[bytes]) -> Image.Image:
    """The picture in mode L or RGB, cut to its masks' bounding box and margin."""
    if not image_input.masks:
        return _upright(contents[0], _eight_bit)[0]
    picture, inside = decode_with_mask(image_input, contents)
    return picture.crop(bounding_box(inside, image_input.margin)) if inside.any() else picture


def decode_with_mask(
    image_input: ImageInput, contents: Sequence[bytes]
) -> tuple[Image.Image, NDArray[np.bool_]]:
    """The whole picture, and which of its pixels are inside any of its masks."""
    picture, orientation = _upright(contents[0], _eight_bit)
    inside = np.zeros((picture.height, picture.width), dtype=bool)
    for mask, content in zip(image_input.masks, contents[1:], strict=True):
        try:
            inside |= _mask_pixels(content, orientation, picture.size)
        except ImageFault as fault:
            raise image_input.mask_fault(mask, fault) from fault
    return picture, inside


def _upright(
    content: bytes, convert: Callable[[Image.Image], Image.Image]
) -> tuple[Image.Image, int | None]:
    """The converted picture turned as its orientation tag says, and that tag."""
    image, orientation = open_image(content)
    # Pillow has already turned a TIFF.
    return _turned(convert(image), None if image.format == "TIFF" else orientation), orientation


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
    values = np.array(image, dtype=np.float64)
    # Pillow inverts an 8-bit TIFF whose zero is white, but not a deeper one.
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        values *= -1
    values -= values.min()
    values *= 255 / (values.max() or 1)
    return Image.fromarray(values.round().astype(np.uint8))


def _turned(image: Image.Image, orientation: int | None) -> Image.Image:
    if orientation in (None, 1):
        return image
    turned = image.copy()
    turned.info = {}
    turned.getexif()[ORIENTATION] = orientation
    ImageOps.exif_transpose(turned, in_place=True)
    return turned


def _mask_pixels(
    content: bytes, orientation: int | None, size: tuple[int, int]
) -> NDArray[np.bool_]:
    mask, own_orientation = _upright(content, _not_black)
    # A mask turns with its image, unless its own tag or its size shows that it is upright.
    stored_size = size[::-1] if orientation in _SIDEWAYS else size
    if own_orientation is None and mask.size == stored_size:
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
