"""Loading the bytes of an image and its masks, and the hash that identifies its vectors."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from lexiscope.jobs.images.faults import BROKEN_LINK, CANNOT_READ, NOT_FOUND, ImageFault
from lexiscope.jobs.io.archives import Reader
from lexiscope.jobs.io.paths import is_broken_link
from lexiscope.jobs.io.storage import Stamp

# Raise this whenever a file that decoded before would give other pixels: every image is then
# embedded again. Where only a few kinds of file change, embed/outdated.py does it for those.
# tests/jobs/test_decoding.py pins the pixels of this version.
DECODER_VERSION = 1
# The catalogue's columns that make an `ImageInput`, in its order.
INPUT_COLUMNS = ("path", "masks", "margin", "frame", "pad", "window", "orientation")

_PLAIN = f"v{DECODER_VERSION} m0 "
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class ImageInput(NamedTuple):
    path: str
    masks: Sequence[str]
    margin: int | None  # None if the masks are only measured, and crop nothing
    frame: int | None = None  # from 1; None for a file of one picture
    pad: bool | None = None
    window: Sequence[float] | None = None  # black and white, in place of the file's own
    orientation: int | None = None  # as EXIF numbers the turn that sets a DICOM slice upright

    @property
    def files(self) -> tuple[str, ...]:
        return (self.path, *self.masks)

    def input_hash(self, digests: Sequence[str]) -> str:
        """The hash of everything that decides the pixels, given the hashes of the files."""
        image, *masks = digests
        recipe = [f"decoder {DECODER_VERSION}", image]
        if masks:
            recipe += [f"margin {self.margin}", *sorted(set(masks))]
        if self.frame:
            recipe.append(f"frame {self.frame}")
        return hashlib.sha256("\n".join(recipe + self.display).encode()).hexdigest()

    @property
    def display(self) -> list[str]:
        """In words, whatever is not as usual in how the picture is shown."""
        words = ["pad"] if self.pad else []
        if self.window:
            words.append(f"window {float(self.window[0])} {float(self.window[1])}")
        if self.orientation:
            words.append(f"orientation {self.orientation}")
        return words

    def mask_fault(self, mask: str, fault: ImageFault) -> ImageFault:
        return ImageFault(f"mask {mask} of {self.path}: {fault.reason}", transient=fault.transient)


class Contents(NamedTuple):
    """The bytes of an image and then of each mask, and their hashes."""

    data: list[bytes]
    digests: list[str]


class Loader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._last = threading.local()

    def fingerprint(self, image: ImageInput) -> str:
        """Changes whenever the hash might, and costs only a `stat` for each file."""
        return _fingerprint(image, _each(image, self.stamp))

    def settled_fingerprint(self, image: ImageInput) -> str:
        """Wait for the file clock to tick, so that any later write changes the fingerprint."""
        stamps = _each(image, self.stamp)
        for stamp in stamps:
            whole_seconds = stamp.changed_ns % 10**9 == 0
            tick = 2.0 if whole_seconds else 0.02
            age = time.time() - stamp.changed_ns / 1e9
            if 0 <= age < tick:
                time.sleep(tick - age)
        return _fingerprint(image, stamps)

    def load(self, image: ImageInput) -> Contents:
        if image.frame is None and not image.masks:
            loaded = _each(image, self._hashed)
        else:
            # Otherwise a file would be read and hashed once for each slice that it holds or masks.
            stamps = dict(zip(image.files, _each(image, self.stamp), strict=True))
            last = getattr(self._last, "files", {})
            last = self._last.files = {key: last[key] for key in stamps.items() if key in last}
            loaded = _each(image, lambda path: last.get((path, stamps[path])) or self._hashed(path))
            last.update(zip(((path, stamps[path]) for path in image.files), loaded, strict=True))
        return Contents([data for data, _ in loaded], [digest for _, digest in loaded])

    def can_load(self, image: ImageInput) -> bool:
        try:
            self.load(image)
        except ImageFault:
            return False
        return True

    def _hashed(self, path: str) -> tuple[bytes, str]:
        data = self.read(path)
        return data, hashlib.sha256(data).hexdigest()


def _fingerprint(image: ImageInput, stamps: list[Stamp]) -> str:
    return " ".join([f"v{DECODER_VERSION} m{image.margin}", *map(str, stamps), *image.display])


def in_chunks(
    items: Iterable[_Item], image_of: Callable[[_Item], ImageInput], usual: int, most: int
) -> Iterator[list[_Item]]:
    """A chunk grows to keep a file's frames together, as whoever gets one must load the file."""
    chunk: list[_Item] = []
    for item in items:
        if len(chunk) >= usual and (
            len(chunk) >= most or image_of(item).path != image_of(chunk[-1]).path
        ):
            yield chunk
            chunk = []
        chunk.append(item)
    if chunk:
        yield chunk


def is_plainly_unchanged(path: str, fingerprint: str | None) -> bool:
    """`Loader.fingerprint` for a local file with no mask or `display`, in a third of the time."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return False
    return fingerprint == f"{_PLAIN}{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _each(image: ImageInput, action: Callable[[str], _Result]) -> list[_Result]:
    results: list[_Result] = []
    for path in image.files:
        try:
            results.append(action(path))
        except OSError as error:
            fault = ImageFault(_reason(path, error), transient=True)
            raise (image.mask_fault(path, fault) if results else fault) from error
    return results


def _reason(path: str, error: OSError) -> str:
    if isinstance(error, FileNotFoundError):
        return BROKEN_LINK if is_broken_link(path) else NOT_FOUND
    # Leave out the object's name in a server's message, because reports show reasons.
    return f"{CANNOT_READ}: {error.strerror or str(error).rpartition(': ')[2]}"
