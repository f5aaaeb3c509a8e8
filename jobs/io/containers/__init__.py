"""Files that hold other files, a format to a module. Every error is an `OSError`.

A tar or zip file has an index of named members. An .npz or Parquet file has numbered items.
"""

import posixpath
from collections.abc import Sequence

MAX_FILE_BYTES = 2 * 1024**3
MAX_MEMBERS = 5_000_000

# Where a member starts, its size, and whatever else its format needs to read it.
Span = Sequence[int]
# By name. A link that leads out of the archive has no span.
Index = dict[str, Span | None]


class FormatError(OSError):
    """The fault is in the file, so reading it again would not help."""


def check_size(size: int, limit: int = MAX_FILE_BYTES) -> None:
    if size > limit:
        raise FormatError(f"it has {size:,} bytes; the limit is {limit:,}")


def check_count(members: int) -> None:
    if members > MAX_MEMBERS:
        raise FormatError(f"an archive with more than the limit of {MAX_MEMBERS:,} members")


def member_name(written: str) -> str:
    """As if unpacked: `./a`, `/a` and `../a` are all `a`."""
    return posixpath.normpath(f"/{written}").lstrip("/")


def with_links(index: Index, links: dict[str, str]) -> Index:
    """`links` gives each symbolic link's target, as it is written."""
    return index | {
        name: index.get(member_name(posixpath.join(posixpath.dirname(name), target)))
        for name, target in links.items()
    }
