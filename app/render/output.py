"""Writing rows as a table, JSON, CSV or Parquet."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from lexiscope.render.console import say
from lexiscope.render.text import render_table
from lexiscope.store.common.errors import UsageError, listing
from lexiscope.store.common.files import check_target, replacing

MAX_TABLE_ROWS = 1000
_ROWS_AS_TEXT = 4096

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
    from lexiscope.render.cells import json_lines  # it would slow the start of every command

    names = _unique(batches.schema.names)
    separator = "\n"
    stream.write("[")
    for columns in _columns(batches):
        stream.write(separator + ",\n".join(json_lines(names, columns)))
        separator = ",\n"
    stream.write("\n]\n")


def _write_csv(batches: pa.RecordBatchReader, stream: IO[str]) -> None:
    from lexiscope.render.cells import csv_lines

    header = [pa.array([name]) for name in _unique(batches.schema.names)]
    if not header:
        return
    for columns in chain([header], _columns(batches)):
        stream.write("\n".join(csv_lines(columns)) + "\n")


_WRITERS: dict[Format, Callable[[pa.RecordBatchReader, IO[Any]], None]] = {
    Format.parquet: _write_parquet,
    Format.csv: _write_csv,
    Format.json: _write_json,
}


def _columns(batches: pa.RecordBatchReader) -> Iterator[list[pa.Array]]:
    for batch in batches:
        for first in range(0, len(batch), _ROWS_AS_TEXT):
            yield batch.slice(first, _ROWS_AS_TEXT).columns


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
