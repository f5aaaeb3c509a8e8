"""Files and folders, named by a local path or by `s3://bucket/key`. Every error is an `OSError`.

An archive, which is a zip or tar file, is both a file and a folder: `data.zip/train/a.png`.
"""

import errno
import gzip
import io
import os
import posixpath
import re
import threading
import zlib
from pathlib import Path
from typing import IO

from lexiscope.jobs.io import storage
from lexiscope.jobs.io.containers import FormatError, Index, Span, check_size
from lexiscope.jobs.io.containers import tar as tar_files
from lexiscope.jobs.io.containers import zip as zip_files
from lexiscope.jobs.io.storage import S3_PREFIX as S3_PREFIX
from lexiscope.jobs.io.storage import Stamp
from lexiscope.jobs.io.storage import is_remote as is_remote
from lexiscope.store.common.errors import LexiscopeError

_ARCHIVES = {".tar": tar_files, ".zip": zip_files}
_ARCHIVE = re.compile(r"\.(tar|zip)/", re.IGNORECASE)
_ZIP_FOLDER = re.compile(r"(?<![^/])([^/]+)\.zip/(?:\1/)?", re.IGNORECASE)
_MAX_WHOLE_FILE_BYTES = 1024**3
_MAX_CACHED_MEMBERS = 1_000_000
_MIN_CACHED_INDEXES = 4

# In the order of their last use. A fault is kept too, so that a bad file is read only once.
_indexes: dict[tuple[str, Stamp], Index | str] = {}
_indexing = threading.RLock()


class ArchiveError(LexiscopeError, OSError):
    """It refuses a source, or becomes the reason of an image's failure."""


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
    """In lower case. `add` asks this many times for each file, so it avoids `splitext`."""
    dot = path.rfind(".")
    found = path[dot:].lower() if dot > path.rfind("/") + 1 else ""
    return ".nii.gz" if found == ".gz" and path.lower().endswith(".nii.gz") else found


def as_unpacked(path: str) -> str:
    """`train.zip/a.png` and `train.zip/train/a.png` are both `train/a.png`."""
    return _ZIP_FOLDER.sub(r"\1/", path) if ".zip/" in path.lower() else path


def is_archive(path: str) -> bool:
    """By its name alone."""
    return path[-4:].lower() in _ARCHIVES


def is_folder(path: str) -> bool:
    if is_archive(path) and is_file(path):
        return True
    return bool(names_below(path)) if _split(path) else storage.is_folder(path)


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


def names_below(folder: str) -> list[str]:
    """The files at any depth of a folder that is on S3 or in an archive."""
    if inside := _split(f"{folder}/"):
        archive, prefix = inside
        names = index(archive, stamp(archive))
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    if not is_remote(folder):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), folder)
    from lexiscope.jobs.io import s3

    return s3.list_objects(folder)


def stamp(path: str) -> Stamp:
    """A member has the stamp of its archive."""
    return _member(path, *inside)[0] if (inside := _split(path)) else storage.stamp(path)


def open_file(path: str) -> IO[bytes]:
    """For reading and seeking. A member of an archive is held in memory."""
    if not (inside := _split(path)):
        return storage.open_file(path)
    archive, (_, span) = inside[0], _member(path, *inside)
    try:
        check_size(span[1], _MAX_WHOLE_FILE_BYTES)
    except OSError as error:
        raise ArchiveError(f"cannot read {path}: {error}; unpack the archive first") from error
    try:
        with open_file(archive) as stream:
            return io.BytesIO(read_member(archive, stream, span))
    except OSError as error:
        raise ArchiveError(f"cannot read {path}: {error}") from error


def read_member(archive: str, stream: IO[bytes], span: Span) -> bytes:
    check_size(span[1])
    content: bytes = _ARCHIVES[ending(archive)].read_member(stream, span)
    return content


def index(archive: str, current: Stamp) -> Index:
    """An archive's members. They are read once for as long as it has this stamp."""
    key = (archive, current)
    with _indexing:
        if key not in _indexes:
            _indexes[key] = _read_index(archive)
            while (
                len(_indexes) > _MIN_CACHED_INDEXES
                and sum(map(len, _indexes.values())) > _MAX_CACHED_MEMBERS
            ):
                del _indexes[next(iter(_indexes))]
        found = _indexes[key] = _indexes.pop(key)
    if isinstance(found, str):
        raise ArchiveError(f"cannot read {archive}: {found}")
    return found


def _read_index(archive: str) -> Index | str:
    # A disk or server that fails may work the next time, so that is raised and not kept.
    with open_file(archive) as stream:
        try:
            found: Index = _ARCHIVES[ending(archive)].read_index(stream)
        except FormatError as error:
            return str(error)
    return found


def _split(path: str) -> tuple[str, str] | None:
    """The innermost archive that the path leads through, and the rest of the path."""
    for found in reversed(list(_ARCHIVE.finditer(path))):
        if is_file(archive := path[: found.end() - 1]):
            return archive, path[found.end() :]
    return None


def _member(path: str, archive: str, name: str) -> tuple[Stamp, Span]:
    current = stamp(archive)
    if span := index(archive, current).get(name):
        return current, span
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def read_bytes(path: Path | str) -> bytes:
    with open_file(str(path)) as stream:
        if stream.seek(0, io.SEEK_END) > _MAX_WHOLE_FILE_BYTES:
            raise LexiscopeError(
                f"{path} is larger than the limit of {_MAX_WHOLE_FILE_BYTES:,} bytes"
            )
        stream.seek(0)
        return stream.read()


def _inflated(path: Path | str, content: bytes) -> bytes:
    try:
        content = gzip.open(io.BytesIO(content)).read(_MAX_WHOLE_FILE_BYTES + 1)  # noqa: SIM115
    except (OSError, EOFError, zlib.error) as error:
        raise LexiscopeError(f"{path} is a damaged gzip file; download it again") from error
    if len(content) > _MAX_WHOLE_FILE_BYTES:
        raise LexiscopeError(f"{path} unpacks to over the limit of {_MAX_WHOLE_FILE_BYTES:,} bytes")
    return content


def read_text(path: Path | str) -> str:
    """It may be compressed with gzip."""
    content = read_bytes(path)
    if content.startswith(b"\x1f\x8b"):
        content = _inflated(path, content)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        text = "\0"
    # UTF-16 with no byte-order mark decodes without complaint, but is full of NULs.
    if "\0" in text:
        raise LexiscopeError(f'{path} is not UTF-8 text; save it as UTF-8 (in Excel, "CSV UTF-8")')
    return text
