"""Writing rows as a table, JSON, CSV or Parquet."""

import csv
import io
import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, time
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from lexiscope.render.console import say
from lexiscope.render.text import python_values, render_table
from lexiscope.store.common.errors import UsageError, listing
from lexiscope.store.common.files import check_target, replacing
from lexiscope.store.common.formulas import guarded

MAX_TABLE_ROWS = 1000

Renderer = Callable[[pa.Table], str]


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    parquet = "parquet"


class Layout(NamedTuple):
    """How a verb's rows are shown for reading. The other formats carry every column."""

    first_rows: Renderer = render_table
    summary: Renderer | None = None  # of all the rows, in place of the first ones
    digest: Callable[[pa.RecordBatchReader], str] | None = None  # a summary that reads a stream
    csv_columns: list[str] | None = None  # where a CSV file must have only some


PLAIN = Layout()


def format_for(path: Path) -> Format:
    ending = path.suffix.lower().removeprefix(".")
    if ending not in (*Format, "", "txt"):
        raise UsageError(
            f"cannot tell the format from .{ending}; give --format, one of: {listing(Format)}"
        )
    return Format.__members__.get(ending, Format.table)


class Destination:
    """Where rows go. It is made before the work, so that a mistake here costs none of it."""

    def __init__(self, format: str | None = None, path: Path | None = None) -> None:
        self.format = Format(format or format_for(path or Path()))
        self.path = path
        if self.format == Format.parquet and not path and sys.stdout.isatty():
            raise UsageError("--format parquet needs --output FILE")
        if path:
            check_target(path)

    def write(self, rows: pa.Table | pa.RecordBatchReader, layout: Layout = PLAIN) -> None:
        if layout.csv_columns and self.format == Format.csv:
            rows = rows.select(layout.csv_columns)
        batches = rows.to_reader() if isinstance(rows, pa.Table) else rows
        with self._opened() as stream:
            if self.format in _WRITERS:
                _WRITERS[self.format](batches, stream)
            elif layout.digest:
                print(layout.digest(batches), file=stream)
            else:
                whole = self.path or layout.summary
                render = layout.summary or layout.first_rows
                _write_table(batches, stream, render, None if whole else MAX_TABLE_ROWS)

    @contextmanager
    def _opened(self) -> Iterator[IO[Any]]:
        binary = self.format == Format.parquet
        if self.path:
            with replacing(self.path, binary=binary) as stream:
                yield stream
        else:
            yield sys.stdout.buffer if binary else sys.stdout
            sys.stdout.flush()


def as_bytes(rows: pa.Table, format: Format) -> bytes:
    """What a file of that format would hold."""
    stream = io.BytesIO() if format == Format.parquet else io.StringIO()
    _WRITERS[format](rows.to_reader(), stream)
    content = stream.getvalue()
    return content.encode() if isinstance(content, str) else content


def _write_table(
    batches: pa.RecordBatchReader, stream: IO[str], render: Renderer, limit: int | None
) -> None:
    taken, rows = [], 0
    for batch in batches:
        taken.append(batch)
        rows += len(batch)
        if limit and rows > limit:
            break
    print(render(pa.Table.from_batches(taken, batches.schema).slice(0, limit)), file=stream)
    if limit and rows > limit:
        print(f"… only the first {limit:,} rows are shown", file=stream)
        say("For every row, use --output FILE, or --format csv or json")


def _write_parquet(batches: pa.RecordBatchReader, stream: IO[bytes]) -> None:
    names = _unique(batches.schema.names)
    schema = batches.schema.empty_table().rename_columns(names).schema
    with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch.rename_columns(names))


def _write_json(batches: pa.RecordBatchReader, stream: IO[str]) -> None:
    names = _unique(batches.schema.names)
    separator = "\n"
    stream.write("[")
    for row in _rows(batches):
        stream.write(separator + json.dumps(dict(zip(names, row, strict=True))))
        separator = ",\n"
    stream.write("\n]\n")


def _write_csv(batches: pa.RecordBatchReader, stream: IO[str]) -> None:
    # Told to end its lines with \n, the writer would leave a cell that holds \r unquoted.
    writer = csv.writer(SimpleNamespace(write=lambda line: stream.write(line[:-2] + "\n")))
    writer.writerow(map(_csv_cell, _unique(batches.schema.names)))
    writer.writerows(map(_csv_cell, row) for row in _rows(batches))


_WRITERS: dict[Format, Callable[[pa.RecordBatchReader, IO[Any]], None]] = {
    Format.parquet: _write_parquet,
    Format.csv: _write_csv,
    Format.json: _write_json,
}


def _csv_cell(value: object) -> object:
    if isinstance(value, str):
        return guarded(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict | bool) else value


def _rows(batches: pa.RecordBatchReader) -> Iterator[list[object]]:
    for batch in batches:
        columns = [python_values(column) for column in batch.columns]
        for row in zip(*columns, strict=True):
            yield [_plain(value) for value in row]


def _plain(value: object) -> object:
    """The value in terms that JSON has."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Decimal():  # DuckDB's sums of integers come as decimals
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case pa.MonthDayNano():
            return {"months": value.months, "days": value.days, "seconds": value.nanoseconds / 1e9}
        case list() | tuple():
            return [_plain(item) for item in value]
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case date() | time():
            return value.isoformat()
        case bytes():
            return value.hex()
    return str(value)


def _unique(names: list[str]) -> list[str]:
    """A join may repeat a column's name, and a JSON object would keep only one of them."""
    unique: list[str] = []
    for name in names:
        candidate, copy = name, 0
        while candidate in unique or (copy and candidate in names):
            copy += 1
            candidate = f"{name}_{copy}"
        unique.append(candidate)
    return unique
