"""Opening an image file's bytes, and refusing those that would be read wrongly."""

import io
import warnings

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from lexiscope.jobs.decoding.inputs import ImageFault

MOST_PIXELS = 150_000_000

# Pillow's other readers include ones that start outside programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "JPEG2000", "PPM")
DEEP_GREY_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
ORIENTATION = ExifTags.Base.Orientation
_UNSIGNED, _SIGNED = 1, 2


def open_image(content: bytes) -> tuple[Image.Image, int | None]:
    """The loaded image and its orientation tag."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # sizes are checked below, and odd metadata is no fault
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
            _check_header(image)
            deep_colour = _is_deep_colour(image)
            orientation = image.getexif().get(ORIENTATION)
            image.load()
    except UnidentifiedImageError:
        raise ImageFault(_what_else(content)) from None
    except Image.DecompressionBombError:
        raise ImageFault(f"more than the limit of {MOST_PIXELS:,} pixels") from None
    except (ImageFault, MemoryError):
        raise
    except Exception as error:  # Pillow's readers raise many kinds on a damaged file
        raise ImageFault(f"damaged image: {error}") from error
    # Pillow keeps only the top byte of 16-bit colour, which leaves 12-bit data nearly black.
    if deep_colour and np.asarray(image.convert("RGB")).max() < 64:
        raise ImageFault("16-bit colour that uses little of its range; save it as 16-bit grey")
    if image.mode == "F" and not np.isfinite(np.asarray(image)).all():
        raise ImageFault("holds pixels that are NaN or infinite")
    return image, orientation


def _check_header(image: Image.Image) -> None:
    if image.width * image.height > MOST_PIXELS:
        raise ImageFault(
            f"{image.width} × {image.height} is more than the limit of {MOST_PIXELS:,} pixels"
        )
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        _check_tiff_samples(image)
    # A camera's MPO file is one photograph with its previews.
    if getattr(image, "is_animated", False) and image.format != "MPO":
        raise ImageFault("has several frames; save each frame as a file of its own")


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
    if content[128:132] == b"DICM":
        return "DICOM is not supported; export it as PNG or TIFF"
    return f"not an image in a supported format ({', '.join(_FORMATS)})"
