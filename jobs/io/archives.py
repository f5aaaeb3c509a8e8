"""Reading by path, where a path may lead through an archive, as `shard.tar/001.png` does."""

import io
import posixpath
import re
import tarfile
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import IO, Self

from lexiscope.jobs.io import paths
from lexiscope.jobs.io.npz import ArrayStream
from lexiscope.jobs.io.paths import Stamp

MAX_FILE_BYTES = 2 * 1024**3
MAX_PARALLEL_REQUESTS = 32
_ARCHIVE = re.compile(r"\.(tar|npz)/", re.IGNORECASE)
_INDEXES_KEPT = 4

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


class Reader:
    """Serves one job, on any thread, and remembers what archives and servers have said."""

    def __init__(self) -> None:
        # Where some members lie, told by a process that has already read their archive's index.
        self.spans: dict[str, Span] = {}
        self._stamps: dict[str, Stamp] = {}
        self._is_archive: dict[str, bool] = {}
        self._cached_index = lru_cache(_INDEXES_KEPT)(_read_index)
        self._indexing = threading.Lock()
        self._open: dict[int, _OpenArchive] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def split(self, path: str) -> tuple[str, str | None]:
        """The file that holds the path, and the member's name if that is an archive."""
        for found in _ARCHIVE.finditer(path):
            archive = path[: found.end() - 1]
            if archive not in self._is_archive:
                self._is_archive[archive] = paths.is_file(archive)
            if self._is_archive[archive]:
                return archive, path[found.end() :]
        return path, None

    def stamp(self, path: str) -> Stamp:
        file, member = self.split(path)
        if member is None and not paths.is_remote(file):
            return paths.stamp(file)
        if file not in self._stamps:
            self._stamps[file] = paths.stamp(file)
        return self._stamps[file]

    def exists(self, path: str) -> bool:
        try:
            self.stamp(path)
            archive, member = self.split(path)
            return member is None or paths.ending(archive) != ".tar" or bool(self.span(path))
        except OSError:
            return False

    def ask_ahead(self, wanted: Iterable[str]) -> None:
        """Fetch remote files' stamps many at a time."""
        remote = {path for path in wanted if paths.is_remote(path) and not _ARCHIVE.search(path)}
        with ThreadPoolExecutor(MAX_PARALLEL_REQUESTS) as threads:
            list(threads.map(self.exists, remote - self._stamps.keys()))

    def index(self, shard: str) -> dict[str, Span | None]:
        with self._indexing:
            index = self._cached_index(shard)
        if isinstance(index, str):
            raise OSError(index)
        return index

    def span(self, path: str) -> Span | None:
        """Where a tar file's member lies; None for any other path, or if that is not known."""
        with suppress(OSError):
            archive, member = self.split(path)
            if member and paths.ending(archive) == ".tar":
                return self.index(archive).get(member)
        return None

    def read(self, path: str) -> bytes:
        with self.opened(path) as stream:
            _check_size(stream.seek(0, io.SEEK_END))
            stream.seek(0)
            return stream.read()

    @contextmanager
    def opened(self, path: str) -> Iterator[IO[bytes]]:
        file, member = self.split(path)
        if member is None:
            with paths.open_file(file) as stream:
                yield stream
        elif paths.ending(file) == ".npz":
            yield io.BytesIO(self._archive(file).item(member))
        elif span := self.spans.get(path) or self.index(file).get(member):
            yield io.BytesIO(self._archive(file).part(*span))
        else:
            raise FileNotFoundError(path)

    def _archive(self, path: str) -> "_OpenArchive":
        """Each thread keeps its last archive open, as the next member is usually close by."""
        thread = threading.get_ident()
        if thread in self._open and self._open[thread].path != path:
            self._open.pop(thread).close()
        if thread not in self._open:
            self._open[thread] = _OpenArchive(path)
        return self._open[thread]


class _OpenArchive(ExitStack):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = path
        self._stream = self.enter_context(paths.open_file(path))
        self._arrays: dict[str, ArrayStream] = {}

    def part(self, start: int, size: int) -> bytes:
        _check_size(size)
        self._stream.seek(start)
        return self._stream.read(size)

    def item(self, member: str) -> bytes:
        name, _, index = member.rpartition("/")
        if not index.isdecimal():
            raise FileNotFoundError(member)
        if name not in self._arrays:
            self._arrays[name] = ArrayStream(self._stream, name)
        _check_size(self._arrays[name].item_bytes)
        return self._arrays[name].item(int(index))


def _read_index(shard: str) -> dict[str, Span | None] | str:
    """The index or else its fault, which is kept too, so that it is not met once a member."""
    try:
        with paths.open_file(shard) as stream:
            return index_shard(stream)
    except OSError as error:
        return error.strerror or str(error)


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise OSError(f"{size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
