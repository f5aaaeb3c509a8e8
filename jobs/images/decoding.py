"""From the bytes of an image and its masks to an upright, 8-bit, cropped picture."""

from collections.abc import Sequence

import numpy as np
from PIL import ExifTags, Image, ImageFilter, ImageOps

from lexiscope.jobs.images.bit_depth import DEEP_GREY_MODES, stretched
from lexiscope.jobs.images.faults import ImageFault, check_pixels
from lexiscope.jobs.images.formats import Frame, read_frame
from lexiscope.jobs.images.loader import ImageInput
from lexiscope.jobs.images.masks import Inside, Region, bounding_box, find_region, looks_like_mask

_SIDEWAYS = (5, 6, 7, 8)

_Size = tuple[int, int]


def decode_picture(image_input: ImageInput, contents: Sequence[bytes]) -> Image.Image:
    """The picture in mode L or RGB, cut to its masks' bounding box and margin."""
    return decode_whole_and_cropped(image_input, contents)[1]


def decode_whole_and_cropped(
    image_input: ImageInput, contents: Sequence[bytes]
) -> tuple[Image.Image, Image.Image]:
    if not image_input.masks:
        whole = _with_square_pixels(_upright_picture(contents[0], image_input))
        return whole, whole
    whole, (inside, _) = decode_with_region(image_input, contents)
    if image_input.margin is None or not inside.any():
        return whole, whole
    return whole, whole.crop(bounding_box(inside, image_input.margin))


def decode_with_region(
    image_input: ImageInput, contents: Sequence[bytes]
) -> tuple[Image.Image, Region]:
    """The whole picture, and which of its pixels are inside any of its masks."""
    stored = _upright_picture(contents[0], image_input)
    picture = _with_square_pixels(stored)
    inside, is_inverted = np.zeros(picture.size[::-1], dtype=bool), False
    for mask, content in zip(image_input.masks, contents[1:], strict=True):
        try:
            opened = read_frame(content, image_input.frame, mask_of=contents[0])
            region = find_region(opened)
            inside |= _fitted_mask(region.inside, opened, stored, picture.size)
            is_inverted |= region.is_inverted
        except ImageFault as fault:
            raise image_input.mask_fault(mask, fault) from fault
    return picture, Region(inside, is_inverted)


def shows_mask(content: bytes, frame: int) -> bool:
    """Judged before its pixels are made square, which would blur the labels."""
    return looks_like_mask(_eight_bit(read_frame(content, frame).image))


def marked_area(image_input: ImageInput, contents: Sequence[bytes]) -> int:
    """The pixels inside its masks, at their own size, so that the image need not be decoded."""
    regions: dict[tuple[int, ...], Inside] = {}
    for content in contents[1:]:
        inside = find_region(read_frame(content, image_input.frame, mask_of=contents[0])).inside
        regions[inside.shape] = inside | regions.get(inside.shape, False)
    return sum(int(np.count_nonzero(inside)) for inside in regions.values())


def _upright_picture(content: bytes, image_input: ImageInput) -> Frame:
    window = image_input.window
    opened = read_frame(
        content, image_input.frame, window=(window[0], window[1]) if window else None
    )
    if turn := image_input.orientation:
        aspect = 1 / opened.pixel_aspect if turn in _SIDEWAYS else opened.pixel_aspect
        opened = opened._replace(orientation=turn, pixel_aspect=aspect)
    return opened._replace(image=_upright(_eight_bit(opened.image), opened))


def _upright(converted: Image.Image, original: Frame) -> Image.Image:
    return converted if original.is_turned else _turned(converted, original.orientation)


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode in DEEP_GREY_MODES:
        return stretched(np.asarray(image))  # Pillow would clip it at 255
    image.info.pop("transparency", None)
    # Grey stays one channel: resizing it gives the same values as RGB, in a third of the time.
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _turned(image: Image.Image, orientation: int | None) -> Image.Image:
    if orientation in (None, 1):
        return image
    turned = image.copy()
    turned.info = {}
    turned.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(turned, in_place=True)
    return turned


def _with_square_pixels(opened: Frame) -> Image.Image:
    """The coarser direction is enlarged, so that no detail is lost."""
    image, aspect = opened.image, opened.pixel_aspect
    if abs(aspect - 1) < 0.01:
        return image
    size = round(image.width * max(1, 1 / aspect)), round(image.height * max(1, aspect))
    check_pixels(*size)
    return image.resize(size, Image.Resampling.BICUBIC)


def _fitted_mask(inside: Inside, opened: Frame, stored: Frame, shown_size: _Size) -> Inside:
    if opened.frames not in (1, stored.frames):
        raise ImageFault(f"the mask has {opened.frames:,} frames and the image {stored.frames:,}")
    mask = _upright(Image.fromarray(inside), opened)
    size = stored.image.size
    # A mask turns with its image, unless its own tag or its size shows that it is upright.
    unturned = size[::-1] if stored.orientation in _SIDEWAYS else size
    is_upright = opened.orientation is not None or mask.size == size != unturned
    if not is_upright and _in_proportion(mask.size, unturned):
        mask = _turned(mask, stored.orientation)
    if mask.size == shown_size:
        return np.asarray(mask)
    if not (_in_proportion(mask.size, size) or _in_proportion(mask.size, shown_size)):
        raise ImageFault(
            f"the mask is {mask.width} × {mask.height} and the image {size[0]} × {size[1]}, "
            "so their proportions differ"
        )
    return _scaled_mask(mask, shown_size)


def _scaled_mask(mask: Image.Image, size: _Size) -> Inside:
    cover = mask.convert("L").resize(size, Image.Resampling.BILINEAR)
    scales = size[0] / mask.width, size[1] / mask.height
    if max(scales) > 1:
        # Otherwise coarse pixels would leave steps in the outline, and a disc a roundness of 0.82.
        radii = [0.6 * min(max(scales), 2 * scale) for scale in scales]
        cover = cover.filter(ImageFilter.GaussianBlur(radii))
    values = np.asarray(cover)
    inside: Inside = values > values.max() // 2
    return inside


def _in_proportion(first: _Size, second: _Size) -> bool:
    """Whether the smaller is the larger scaled down, with a side rounded either way."""
    (width, height), (large_width, large_height) = sorted((first, second))
    # With one side equal it was not scaled but cut, at an unknown position.
    if (width == large_width) != (height == large_height):
        return False
    return abs(width * large_height - height * large_width) < max(large_width, large_height)
