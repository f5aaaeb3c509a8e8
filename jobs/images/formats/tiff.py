"""TIFF. tifffile reads separate channels and deep samples; Pillow reads palettes and CMYK."""

from __future__ import annotations

import io
import logging
import math
from functools import lru_cache
from itertools import islice
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from lexiscope.jobs.images.bit_depth import from_colours, stretched, used_bits
from lexiscope.jobs.images.faults import MAX_FRAMES, ImageFault, check_pixels, frame_index
from lexiscope.jobs.images.formats import Format, Frame, Header
from lexiscope.jobs.images.masks import mask_image

if TYPE_CHECKING:
    from tifffile import TiffFrame, TiffPage, TiffPageSeries

# Values of the tags NewSubfileType, PhotometricInterpretation, Compression and ExtraSamples.
_PREVIEW_OR_TRANSPARENCY = 0b101
_GREY_OR_RGB, _WHITE_IS_ZERO, _CMYK = (0, 1, 2), 0, 5
_JPEG = (6, 7)
_ASSOCIATED_ALPHA, _UNASSOCIATED_ALPHA = 1, 2
_MAX_CHANNELS = 4

# The pages of one frame: one page, or a page for each channel.
_Pages = list["TiffPage | TiffFrame"]

# Otherwise its remarks on odd metadata would be printed among the notes of `add`.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def _read_frame(content: bytes, frame: int | None, is_mask: bool) -> Frame:
    frames = _cached_frames(content) if frame else _list_frames(io.BytesIO(content))
    pages = frames[frame_index(frame, len(frames), is_mask=is_mask)]
    first = _tags(pages[0])
    check_pixels(first.imagewidth, first.imagelength)
    if (channels := len(pages) * first.samplesperpixel) > _MAX_CHANNELS:
        raise ImageFault(
            f"a TIFF with {channels:,} channels, which is more than RGBA; "
            "save the channels that you need as grey or RGB"
        )
    if first.imagedepth > 1:
        raise ImageFault("a TIFF with a volume in one page; save it with a page for each slice")
    if by_pillow := len(pages) == 1 and _is_for_pillow(first):
        from PIL.TiffImagePlugin import TiffImageFile

        image: Image.Image = TiffImageFile(io.BytesIO(content))
        image.seek(pages[0].index)
        image.load()
    else:
        values = _samples(pages)
        if is_mask:
            image = mask_image(values)
        elif values.shape[2:] >= (3,):
            image = from_colours(values[..., :3], _colour_bits(content, first, len(frames)))
        else:
            image = _from_grey(np.atleast_3d(values)[..., 0], first)
    orientation = first.tags.valueof(ExifTags.Base.Orientation)
    return Frame(image, len(frames), orientation, by_pillow, is_jpeg=first.compression in _JPEG)


def _list_frames(stream: IO[bytes]) -> list[_Pages]:
    """Past the limit on frames, it stops counting."""
    from tifffile import TiffFile

    tiff = TiffFile(stream, _multifile=False)
    pages: _Pages = list(islice(tiff.pages, _MAX_CHANNELS * MAX_FRAMES + 1))
    frames = [[page] for page in pages if not _tags(page).subfiletype & _PREVIEW_OR_TRANSPARENCY]
    if len(pages) > _MAX_CHANNELS * MAX_FRAMES:
        return frames
    # tifffile stops without an error at a page that lies beyond the end of the file.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if not pages or any(tiff.filehandle.read(tiff.tiff.offsetsize)):
        raise ImageFault("damaged TIFF: some of its pages are missing")
    if tiff.is_ome or tiff.is_imagej or tiff.is_shaped:
        if any(series.is_truncated for series in tiff.series):
            raise ImageFault("a TIFF stack with one page for all its slices; save it as OME-TIFF")
        if any("C" in series.axes for series in tiff.series):
            return [frame for series in tiff.series for frame in _by_channel(series)]
    return frames or [[pages[0]]]


@lru_cache(2)  # an image and its mask, whose frames come one after another
def _cached_frames(content: bytes) -> list[_Pages]:
    return _list_frames(io.BytesIO(content))


def _by_channel(series: TiffPageSeries) -> list[_Pages]:
    pages = [page for page in series if page is not None]
    if len(pages) < len(series):
        raise ImageFault("an OME-TIFF that lacks some of its planes; save it as one file")
    sizes = {
        axis: size
        for axis, size in zip(series.axes, series.shape, strict=True)
        if axis not in "YXS"
    }
    if "C" not in sizes or math.prod(sizes.values()) != len(pages):  # a page has all its channels
        return [[page] for page in pages]
    positions = np.arange(len(pages)).reshape(list(sizes.values()))
    rows = np.moveaxis(positions, list(sizes).index("C"), -1).reshape(-1, sizes["C"])
    return [[pages[position] for position in row] for row in rows]


def _tags(page: TiffPage | TiffFrame) -> TiffPage:
    return page.keyframe or page.aspage()


def _is_for_pillow(page: TiffPage) -> bool:
    """Pillow misreads or refuses many kinds of signed, deep or planar samples."""
    if page.bitspersample > 8:
        is_plain = page.photometric in _GREY_OR_RGB
        if not is_plain and (page.photometric != _CMYK or page.axes != "YXS"):
            raise ImageFault("a TIFF of over 8 bits that is neither grey nor RGB; save it as RGB")
        return not is_plain
    return (
        page.photometric not in _GREY_OR_RGB
        or page.bitspersample < 8
        or page.compression in _JPEG
        or _ASSOCIATED_ALPHA in page.extrasamples
    )


def _samples(pages: _Pages) -> NDArray[Any]:
    """Height × width, with any channels last."""
    planes = []
    for page in pages:
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > page.parent.filehandle.size:
            raise ImageFault("damaged TIFF: its pixel data is truncated")
        values = page.asarray(maxworkers=1)
        planes.append(np.moveaxis(values, 0, -1) if _tags(page).axes[0] == "S" else values)
    if planes[0].dtype.kind == "c":
        raise ImageFault("a TIFF of complex numbers; save their magnitude")
    values = planes[0] if len(planes) == 1 else np.dstack(planes)
    if values.shape[2:] == (2,) and _UNASSOCIATED_ALPHA not in _tags(pages[0]).extrasamples:
        return np.dstack([values, np.zeros_like(values[..., 0])])  # two stains, as red and green
    return values


def _from_grey(values: NDArray[Any], page: TiffPage) -> Image.Image:
    is_inverted = page.photometric == _WHITE_IS_ZERO
    if values.dtype == np.uint8:
        return Image.fromarray(~values if is_inverted else values)
    return stretched(values, inverted=is_inverted)


def _colour_bits(content: bytes, page: TiffPage, frames: int) -> int | None:
    if page.bitspersample < 16:
        return page.bitspersample
    return _bits_of_all_frames(content) if frames > 1 else None


@lru_cache(1)
def _bits_of_all_frames(content: bytes) -> int:
    """One depth for the whole file, so that a dark frame stays dark."""
    brightest = 0
    for pages in _cached_frames(content):
        check_pixels(_tags(pages[0]).imagewidth, _tags(pages[0]).imagelength)
        brightest = max(brightest, int(np.atleast_3d(_samples(pages))[..., :3].max()))
    return used_bits(brightest)


FORMAT = Format(
    names=["TIFF"],
    endings=[".tif", ".tiff"],
    recognises=lambda start: start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")),
    read_frame=_read_frame,
    read_header=lambda stream: Header(frames=len(_list_frames(stream))),
)
