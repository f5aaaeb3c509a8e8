"""Reading many files, also those inside another, as `data.zip/001.png`. Nothing is unpacked."""

import io
import re
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Self

from lexiscope.jobs.io import paths, storage
from lexiscope.jobs.io.containers import MAX_FILE_BYTES as MAX_FILE_BYTES
from lexiscope.jobs.io.containers import Index, Span, check_size
from lexiscope.jobs.io.containers.npz import ArrayStream
from lexiscope.jobs.io.containers.parquet import ColumnStream
from lexiscope.jobs.io.storage import Stamp

MAX_PARALLEL_REQUESTS = 32
_CONTAINER = re.compile(r"\.(tar|zip|npz|parquet)/", re.IGNORECASE)
_ITEM = re.compile(r"(.+?)/([0-9]+)(?:/[^/]+)?")  # a name may follow the number
_MAX_OPEN_PER_THREAD = 4  # an image and its masks may each be in another


class Reader:
    """For one job, on any thread. It caches the stamps of containers and of remote files."""

    def __init__(self) -> None:
        # A decoding process gets these from the job, which has already read the index.
        self.spans: dict[str, Span] = {}
        self._stamps: dict[str, Stamp] = {}
        self._is_file: dict[str, bool] = {}
        self._open: dict[int, dict[str, _OpenContainer]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._open:
            for container in self._open.popitem()[1].values():
                container.close()

    def split(self, path: str) -> tuple[str, str | None]:
        """The innermost file that holds the path, and the member's name if that is a container."""
        *_, file = path, *self._containers(path)
        return file, path[len(file) + 1 :] or None

    def stamp(self, path: str) -> Stamp:
        """A member has the stamp of the outermost container, so no index is needed."""
        if _is_plain(path):
            return storage.stamp(path)
        file = next(self._containers(path), path)
        if file == path and not paths.is_remote(file):
            return paths.stamp(file)
        if file not in self._stamps:
            self._stamps[file] = paths.stamp(file)
        return self._stamps[file]

    def exists(self, path: str) -> bool:
        try:
            self.stamp(path)
            file, member = self.split(path)
            return member is None or not paths.is_archive(file) or bool(self.span(path))
        except OSError:
            return False

    def prefetch_stamps(self, files: Iterable[str]) -> None:
        """Fetch remote files' stamps many at a time."""
        remote = {path for path in files if paths.is_remote(path) and not _CONTAINER.search(path)}
        with ThreadPoolExecutor(MAX_PARALLEL_REQUESTS) as threads:
            list(threads.map(self.exists, remote - self._stamps.keys()))

    def index(self, archive: str) -> Index:
        return paths.index(archive, self.stamp(archive))

    def span(self, path: str) -> Span | None:
        """Where an archive's member lies; None for any other path, or if that is not known."""
        with suppress(OSError):
            file, member = self.split(path)
            if member and paths.is_archive(file):
                return self.index(file).get(member)
        return None

    def read(self, path: str) -> bytes:
        if _is_plain(path):  # a buffered stream takes longer to open than a small file to read
            check_size(storage.stamp(path).size)
            with io.FileIO(path) as file:
                return file.readall()
        with self.opened(path) as stream:
            check_size(stream.seek(0, io.SEEK_END))
            stream.seek(0)
            return stream.read()

    @contextmanager
    def opened(self, path: str) -> Iterator[IO[bytes]]:
        file, member = self.split(path)
        if member is None:
            with paths.open_file(file) as stream:
                yield stream
        elif not paths.is_archive(file):
            yield io.BytesIO(self._container(file).item(member))
        elif span := self.spans.get(path) or self.index(file).get(member):
            yield io.BytesIO(paths.read_member(file, self._container(file).stream, span))
        else:
            raise FileNotFoundError(path)

    def _containers(self, path: str) -> Iterator[str]:
        """Those that the path leads through, the outermost first."""
        for found in _CONTAINER.finditer(path):
            file = path[: found.end() - 1]
            if file not in self._is_file:
                self._is_file[file] = paths.is_file(file)
            if self._is_file[file]:
                yield file

    def _container(self, path: str) -> "_OpenContainer":
        """Each thread keeps its last few open, as the next member is usually close by."""
        kept = self._open.setdefault(threading.get_ident(), {})
        kept[path] = kept.pop(path) if path in kept else _OpenContainer(path)
        if len(kept) > _MAX_OPEN_PER_THREAD:
            kept.pop(next(iter(kept))).close()
        return kept[path]


def _is_plain(path: str) -> bool:
    """Whether its name shows that it is a file of its own, on the disk."""
    return not paths.is_remote(path) and not _CONTAINER.search(path)


class _OpenContainer(ExitStack):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.stream = self.enter_context(paths.open_file(path))
        self._kind = ArrayStream if paths.ending(path) == ".npz" else ColumnStream
        self._columns: dict[str, ArrayStream | ColumnStream] = {}

    def item(self, member: str) -> bytes:
        if not (found := _ITEM.fullmatch(member)):
            raise FileNotFoundError(member)
        name, number = found.groups()
        if name not in self._columns:
            self._columns[name] = self._kind(self.stream, name)
        return self._columns[name].item(int(number))
