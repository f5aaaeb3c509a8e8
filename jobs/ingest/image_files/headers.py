"""What the headers of a source's files say. A file is opened again only when it has changed."""

import hmac
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

import pyarrow.compute as pc

from lexiscope.jobs.images.formats import (
    Header,
    read_header,
    single_frame_endings,
    without_warnings,
)
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.catalogue import read_headers
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.tables import HEADERS
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.secret_keys import ensure_key, key_name

_TO_READ_AGAIN = "?"
# Part of each stamp. Raise it when an unchanged file may give another header.
_READER_VERSION = 2
_THREADS = 4
_FILES_PER_BATCH = 1024


class FileHeader(NamedTuple):
    stamp: str = ""
    is_dicom: bool = False
    frames: int = 1  # 0 for a segmentation
    patient_hash: str | None = None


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
            row["path"]: FileHeader(*(row[name] for name in FileHeader._fields))
            for row in self._table.to_pylist()
        }
        self._current: dict[str, FileHeader] = {}
        self._has_gaps = False

    def __getitem__(self, path: str) -> FileHeader:
        return self._current.get(path, _ORDINARY)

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
        self._has_gaps = True
        for path in files:
            self._current.pop(path, None)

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

    def save(self, source: str, replaced: list[str]) -> None:
        rows = self._table.filter(~pc.field("source").isin(replaced)).to_pylist()
        rows += [
            {"source": source, "path": path, **header._asdict()}
            for path, header in self._current.items()
            if header.stamp
        ]
        keys = {row["patient_hash"].partition("-")[0] for row in rows if row["patient_hash"]}
        keys |= {h.patient_hash.partition("-")[0] for h in self._stored.values() if h.patient_hash}
        if len(keys) > 1:
            raise LexiscopeError(
                f"the groups of dataset {self._dataset!r} were made with another secret key than "
                "the store has now, so one patient would count as two; add the source to a new "
                "dataset"
            )
        table = HEADERS.from_rows(rows).sort_by([("source", "ascending"), ("path", "ascending")])
        if not table.equals(self._table):
            self._transaction.overwrite(HEADERS, table, self._dataset)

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
                        patient = self._hash(header.patient) if header.patient else None
                        stamp = stamps[path] if header.is_whole else _TO_READ_AGAIN
                        self._current[path] = FileHeader(stamp, *header[:2], patient)
                    advance(1)

    def _hash(self, patient: bytes) -> str:
        """Its first part names the key, so that hashes under two keys are never mixed."""
        return f"{key_name(self._key)[:6]}-{hmac.digest(self._key, patient, 'sha256').hex()[:20]}"

    @cached_property
    def _key(self) -> bytes:
        return ensure_key(self._transaction, "patients")
