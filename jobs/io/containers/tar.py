"""Tar files that are not compressed."""

import tarfile
from typing import IO

from lexiscope.jobs.io.containers import (
    FormatError,
    Index,
    Span,
    check_count,
    member_name,
    with_links,
)


def read_index(stream: IO[bytes]) -> Index:
    spans: Index = {}
    links = {}
    try:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            for count, member in enumerate(iter(archive.next, None), start=1):
                check_count(count)
                archive.members.clear()  # type: ignore[attr-defined]  # it would keep every header
                name = member_name(member.name)
                if member.islnk():
                    spans[name] = spans.get(member_name(member.linkname))
                elif member.issym():
                    links[name] = member.linkname
                elif member.isfile():
                    spans[name] = None if member.issparse() else (member.offset_data, member.size)
            stream.seek(archive.offset)
    except tarfile.TarError as error:
        raise FormatError(f"a tar file that is damaged or compressed ({error})") from error
    # tarfile mistakes a cut or damaged header for the end.
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise FormatError(f"a tar file that is cut short or damaged after {len(spans):,} members")
    return with_links(spans, links)


def read_member(stream: IO[bytes], span: Span) -> bytes:
    start, size = span
    stream.seek(start)
    return stream.read(size)
