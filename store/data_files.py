"""A data file of the store, and the check that it still has the bytes that were committed.

The snapshot's SHA-256 decides. So that a query need not hash all of a large file, a second file
beside it holds the running CRC-32 at every block, with which any range of blocks can be checked.
"""

import hashlib
import io
import os
import struct
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from lexiscope.store.common.files import hash_file

_BLOCK_BYTES = 16 * 1024
# A smaller file is hashed whole in a millisecond.
MIN_BYTES_FOR_CRC_FILE = 1024**2
_CRC = struct.Struct("<I")


@dataclass(frozen=True)
class DataFile:
    table: str
    partition: str | None
    path: str  # relative to the store, so that the store can be moved
    rows: int
    size: int
    sha256: str
    # Half-open ranges of vector ordinals that the file holds or covers, by axis.
    spans: Mapping[str, Sequence[int]] = field(default_factory=dict)
    # For merged similarities that fill no one rectangle: each tile's image and text ranges.
    tiles: Sequence[Sequence[int]] = field(default_factory=list)

    def __hash__(self) -> int:
        return hash(self.sha256)

    def span(self, axis: str) -> range:
        return range(*self.spans[axis])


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


def damage_message(path: Path, cause: object) -> str:
    return f"the store's file {path} is damaged: {cause}; see `lexiscope verify`"


def crc_path(path: Path) -> Path:
    return path.with_suffix(".crc")


def running_crcs(path: Path, sha256: str) -> bytes:
    """Before the first block and after each, from one reading that must have this SHA-256."""
    digest = hashlib.sha256()

    def blocks(stream: BinaryIO) -> Iterator[memoryview]:
        while part := memoryview(stream.read(256 * _BLOCK_BYTES)):
            digest.update(part)
            yield from (part[at : at + _BLOCK_BYTES] for at in range(0, len(part), _BLOCK_BYTES))

    with path.open("rb") as stream:
        crcs = accumulate(blocks(stream), lambda crc, block: zlib.crc32(block, crc), initial=0)
        packed = b"".join(_CRC.pack(crc ^ _salt(sha256)) for crc in crcs)
    if digest.hexdigest() != sha256:
        raise OSError("its checksum is wrong")
    return packed


_remembered_crcs = lru_cache(4096)(running_crcs)


def _salt(sha256: str) -> int:
    """So that another file, copied here with its own CRCs, is not mistaken for this one."""
    return int(sha256[:8], 16)


class _Cursor(threading.local):
    """One for each thread, as another may seek between this one's `seek` and its `read`."""

    position = 0


class CheckedFile(io.RawIOBase):
    """A data file whose `read` gives the bytes that were committed, or raises an OSError."""

    def __init__(self, root: Path, file: DataFile) -> None:
        self._path, self._file = root / file.path, file
        self._cursor = _Cursor()
        self._stream = self._path.open("rb", buffering=0)
        try:
            self._crcs = crc_path(self._path).read_bytes()
        except FileNotFoundError:
            self._crcs = b""

    def read(self, size: int = -1) -> bytes:
        start = self._cursor.position
        stop = self._file.size if size < 0 else min(start + size, self._file.size)
        if stop <= start:
            return b""
        first, last = start // _BLOCK_BYTES, -(-stop // _BLOCK_BYTES)
        offset = first * _BLOCK_BYTES
        blocks = os.pread(self._stream.fileno(), last * _BLOCK_BYTES - offset, offset)
        if not self._matches_crcs(blocks, first, last):
            # The CRCs may be what is absent or damaged.
            self._crcs = _remembered_crcs(self._path, self._file.sha256)
            if not self._matches_crcs(blocks, first, last):
                raise OSError("its checksum is wrong")
        self._cursor.position = stop
        return blocks[start - offset : stop - offset]

    def _matches_crcs(self, blocks: bytes, first: int, last: int) -> bool:
        if len(self._crcs) < (last + 1) * _CRC.size:
            return False
        before, after = (
            _CRC.unpack_from(self._crcs, block * _CRC.size)[0] ^ _salt(self._file.sha256)
            for block in (first, last)
        )
        return bool(zlib.crc32(blocks, before) == after)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._cursor.position = offset + (0, self._cursor.position, self._file.size)[whence]
        return self._cursor.position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if hasattr(self, "_stream"):
            self._stream.close()
        super().close()
