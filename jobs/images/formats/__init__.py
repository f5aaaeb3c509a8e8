"""Image formats. Each file here defines `FORMAT`. A file's bytes choose its format, not its name.

Every decoding process imports them all, so each imports its library only inside its functions.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import IO, NamedTuple

from PIL import Image, UnidentifiedImageError

from lexiscope.jobs.images.bit_depth import Window
from lexiscope.jobs.images.faults import MAX_FRAMES, ImageFault
from lexiscope.store.common.plugins import Plugins

SIGNATURE_BYTES = 512


class Place(NamedTuple):
    """Where a file's frames lie in a volume, and how they are to be shown."""

    # For each frame. They rise to the patient's head, back or left. Empty if they are not known.
    positions: Sequence[float] = ()
    orientation: int | None = None  # as EXIF numbers the turn that sets them upright
    # The file's own black and white; empty if it has a curve, and None if it has no one window.
    window: Sequence[float] | None = None
    may_be_ct: bool = False


class Header(NamedTuple):
    """What `add` must know of a file before any pixel is decoded."""

    is_dicom: bool = False
    frames: int = 1  # 0 for a segmentation, which is not an image
    patient: bytes = b""
    is_whole: bool = True  # if not, the next `add` reads it again
    # Equal in the DICOM files of one volume. It begins with a space if the series has no UID.
    series: bytes = b""
    place: Place = Place()


class Frame(NamedTuple):
    """One picture of an image file or a mask file."""

    image: Image.Image
    frames: int = 1  # of the whole file
    orientation: int | None = None  # the EXIF tag
    is_turned: bool = False  # the library has already applied the orientation
    pixel_aspect: float = 1.0  # a pixel's height over its width
    is_jpeg: bool = False
    is_segmentation: bool = False  # then the image is true exactly inside the region


@dataclass(frozen=True)
class Format:
    names: Sequence[str]  # for messages
    # In lower case, with the dot. `add` takes the files that have them from a folder or a tar file.
    endings: Sequence[str]
    # Given the first SIGNATURE_BYTES. The one format that has None gets all unrecognised files.
    recognises: Callable[[bytes], bool] | None
    # Given the file's bytes, the frame as `frame_index` takes it, and whether the file is a mask.
    read_frame: Callable[[bytes, int | None, bool], Frame]
    read_header: Callable[[IO[bytes]], Header] = lambda _: Header()
    # The endings of files that hold one picture, whose headers `add` does not read.
    single_frame_endings: Sequence[str] = ()
    # Given a mask's bytes, the frame and its image's bytes. None means an ordinary mask.
    read_segmentation: Callable[[bytes, int | None, bytes], Frame | None] = lambda *_: None
    # Given the file's bytes and the frame. Only a format whose header gives a place needs it.
    read_in_window: Callable[[bytes, int | None, Window], Frame] | None = None
    describe_damage: Callable[[Exception], str] = "damaged image: {}".format


@cache
def _formats() -> list[Format]:
    formats = Plugins[Format](__name__, "FORMAT").values()
    return sorted(formats, key=lambda format: format.recognises is None)


def _format_of(content: bytes) -> Format:
    start = content[:SIGNATURE_BYTES]
    return next(f for f in _formats() if f.recognises is None or f.recognises(start))


@cache
def image_endings() -> frozenset[str]:
    return frozenset(ending for format in _formats() for ending in format.endings)


@cache
def single_frame_endings() -> frozenset[str]:
    return frozenset(ending for format in _formats() for ending in format.single_frame_endings)


def without_warnings() -> AbstractContextManager[None]:
    """Libraries warn of odd metadata. This acts on the whole process, so put it around threads."""
    return warnings.catch_warnings(action="ignore")


def read_header(stream: IO[bytes]) -> Header:
    """A bad file counts as one picture, so that `embed` gives it one failure, with the cause."""
    format = _format_of(stream.read(SIGNATURE_BYTES))
    stream.seek(0)
    try:
        header = format.read_header(stream)
    except UnidentifiedImageError:
        return Header()
    except Exception:  # the libraries raise many kinds
        return Header(is_whole=False)
    return header if header.frames <= MAX_FRAMES else header._replace(frames=1, place=Place())


def read_frame(
    content: bytes, frame: int | None, mask_of: bytes | None = None, window: Window | None = None
) -> Frame:
    """Read an image, or a mask if `mask_of` gives its image's bytes. Errors become faults."""
    format = _format_of(content)
    try:
        with without_warnings():
            if window and format.read_in_window:
                return format.read_in_window(content, frame, window)
            if mask_of is None:
                return format.read_frame(content, frame, False)
            segmentation = format.read_segmentation(content, frame, mask_of)
            return segmentation or format.read_frame(content, frame, True)
    except (ImageFault, MemoryError, ImportError):
        raise
    except UnidentifiedImageError:
        raise ImageFault(_describe_unknown(content)) from None
    except Exception as error:  # the libraries raise many kinds on a damaged file
        raise ImageFault(format.describe_damage(error)) from None


def _describe_unknown(content: bytes) -> str:
    if not content:
        return "empty file"
    if content.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the image; run `git lfs pull`"
    names = ", ".join(name for format in _formats() for name in format.names)
    return f"not an image in a supported format ({names})"
