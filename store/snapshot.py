"""A snapshot: the list of files that make up every table at one moment."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from lexiscope.store.errors import LexiscopeError
from lexiscope.store.tables import Table

FORMAT_VERSION = 2


def snapshot_name(number: int) -> str:
    return f"snapshots/{number:010d}.json"


def ended_message(number: int) -> str:
    return f"snapshot {number} has been ended by `compact`; `lexiscope pin` keeps one for good"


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

    def span(self, axis: str) -> range:
        return range(*self.spans[axis])


@dataclass(frozen=True)
class Snapshot:
    root: Path
    number: int = 0
    created_at: str = ""
    operation: str = ""
    # The next unused value of each sequence, so that no key is ever given out twice.
    counters: Mapping[str, int] = field(default_factory=dict)
    files: tuple[DataFile, ...] = ()
    pins: Mapping[str, int] = field(default_factory=dict)

    def files_of(self, table: Table, partition: str | None = None) -> list[DataFile]:
        """The files of one partition of a table, or of them all."""
        return [
            file
            for file in self.files
            if file.table == table.name and partition in (None, file.partition)
        ]

    def partitions(self, table: Table) -> list[str]:
        return sorted({file.partition for file in self.files_of(table) if file.partition})

    def read(
        self, table: Table, partition: str | None = None, columns: Sequence[str] | None = None
    ) -> pa.Table:
        return self.read_files(table, self.files_of(table, partition), columns)

    def read_files(
        self, table: Table, files: Iterable[DataFile], columns: Sequence[str] | None = None
    ) -> pa.Table:
        names = list(columns or table.schema.names)
        parts = []
        for file in files:
            with self.opened(file) as parquet:
                part = parquet.read(names)
            for name in set(table.added) - set(part.column_names):
                part = part.append_column(name, pa.nulls(len(part), table.schema.field(name).type))
            parts.append(part.select(names))
        return pa.concat_tables(parts) if parts else table.schema.empty_table().select(names)

    @contextmanager
    def opened(self, file: DataFile) -> Iterator[pq.ParquetFile]:
        """A file whose pages are checked against their checksums as they are read."""
        path = self.root / file.path
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as parquet:
                yield parquet
        except (OSError, pa.ArrowInvalid) as error:
            if self.number and not (self.root / snapshot_name(self.number)).exists():
                raise LexiscopeError(ended_message(self.number)) from error
            raise LexiscopeError(
                f"the store's file {path} is damaged: {error}; see `lexiscope verify`"
            ) from error

    def to_json(self) -> str:
        return json.dumps(
            {
                "format": FORMAT_VERSION,
                "number": self.number,
                "created_at": self.created_at,
                "operation": self.operation,
                "counters": self.counters,
                "pins": self.pins,
                "files": [vars(file) for file in self.files],
            }
        )

    @classmethod
    def load(cls, root: Path, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes())
            version = fields.pop("format")
            if version > FORMAT_VERSION:
                raise LexiscopeError(
                    f"the store at {root} has format version {version}, and this release of "
                    f"Lexiscope reads up to version {FORMAT_VERSION}; upgrade Lexiscope"
                )
            files = tuple(DataFile(**file) for file in fields.pop("files"))
            return cls(root=root, files=files, **fields)
        except (ValueError, KeyError, TypeError) as error:
            raise LexiscopeError(
                f"the snapshot {path} is damaged ({error!r}); copy it from a backup, or delete it "
                "to give up what it alone holds"
            ) from error
