"""Loading the bytes of an image and its masks, and the hash that identifies its vectors."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from lexiscope.jobs.images.faults import BROKEN_LINK, CANNOT_READ, NOT_FOUND, ImageFault
from lexiscope.jobs.io.archives import Reader
from lexiscope.jobs.io.paths import is_broken_link

# Raise this whenever a file that decoded before would give other pixels: every image is then
# embedded again. Where only a few kinds of file change, embed/outdated.py does it for those.
# tests/jobs/test_decoding.py pins the pixels of this version.
DECODER_VERSION = 1
# The catalogue's columns that make an `ImageInput`, in its order.
INPUT_COLUMNS = ("path", "masks", "margin", "frame", "pad")

_PLAIN = f"v{DECODER_VERSION} m0 "
_Result = TypeVar("_Result")


class ImageInput(NamedTuple):
    path: str
    masks: Sequence[str]
    margin: int
    frame: int | None = None  # from 1; None for a file of one picture
    pad: bool | None = None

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
        if self.pad:
            recipe.append("pad")
        return hashlib.sha256("\n".join(recipe).encode()).hexdigest()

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
        stamps = " ".join(map(str, _each(image, self.stamp)))
        return f"v{DECODER_VERSION} m{image.margin} {stamps}{' pad' if image.pad else ''}"

    def settled_fingerprint(self, image: ImageInput) -> str:
        """Wait for the file clock to tick, so that any later write changes the fingerprint."""
        fingerprint = self.fingerprint(image)
        for stamp in _each(image, self.stamp):
            whole_seconds = stamp.changed_ns % 10**9 == 0
            tick = 2.0 if whole_seconds else 0.02
            age = time.time() - stamp.changed_ns / 1e9
            if 0 <= age < tick:
                time.sleep(tick - age)
        return fingerprint

    def load(self, image: ImageInput) -> Contents:
        if image.frame is None:
            return self._contents(image)
        # Otherwise a file would be read and hashed once for each of its frames.
        state = (image.files, self.fingerprint(image))
        if getattr(self._last, "state", None) != state:
            self._last.contents, self._last.state = self._contents(image), state
        contents: Contents = self._last.contents
        return contents

    def can_load(self, image: ImageInput) -> bool:
        try:
            self.load(image)
        except ImageFault:
            return False
        return True

    def _contents(self, image: ImageInput) -> Contents:
        data = _each(image, self.read)
        return Contents(data, [hashlib.sha256(content).hexdigest() for content in data])


def is_plainly_unchanged(path: str, fingerprint: str | None) -> bool:
    """`Loader.fingerprint` for a local file with no mask or padding, in a third of the time."""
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
