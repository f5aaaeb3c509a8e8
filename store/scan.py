"""The one place where paths and users' text become SQL."""

import glob
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from lexiscope.store.data_files import CheckedFile, DataFile, damage_message
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import Table

_SQL_TYPES = {
    pa.string(): "VARCHAR",
    pa.bool_(): "BOOLEAN",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.float16(): "FLOAT",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    pa.timestamp("us", tz="UTC"): "TIMESTAMPTZ",
}

_PROTOCOL = "lexiscope"
_NEVER_CHANGED = datetime(2000, 1, 1, tzinfo=UTC)


def checked_url(file: DataFile) -> str:
    return f"{_PROTOCOL}://{file.path.rpartition('/')[2]}"


class CheckedFiles(AbstractFileSystem):  # type: ignore[misc]
    protocol = _PROTOCOL
    cachable = False

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self._root = snapshot.root
        self._files = {self._strip_protocol(checked_url(file)): file for file in snapshot.files}

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        name = self._strip_protocol(path)
        return {"name": name, "size": self._files[name].size, "type": "file"}

    def modified(self, path: str) -> datetime:
        return _NEVER_CHANGED

    def open(self, path: str, *_: Any, **__: Any) -> CheckedFile:
        return _NamedInErrors(self._root, self._files[self._strip_protocol(path)])


class _NamedInErrors(CheckedFile):
    def read(self, size: int = -1) -> bytes:
        try:
            return super().read(size)
        except OSError as error:
            raise OSError(damage_message(self._path, error)) from None


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def path_literal(path: Path) -> str:
    """A path that DuckDB will not expand."""
    text = path.as_posix()
    # No pattern matches a name with a backslash, and DuckDB then takes the path as it stands.
    return literal(text if "\\" in text else glob.escape(text))


def scan(snapshot: Snapshot, table: Table, partition: str | None = None, *, checked: bool) -> str:
    """SQL for a FROM clause that reads a table as the snapshot lists it."""
    files = snapshot.files_of(table, partition)
    if not files:
        return empty(table)
    paths = ", ".join(
        literal(checked_url(file)) if checked else path_literal(snapshot.root / file.path)
        for file in files
    )
    # With Hive partitioning, a parent folder named `label=x` would overwrite the column `label`.
    if not table.added:
        return f"read_parquet([{paths}], hive_partitioning = false)"
    rows = f"read_parquet([{paths}], hive_partitioning = false, union_by_name = true)"
    return f"(FROM {empty(table)} UNION ALL BY NAME FROM {rows})"


def empty(table: Table) -> str:
    columns = ", ".join(f"NULL::{_sql_type(f.type)} AS {identifier(f.name)}" for f in table.schema)
    return f"(SELECT {columns} WHERE false)"


def _sql_type(kind: pa.DataType) -> str:
    if pa.types.is_map(kind):
        return f"MAP({_sql_type(kind.key_type)}, {_sql_type(kind.item_type)})"
    if pa.types.is_list(kind):
        return f"{_sql_type(kind.value_type)}[]"
    return _SQL_TYPES[kind]
