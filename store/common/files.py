"""Hashing a file, and writing a result file completely or not at all."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from lexiscope.store.common.errors import LexiscopeError


def check_target(path: Path) -> None:
    """To be called before the work, so that a mistake here costs none of it."""
    if path.is_dir() or not path.parent.is_dir():
        raise LexiscopeError(f"cannot write {path}: it must be a file in a folder that exists")


@contextmanager
def replacing(path: Path, *, binary: bool) -> Iterator[IO[Any]]:
    """Work that fails part-way must leave neither half a file nor the old one damaged."""
    options: dict[str, Any] = {} if binary else {"encoding": "utf-8", "newline": ""}
    mode = "wb" if binary else "w"
    if path.exists() and not path.is_file():  # a pipe or a device
        with path.open(mode, **options) as stream:
            yield stream
        return
    target = path.resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open(mode, **options) as stream:
            yield stream
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def check_input(path: Path, kind: str, max_bytes: int, hint: str = "") -> None:
    """Refuse a user's file that is missing or too large."""
    if not path.is_file():
        raise LexiscopeError(f"the {kind} {path} does not exist{hint and '; ' + hint}")
    if path.stat().st_size > max_bytes:
        raise LexiscopeError(f"{path} is larger than the limit of {max_bytes:,} bytes")
