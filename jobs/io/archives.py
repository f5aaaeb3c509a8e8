"""Reading files, also inside a .tar or .npz file, as `shard.tar/001.png`. Nothing is unpacked."""

import io
import math
import posixpath
import re
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import IO, Self

from numpy.lib import format as npy

from lexiscope.jobs.io import paths
from lexiscope.jobs.io.paths import Stamp

MAX_FILE_BYTES = 2 * 1024**3
MAX_MEMBERS = 5_000_000
MAX_PARALLEL_REQUESTS = 32
_ARCHIVE = re.compile(r"\.(tar|npz)/", re.IGNORECASE)
_MAX_CACHED_INDEXES = 4

# Where a member's bytes start in the archive, and how many there are.
Span = tuple[int, int]


class Reader:
    """For one job, on any thread. It caches archives' indexes and remote files' stamps."""

    def __init__(self) -> None:
        # A decoding process gets these from the job, which has already read the index.
        self.spans: dict[str, Span] = {}
        self._stamps: dict[str, Stamp] = {}
        self._is_archive: dict[str, bool] = {}
        self._cached_index = lru_cache(_MAX_CACHED_INDEXES)(_read_index)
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

    def prefetch_stamps(self, files: Iterable[str]) -> None:
        """Fetch remote files' stamps many at a time."""
        remote = {path for path in files if paths.is_remote(path) and not _ARCHIVE.search(path)}
        with ThreadPoolExecutor(MAX_PARALLEL_REQUESTS) as threads:
            list(threads.map(self.exists, remote - self._stamps.keys()))

    def index(self, tar: str) -> dict[str, Span | None]:
        with self._indexing:
            index = self._cached_index(tar)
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


def _read_index(tar: str) -> dict[str, Span | None] | str:
    """The index, or its error as text: that is cached too, so a bad file is read only once."""
    try:
        with paths.open_file(tar) as stream:
            return _index_tar(stream)
    except OSError as error:
        return error.strerror or str(error)


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise OSError(f"it has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")


def _index_tar(stream: IO[bytes]) -> dict[str, Span | None]:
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
    # tarfile mistakes a cut or damaged header for the end.
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise OSError(f"a tar file that is cut short or damaged after {len(spans):,} members")
    return spans | {name: spans.get(target) for name, target in links.items()}


def _normal(name: str) -> str:
    """As if unpacked: `./a`, `/a` and `../a` are all `a`."""
    return posixpath.normpath(f"/{name}").lstrip("/")


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise OSError(f"a damaged .npz file ({error})") from error


def array_names(stream: IO[bytes]) -> list[str]:
    with _as_os_errors(), zipfile.ZipFile(stream) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


class ArrayStream:
    """An .npz array, read item by item, as it may exceed memory. Reading backwards is slow."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        if name not in array_names(stream):
            raise FileNotFoundError(name)
        with _as_os_errors():
            self._data = zipfile.ZipFile(stream).open(f"{name}.npy")  # noqa: SIM115 - holds no file
            old = npy.read_magic(self._data) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            self.shape, by_column, self.dtype = read_header(self._data)
        if self.dtype.hasobject:
            raise OSError(f"{name} holds pickled objects, which are never loaded")
        self.by_column = by_column and sum(length > 1 for length in self.shape) > 1
        self.item_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._start = self._data.tell()

    def item(self, index: int) -> bytes:
        """As an `.npy` file of its own, so that its hash covers its shape and type."""
        if self.by_column:
            raise OSError("an array in Fortran order; save it after numpy.ascontiguousarray")
        if not self.shape or index >= self.shape[0]:
            raise FileNotFoundError(index)
        return self._npy(self.shape[1:], self._start + index * self.item_bytes, by_column=False)

    def whole(self) -> bytes:
        return self._npy(self.shape, self._start, by_column=self.by_column)

    def _npy(self, shape: tuple[int, ...], start: int, *, by_column: bool) -> bytes:
        size = math.prod(shape) * self.dtype.itemsize
        with _as_os_errors():
            self._data.seek(start)
            data = self._data.read(size)
            if len(data) < size:
                raise EOFError("it is cut short")
        header = io.BytesIO()
        npy.write_array_header_1_0(
            header, {"descr": self.dtype.str, "fortran_order": by_column, "shape": shape}
        )
        return header.getvalue() + data
