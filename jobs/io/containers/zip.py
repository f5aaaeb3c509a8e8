"""Zip files.

`zipfile` reads only the index. To read a member it would need the whole index in every decoding
process, and it inflates bzip2 and LZMA without a bound.
"""

import bz2
import io
import lzma
import stat
import struct
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from lexiscope.jobs.io.containers import (
    MAX_FILE_BYTES,
    FormatError,
    Index,
    Span,
    check_count,
    member_name,
    with_links,
)

# Deflate packs nothing but zeros at 1,030 to 1. Even the masks of small lesions stay below this.
MAX_RATIO = 1000

_ENCRYPTED, _UTF_8 = 0x1, 0x800
_UNICODE_PATH = 0x7075
_MAX_LINK_BYTES = 4096
# A member's own header: its signature, and the lengths of the name and extra field that follow.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_DAMAGED = "damaged in its zip file; download the zip file again"


def _from_lzma(data: bytes, most: int) -> bytes:
    """A zip has a version and a length before LZMA's five bytes of settings, and no size after."""
    alone = data[4:9] + b"\xff" * 8 + data[9:]
    return lzma.LZMADecompressor(lzma.FORMAT_ALONE).decompress(alone, most)


# Each is given the packed bytes, and the most bytes to make of them.
_INFLATE: dict[int, Callable[[bytes, int], bytes]] = {
    zipfile.ZIP_STORED: lambda data, _: data,
    zipfile.ZIP_DEFLATED: lambda data, most: zlib.decompressobj(-15).decompress(data, most),
    zipfile.ZIP_BZIP2: lambda data, most: bz2.BZ2Decompressor().decompress(data, most),
    zipfile.ZIP_LZMA: _from_lzma,
}


def read_index(stream: IO[bytes]) -> Index:
    members = _members(stream)
    inflated = sum(member.file_size for member in members)
    if inflated > (limit := max(MAX_FILE_BYTES, MAX_RATIO * stream.seek(0, io.SEEK_END))):
        raise FormatError(f"a zip file that inflates to {inflated:,} bytes; its limit is {limit:,}")
    spans: dict[str, Span] = {}
    links = {}
    for member in members:
        written = _name(member).replace("\\", "/")
        if written.endswith("/") or not (name := member_name(written)):
            continue
        _check_readable(member)
        size, crc = member.file_size, member.CRC
        span = (member.header_offset, size, crc, member.compress_size, member.compress_type)
        if spans.setdefault(name, span)[1:3] != (size, crc):
            raise FormatError(
                f"a zip file with two different files named {name!r}; unpack it first"
            )
        if stat.S_ISLNK(member.external_attr >> 16) and size <= _MAX_LINK_BYTES:
            links[name] = read_member(stream, span).decode(errors="replace")
    return with_links(dict(spans), links)


def read_member(stream: IO[bytes], span: Span) -> bytes:
    """It never inflates more than the index claims, so the claim can be checked against limits."""
    start, size, crc, packed_size, method = span
    try:
        stream.seek(start)
        signature, *lengths = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
        # No method makes data much larger.
        if signature != b"PK\3\4" or packed_size > 2 * size + 1024:
            raise FormatError(_DAMAGED)
        stream.seek(sum(lengths), io.SEEK_CUR)
        data = _INFLATE[method](stream.read(packed_size), size + 1)
    except (struct.error, zlib.error, lzma.LZMAError, ValueError, OverflowError) as error:
        raise FormatError(_DAMAGED) from error
    if len(data) != size or zlib.crc32(data) != crc:
        raise FormatError(_DAMAGED)
    return data


def _members(stream: IO[bytes]) -> list[zipfile.ZipInfo]:
    try:
        # zipfile's only way to the count before it has parsed every member.
        if end := zipfile._EndRecData(stream):  # type: ignore[attr-defined]
            check_count(end[zipfile._ECD_ENTRIES_TOTAL])  # type: ignore[attr-defined]
        with zipfile.ZipFile(stream) as archive:
            members = archive.infolist()
        # zipfile takes a damaged length for the end. Old programs let the count wrap round.
        if (len(members) - end[zipfile._ECD_ENTRIES_TOTAL]) % 2**16:  # type: ignore[attr-defined]
            raise ValueError("members are missing")
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
        raise FormatError("not a zip file, or one that is cut short; download it again") from error
    if any(member.volume for member in members) or end[zipfile._ECD_DISK_NUMBER]:  # type: ignore[attr-defined]
        raise FormatError("one part of a zip file in several parts; unpack them first")
    return members


def _check_readable(member: zipfile.ZipInfo) -> None:
    if member.flag_bits & _ENCRYPTED:
        raise FormatError("a zip file with a password; unpack it first")
    if member.compress_type not in _INFLATE:
        method = zipfile.compressor_names.get(member.compress_type, "an unknown method")  # type: ignore[attr-defined]
        raise FormatError(f"a zip file that is compressed with {method}; unpack it first")


def _name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so. On Windows it may be in an extra field."""
    name, extra = member.orig_filename, member.extra
    if name.isascii() or member.flag_bits & _UTF_8:
        return name
    written = name.encode("cp437")
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        if kind == _UNICODE_PATH:
            written = extra[9 : 4 + length] or written
        extra = extra[4 + length :]
    with suppress(UnicodeDecodeError):
        return written.decode()
    return name
