"""Tables whose format names the columns: Parquet and JSON Lines."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from lexiscope.jobs.ingest.tables.cells import (
    MAX_CELL_CHARACTERS,
    UNSTORABLE,
    Grid,
    Line,
    cell_text,
    filled_rows,
)
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.paths import read_text
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.parquet import ParquetStream

_BATCH_ROWS = 8192
_BUFFER_BYTES = 1024**2  # with none, a whole row group is read at once


@contextmanager
def opened_parquet(path: str) -> Iterator[ParquetStream]:
    try:
        with (
            paths.open_file(path) as stream,
            ParquetStream(stream, buffer_size=_BUFFER_BYTES) as parquet,
        ):
            yield parquet
    except pa.ArrowException as error:
        raise LexiscopeError(f"{path} is not Parquet, or is damaged: {error}") from error


def is_vector(kind: pa.DataType) -> bool:
    item = getattr(kind, "value_type", None)
    return pa.types.is_nested(kind) and item is not None and pa.types.is_floating(item)


def parquet_grid(files: Sequence[str]) -> Grid:
    """Several files as one table, without vectors and embedded files. Rows count from 1."""
    schemas = []
    for path in files:
        with opened_parquet(path) as parquet:
            schemas.append(parquet.schema_arrow)
    header = list(dict.fromkeys(f.name for schema in schemas for f in schema if is_text(f.type)))
    if not header:
        raise LexiscopeError(f"{files[0]} has no column of text or numbers, such as an id")

    def rows(_: int) -> Iterator[Line]:
        line = 0
        for path, schema in zip(files, schemas, strict=True):
            with opened_parquet(path) as parquet:
                present = [name for name in header if name in schema.names]
                for batch in parquet.iter_batches(_BATCH_ROWS, columns=present):
                    lines = range(line + 1, line + 1 + len(batch))
                    columns = [
                        _texts(path, lines, batch[name]) if name in present else [""] * len(batch)
                        for name in header
                    ]
                    yield from zip(lines, map(list, zip(*columns, strict=True)), strict=True)
                    line += len(batch)

    return Grid([(0, header)], lambda line: filled_rows(rows(line)), is_named=True)


def _texts(path: str, lines: range, values: pa.Array) -> list[str]:
    if pa.types.is_string(values.type) or pa.types.is_integer(values.type):
        texts = list(map(str.strip, values.cast(pa.string()).fill_null("").to_pylist()))
    else:
        texts = list(map(cell_text, values.to_pylist()))
    if max(map(len, texts), default=0) > MAX_CELL_CHARACTERS or not "".join(texts).isprintable():
        for line, text in zip(lines, texts, strict=True):
            check_cell(f"{path}, line {line}", text)
    return texts


def json_lines_grid(path: str) -> Grid:
    records = []
    for line, text in enumerate(read_text(path).split("\n"), start=1):
        if text.strip():
            records.append((line, json_record(f"{path}, line {line}", text)))
    return records_grid(path, records)


def records_grid(path: str, records: list[tuple[int, dict[str, Any]]]) -> Grid:
    """Each record comes with its line."""
    header = list(dict.fromkeys(name for _, record in records for name in record))
    if not header:
        raise LexiscopeError(f"{path} has no rows")
    _row(path, 1, header, {name: name for name in header})
    rows = [_row(path, line, header, record) for line, record in records]
    return Grid([(0, header)], lambda _: filled_rows(rows), is_named=True)


def json_record(where: str, text: str | bytes) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise LexiscopeError(f"{where} is not valid JSON: {error}") from error
    if not isinstance(record, dict):
        raise LexiscopeError(f'{where}: expected one object, such as {{"path": "a.png"}}')
    return record


def check_cell(where: str, text: str) -> None:
    if len(text) > MAX_CELL_CHARACTERS:
        raise LexiscopeError(
            f"{where}: a value is over the limit of {MAX_CELL_CHARACTERS:,} characters"
        )
    if UNSTORABLE.search(text):
        raise LexiscopeError(
            f"{where}: {text[:60]!a} holds a NUL character, or is not valid Unicode"
        )


def _row(path: str, line: int, header: list[str], record: dict[str, Any]) -> Line:
    cells = [cell_text(record.get(name)) for name in header]
    for cell in cells:
        if len(cell) > MAX_CELL_CHARACTERS or not cell.isprintable():
            check_cell(f"{path}, line {line}", cell)
    return line, cells


def is_text(kind: pa.DataType) -> bool:
    if is_vector(kind) or "binary" in str(kind).partition("<")[0]:
        return False
    return all(is_text(kind.field(child).type) for child in range(kind.num_fields))
