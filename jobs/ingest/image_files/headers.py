"""What the headers of a source's files say. A file is opened again only when it has changed."""

import hmac
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import pyarrow.compute as pc

from lexiscope.jobs.images.formats import (
    Header,
    read_header,
    single_frame_endings,
    without_warnings,
)
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.catalogue import read_headers, read_sources
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.runs import digest, save_step_state, step_state
from lexiscope.store.tables import HEADERS
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.secret_keys import ensure_key, key_name

_TO_READ_AGAIN = "?"
# Part of each stamp. Raise it when an unchanged file may give another header.
_READER_VERSION = 3
_THREADS = 4
_FILES_PER_BATCH = 1024


class FileHeader(NamedTuple):
    stamp: str = ""
    is_dicom: bool = False
    frames: int = 1  # 0 for a segmentation
    patient_hash: str | None = None
    series_hash: str | None = None
    # The rest are those of `Place`.
    positions: tuple[float, ...] = ()
    orientation: int | None = None
    window: tuple[float, ...] | None = None
    may_be_ct: bool = False

    @classmethod
    def of(cls, values: Iterable[Any]) -> Self:
        return cls._make(tuple(value) if isinstance(value, list) else value for value in values)


_ORDINARY = FileHeader()


class Headers:
    """The headers that one `add` has read, by path, with the reader and reporter that it uses."""

    def __init__(
        self, transaction: Transaction, dataset: str, reader: Reader, reporter: Reporter
    ) -> None:
        self.reader = reader
        self.reporter = reporter
        self._transaction = transaction
        self._dataset = dataset
        self._table = read_headers(transaction.snapshot, dataset)
        self._stored = {
            row["path"]: FileHeader.of(row[name] for name in FileHeader._fields)
            for row in self._table.to_pylist()
        }
        self._current: dict[str, FileHeader] = {}
        self._has_gaps = False
        # What was measured in the pixels, by a key, with a file whose header it is kept with.
        self.measurements: dict[str, tuple[str, Any]] = {}

    def __getitem__(self, path: str) -> FileHeader:
        return self._current.get(path, _ORDINARY)

    def __contains__(self, path: str) -> bool:
        return path in self._current

    def assume(self, path: str, frames: int) -> None:
        """For an item of an array, whose shape gives the frames."""
        self._current[path] = _ORDINARY if frames == 1 else FileHeader(frames=frames)

    def inspect(self, files: Iterable[str]) -> None:
        wanted = [
            path
            for path in dict.fromkeys(files)
            if paths.ending(path) not in single_frame_endings() and path not in self._current
        ]
        self.reader.prefetch_stamps(wanted)
        stale = {}
        for path in wanted:
            known = self._current[path] = self._stored.get(path, _ORDINARY)
            try:
                if (stamp := self._stamp(path)) != known.stamp:
                    stale[path] = stamp
            except OSError:
                self._has_gaps = True  # hashing reports the same fault
        if stale:
            self._read(stale)

    def forget(self, files: Iterable[str]) -> None:
        """The rest of a series goes with its slices, as --slices may have given it no rows."""
        self._has_gaps = True
        series = {self._current.pop(path, _ORDINARY).series_hash for path in files} - {None}
        self.do_not_store(
            [p for p, header in self._current.items() if header.series_hash in series]
        )

    def read_again_next_time(self) -> None:
        """For a source that can change although the files of its images stay the same."""
        self._has_gaps = True

    def joins_series(self, source: str, options: SourceOptions) -> bool:
        """A dataset whose DICOM files were added as single images keeps them so, until asked."""
        if options.window or options.slices or not any(h.is_dicom for h in self._stored.values()):
            return True
        stored = read_sources(self._transaction.snapshot, self._dataset)
        own = [row for row in stored if row["source"] == source]
        return all(row["joins_series"] for row in own or stored)

    def do_not_store(self, files: Iterable[str]) -> None:
        """For files that are not images: erasing their patient would not find their rows."""
        for path in self._current.keys() & files:
            self._current[path] = self._current[path]._replace(stamp="")

    def are_current(self) -> bool:
        """Whether every file was read whole, is not forgotten, and has not changed since."""
        try:
            return not self._has_gaps and all(
                header.stamp in ("", self._stamp(path)) for path, header in self._current.items()
            )
        except OSError:
            return False

    def stored_measurements(self, source: str) -> dict[str, Any]:
        return step_state(self._transaction.snapshot, self._step(source)) or {}

    def save(self, source: str, replaced: list[str]) -> None:
        rows = self._table.filter(~pc.field("source").isin(replaced)).to_pylist()
        rows += [
            {"source": source, "path": path, **header._asdict()}
            for path, header in self._current.items()
            if header.stamp
        ]
        both = chain(self._stored.values(), self._current.values())
        hashes = filter(None, (header.patient_hash or header.series_hash for header in both))
        if len({hashed.partition("-")[0] for hashed in hashes}) > 1:
            raise LexiscopeError(
                f"the groups of dataset {self._dataset!r} were made with another secret key than "
                "the store has now, so one patient would count as two; add the source to a new "
                "dataset"
            )
        table = HEADERS.from_rows(rows).sort_by([("source", "ascending"), ("path", "ascending")])
        if not table.equals(self._table):
            self._transaction.overwrite(HEADERS, table, self._dataset)
        kept = {key: value for key, (path, value) in self.measurements.items() if self[path].stamp}
        if kept != self.stored_measurements(source):
            save_step_state(self._transaction, self._step(source), kept)

    def _step(self, source: str) -> str:
        """An erasure deletes the steps that begin with this word."""
        return f"read {digest(self._dataset, source)} pixels"

    def _stamp(self, path: str) -> str:
        return f"v{_READER_VERSION} {self.reader.stamp(path)}"

    def _read(self, stamps: dict[str, str]) -> None:
        def read(path: str) -> Header | None:
            try:
                with self.reader.opened(path) as stream:
                    return read_header(stream)
            except OSError:
                return None

        files = list(stamps)
        with (
            without_warnings(),
            self.reporter.progress("Reading headers", len(files)) as advance,
            ThreadPoolExecutor(_THREADS) as threads,
        ):
            for start in range(0, len(files), _FILES_PER_BATCH):
                some = files[start : start + _FILES_PER_BATCH]
                for path, header in zip(some, threads.map(read, some), strict=True):
                    self._has_gaps |= not header
                    if header:
                        stamp = stamps[path] if header.is_whole else _TO_READ_AGAIN
                        self._current[path] = self._without_tags(path, stamp, header)
                    advance(1)

    def _without_tags(self, path: str, stamp: str, header: Header) -> FileHeader:
        series = header.series and header.series + b" " + header.patient
        if series.startswith(b" "):  # with no UID, the folder must stand for it
            series += path.rpartition("/")[0].encode(errors="replace")
        hashes = (self.hashed(tag) if tag else None for tag in (header.patient, series))
        return FileHeader.of([stamp, header.is_dicom, header.frames, *hashes, *header.place])

    def hashed(self, tag: bytes) -> str:
        """Its first part names the key, so that hashes under two keys are never mixed."""
        return f"{key_name(self._key)[:6]}-{hmac.digest(self._key, tag, 'sha256').hex()[:20]}"

    @cached_property
    def _key(self) -> bytes:
        return ensure_key(self._transaction, "patients")
