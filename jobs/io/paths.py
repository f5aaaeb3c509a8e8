"""Whole files, named by a local path or by `s3://bucket/key`. Every error is an `OSError`."""

import io
import os
import posixpath
import stat
from pathlib import Path
from typing import IO, NamedTuple

from lexiscope.store.common.errors import LexiscopeError

S3_PREFIX = "s3://"

_MAX_WHOLE_FILE_BYTES = 1024**3


class Stamp(NamedTuple):
    """Changes whenever the file's bytes might."""

    size: int
    modified_ns: int
    changed_ns: int

    def __str__(self) -> str:
        return f"{self.size}:{self.modified_ns}:{self.changed_ns}"


def is_remote(path: str) -> bool:
    return path.startswith(S3_PREFIX)


def absolute(path: str) -> str:
    """The one spelling that identifies a source or a root."""
    if is_remote(path):
        return path.rstrip("/")
    local = Path(path).expanduser()
    # A linked manifest's paths are relative to the link, not to the file behind it.
    return str(local.resolve() if local.is_dir() else local.parent.resolve() / local.name)


def join(base: str, path: str) -> str:
    if is_remote(path):
        return path
    if is_remote(base) and not path.startswith("/"):
        return S3_PREFIX + posixpath.normpath(f"{base.removeprefix(S3_PREFIX)}/{path}")
    return posixpath.normpath(posixpath.join(base, path))


def ending(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def is_folder(path: str) -> bool:
    if is_remote(path):
        from lexiscope.jobs.io import s3

        return s3.is_folder(path)
    return Path(path).is_dir()


def is_file(path: str) -> bool:
    """Any error other than a missing file is raised."""
    try:
        stamp(path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return False
    return True


def exists(path: str) -> bool:
    return is_folder(path) or is_file(path)


def is_broken_link(path: str) -> bool:
    return os.path.lexists(path) and not os.path.exists(path)  # noqa: PTH110 - Path.exists may raise


def stamp(path: str) -> Stamp:
    if is_remote(path):
        from lexiscope.jobs.io import s3

        size, modified_ns = s3.size_and_time(path)
        return Stamp(size, modified_ns, modified_ns)
    status = os.stat(path)  # noqa: PTH116 - a Path for each file would double a nightly check
    if not stat.S_ISREG(status.st_mode):
        raise (IsADirectoryError if stat.S_ISDIR(status.st_mode) else OSError)("not a regular file")
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def open_file(path: str) -> IO[bytes]:
    """For reading and seeking."""
    if is_remote(path):
        from lexiscope.jobs.io import s3

        return s3.open_object(path)
    stamp(path)  # opening a pipe would wait for ever
    return open(path, "rb")  # noqa: PTH123


def read_bytes(path: Path | str) -> bytes:
    if stamp(str(path)).size > _MAX_WHOLE_FILE_BYTES:
        raise LexiscopeError(f"{path} is larger than the limit of {_MAX_WHOLE_FILE_BYTES:,} bytes")
    with open_file(str(path)) as stream:
        return stream.read()


def read_text(path: Path | str) -> str:
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        text = "\0"
    # UTF-16 with no byte-order mark decodes without complaint, but is full of NULs.
    if "\0" in text:
        raise LexiscopeError(f'{path} is not UTF-8 text; save it as UTF-8 (in Excel, "CSV UTF-8")')
    return text
