"""Files as a disk or S3 holds them, with no look inside archives. Every error is an `OSError`."""

import os
import stat
from pathlib import Path
from typing import IO, NamedTuple

S3_PREFIX = "s3://"


class Stamp(NamedTuple):
    """Changes whenever the file's bytes might."""

    size: int
    modified_ns: int
    changed_ns: int

    def __str__(self) -> str:
        return f"{self.size}:{self.modified_ns}:{self.changed_ns}"


def is_remote(path: str) -> bool:
    return path.startswith(S3_PREFIX)


def is_folder(path: str) -> bool:
    if is_remote(path):
        from lexiscope.jobs.io import s3

        return s3.is_folder(path)
    return Path(path).is_dir()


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
    if is_remote(path):
        from lexiscope.jobs.io import s3

        return s3.open_object(path)
    stamp(path)  # opening a pipe would wait for ever
    return open(path, "rb")  # noqa: PTH123
