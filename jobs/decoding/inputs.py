"""An image file with its masks, and the hash that keys its vectors."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

# Raise this whenever a file that decoded before would give other pixels: every image is then
# embedded again. tests/jobs/test_decoding.py pins the pixels of this version.
DECODER_VERSION = 1
MOST_FILE_BYTES = 2 * 1024**3

_Result = TypeVar("_Result")


class ImageFault(Exception):
    """One image cannot be used. A passing fault may be gone by the next run."""

    def __init__(self, reason: str, *, passing: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.passing = passing

    def bare(self) -> "ImageFault":
        """A copy with no traceback, light enough to keep for each of a million files."""
        return ImageFault(self.reason, passing=self.passing)


@dataclass(frozen=True, slots=True)
class ImageInput:
    path: str
    masks: Sequence[str]
    margin: int

    def fingerprint(self) -> str:
        """Changes whenever the hash might, and costs only a `stat` for each file."""
        marks = [f"{s.st_size}:{s.st_mtime_ns}:{s.st_ctime_ns}" for s in self._each(_stat)]
        return " ".join([f"v{DECODER_VERSION}", f"m{self.margin}", *marks])

    def read(self) -> list[bytes]:
        """The bytes of the image, then of each mask."""
        return self._each(_read)

    def wait_until_settled(self) -> None:
        """Outwait the clock tick of the last write: a second write in it would leave no mark."""
        for status in self._each(_stat):
            whole_seconds = status.st_ctime_ns % 10**9 == 0
            tick = 2.0 if whole_seconds else 0.02
            age = time.time() - status.st_ctime
            if 0 <= age < tick:
                time.sleep(tick - age)

    def hashes(self, contents: Sequence[bytes]) -> tuple[str, str]:
        """The hash of the image's bytes, and the hash of all that decides its pixels."""
        image, *masks = (hashlib.sha256(content).hexdigest() for content in contents)
        crop = [f"margin {self.margin}", *sorted(set(masks))] if masks else []
        recipe = "\n".join([f"decoder {DECODER_VERSION}", image, *crop])
        return image, hashlib.sha256(recipe.encode()).hexdigest()

    def mask_fault(self, mask: str, fault: ImageFault) -> ImageFault:
        return ImageFault(f"mask {mask} of {self.path}: {fault.reason}", passing=fault.passing)

    def _each(self, action: Callable[[str], _Result]) -> list[_Result]:
        results = [action(self.path)]
        for mask in self.masks:
            try:
                results.append(action(mask))
            except ImageFault as fault:
                raise self.mask_fault(mask, fault) from fault
        return results


def _stat(path: str) -> os.stat_result:
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path for each file would double a nightly check
    except OSError as error:
        raise _unreadable(path, error) from error
    if not stat.S_ISREG(status.st_mode):
        raise ImageFault("not a regular file", passing=True)
    if status.st_size > MOST_FILE_BYTES:
        raise ImageFault(
            f"{status.st_size:,} bytes; the limit is {MOST_FILE_BYTES:,}", passing=True
        )
    return status


def _read(path: str) -> bytes:
    _stat(path)
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise _unreadable(path, error) from error


def _unreadable(path: str, error: OSError) -> ImageFault:
    if isinstance(error, FileNotFoundError):
        reason = "broken link" if Path(path).is_symlink() else "file not found"
    else:
        reason = f"cannot be read: {error.strerror}"
    return ImageFault(reason, passing=True)
