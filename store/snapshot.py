"""A snapshot: the list of files that make up every table at one moment."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from lexiscope.store.common.errors import DamageError, LexiscopeError
from lexiscope.store.common.parquet import ParquetStream
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.data_files import CheckedFile, DataFile, damage_message, damage_to
from lexiscope.store.tables import Table

FORMAT_VERSION = 5


def snapshot_name(number: int) -> str:
    return f"snapshots/{number:010d}.json"


def ended_message(number: int) -> str:
    return f"snapshot {number} has been ended by `compact`; `lexiscope pin` keeps one permanently"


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
    # The names of the store's secret keys, by purpose.
    keys: Mapping[str, str] = field(default_factory=dict)
    format: int = FORMAT_VERSION

    def __hash__(self) -> int:
        """A snapshot never changes, so what is read from it can be cached."""
        return hash((self.root, self.number))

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

    def column(self, table: Table, name: str, partition: str | None = None) -> pa.Array:
        return self.read(table, partition, [name])[name].combine_chunks()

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
    def opened(self, file: DataFile) -> Iterator[ParquetStream]:
        """A file whose bytes are checked as they are read."""
        with (
            self.reading(file),
            CheckedFile(self.root, file) as checked,
            ParquetStream(checked) as parquet,
        ):
            yield parquet

    @contextmanager
    def reading(self, file: DataFile) -> Iterator[None]:
        """A failure to read the file becomes an error that says why."""
        try:
            yield
        except (OSError, pa.ArrowInvalid) as error:
            if self.number and not (self.root / snapshot_name(self.number)).exists():
                raise LexiscopeError(ended_message(self.number)) from error
            raise DamageError(damage_message(self.root / file.path, error)) from error

    def size(self, since: "Snapshot | None" = None) -> int:
        """The bytes of all its files, or of those that an earlier snapshot did not have."""
        earlier = {file.path for file in since.files} if since else set()
        return sum(file.size for file in self.files if file.path not in earlier)

    def check_files(self, reporter: Reporter) -> None:
        """Raise an error at the first file that does not have the bytes that were committed."""
        with reporter.progress("Checking files", len(self.files)) as advance:
            for file in self.files:
                if damage := damage_to(self.root, file):
                    raise DamageError(damage_message(self.root / file.path, damage))
                advance(1)

    def to_json(self) -> str:
        fields = {name: value for name, value in vars(self).items() if name != "root"}
        fields["files"] = [vars(file) for file in self.files]
        return json.dumps(fields | {"sha256": _checksum(fields)})

    @classmethod
    def load(cls, root: Path, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes())
            version = fields["format"]
            if version > FORMAT_VERSION:
                raise LexiscopeError(
                    f"the store at {root} has format version {version}, and this release of "
                    f"Lexiscope reads up to version {FORMAT_VERSION}; upgrade Lexiscope"
                )
            if (version > 2 or "sha256" in fields) and fields.pop("sha256") != _checksum(fields):
                raise ValueError("its checksum is wrong")
            files = tuple(DataFile(**file) for file in fields.pop("files"))
            return cls(root=root, files=files, **fields)
        except (ValueError, KeyError, TypeError) as error:
            raise LexiscopeError(
                f"the snapshot {path} is damaged ({error!r}); copy it from a backup, or delete it "
                "and lose what only it holds"
            ) from error


def _checksum(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()
