"""The members of a tar file. None is ever unpacked to disk."""

import posixpath
import tarfile
from typing import IO

MAX_MEMBERS = 5_000_000

# Where a member's bytes start in the archive, and how many there are.
Span = tuple[int, int]


def index_shard(stream: IO[bytes]) -> dict[str, Span | None]:
    """By name. A link that leads out of the archive has no span."""
    spans: dict[str, Span | None] = {}
    links = {}
    try:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            for count, member in enumerate(iter(archive.next, None), start=1):
                if count > MAX_MEMBERS:
                    raise OSError(f"a tar file with more than the limit of {MAX_MEMBERS:,} members")
                archive.members.clear()  # type: ignore[attr-defined]  # it would keep every header
                name = _normal(member.name)
                if member.islnk():
                    spans[name] = spans.get(_normal(member.linkname))
                elif member.issym():
                    links[name] = _normal(posixpath.join(posixpath.dirname(name), member.linkname))
                elif member.isfile():
                    spans[name] = None if member.issparse() else (member.offset_data, member.size)
            stream.seek(archive.offset)
    except tarfile.TarError as error:
        raise OSError(f"a tar file that is damaged or compressed ({error})") from error
    # tarfile takes a cut or damaged header for the end.
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise OSError(f"a tar file that is cut short or damaged after {len(spans):,} members")
    return spans | {name: spans.get(target) for name, target in links.items()}


def _normal(name: str) -> str:
    """As if unpacked: `./a`, `/a` and `../a` are all `a`."""
    return posixpath.normpath(f"/{name}").lstrip("/")
