"""Whether a data file still has the bytes that were committed."""

import hashlib
from pathlib import Path

from lexiscope.store.snapshot import DataFile


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def damage_to(root: Path, file: DataFile) -> str | None:
    try:
        checksum, size = hash_file(root / file.path), (root / file.path).stat().st_size
    except FileNotFoundError:
        return "it is missing"
    except OSError as error:
        return f"it cannot be read: {error.strerror}"
    if size != file.size:
        return f"it has {size:,} bytes, not {file.size:,}"
    return None if checksum == file.sha256 else "its checksum is wrong"
