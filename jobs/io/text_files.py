"""Reading a user's tables, prompts and settings files whole."""

import io
from pathlib import Path

from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError

MAX_FILE_BYTES = 1024**3


def read_bytes(path: Path | str) -> bytes:
    if paths.stamp(str(path)).size > MAX_FILE_BYTES:
        raise LexiscopeError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    with paths.open_file(str(path)) as stream:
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
