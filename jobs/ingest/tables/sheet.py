"""Reading a table in any format: finding its header, and the rows under it."""

import csv
import io
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import median_high
from typing import NamedTuple, Self

from lexiscope.jobs.ingest.tables.cells import (
    HEADER_WITHIN_ROWS,
    MAX_CELL_CHARACTERS,
    Grid,
    Line,
    column_key,
    without_footer,
)
from lexiscope.jobs.ingest.tables.python_tables import is_python_table, python_grid
from lexiscope.jobs.ingest.tables.records import json_lines_grid, parquet_grid
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.paths import read_text
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.formulas import unguarded

WORKBOOK_ENDINGS = (".xlsx", ".xlsm")
_TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson")
SHEET_ENDINGS = (*_TEXT_ENDINGS, *WORKBOOK_ENDINGS, ".parquet")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")

_DELIMITERS = ",\t;|"
_ROWS_PER_BATCH = 8192
_CHARACTERS_PER_PIECE = 1024**2


@dataclass(frozen=True)
class Sheet:
    """Kept by column, which takes far less memory. A row is known by its position, from 0."""

    header: list[str]
    columns: list[list[str]]
    lines: Sequence[int]  # each row's number in its file
    name: str | None = None  # in its workbook
    _values: dict[int, list[str]] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of(cls, header: list[str], rows: Iterable[Line], name: str | None = None) -> Self:
        """Each row has as many cells as the header."""
        columns: list[list[str]] = [[] for _ in header]
        lines, rows = array("q"), iter(rows)
        while some := list(islice(rows, _ROWS_PER_BATCH)):
            lines.extend(line for line, _ in some)
            batch = zip(*(cells for _, cells in some), strict=True)
            for column, cells in zip(columns, batch, strict=True):
                column += map({}.setdefault, cells, cells)  # equal cells share one text
        return cls(header, columns, lines, name)

    def __len__(self) -> int:
        return len(self.lines)

    def rows(self) -> Iterator[Line]:
        return zip(self.lines, map(list, zip(*self.columns, strict=True)), strict=True)

    def row(self, position: int) -> list[str]:
        return [column[position] for column in self.columns]

    def take(self, positions: Sequence[int]) -> "Sheet":
        columns = [list(map(column.__getitem__, positions)) for column in self.columns]
        return Sheet(
            self.header, columns, array("q", (self.lines[at] for at in positions)), self.name
        )

    def values(self, column: int) -> list[str]:
        """Each once, without the blank."""
        if column not in self._values:
            self._values[column] = list(filter(None, dict.fromkeys(self.columns[column])))
        return self._values[column]


class Heading(NamedTuple):
    """A row that may be the header."""

    grid: Grid
    line: int
    cells: list[str]


def table_ending(path: str) -> str:
    """That of `a.csv.gz` is `.csv`. Only text is read through gzip."""
    inner = paths.ending(path[: -len(".gz")]) if paths.ending(path) == ".gz" else ""
    return inner if inner in _TEXT_ENDINGS else paths.ending(path)


def is_table(path: str) -> bool:
    return table_ending(path) in SHEET_ENDINGS or is_python_table(path)


def read_grids(path: Path | str, sheet: str | None = None) -> list[Grid]:
    path = os.fspath(path)
    ending = table_ending(path)
    if ending in WORKBOOK_ENDINGS:
        from lexiscope.jobs.ingest.tables.workbook import workbook_grids

        return workbook_grids(path, sheet)
    if sheet:
        raise UsageError(
            f"--sheet is for an Excel workbook, but {path} is not one", fix={"sheet": None}
        )
    if is_python_table(path):
        return [python_grid(path)]
    check_readable_workbook(path)
    if ending in (".parquet", ".jsonl", ".ndjson"):
        return [parquet_grid([path]) if ending == ".parquet" else json_lines_grid(path)]
    return _delimited_grids(path)


def check_readable_workbook(path: str) -> None:
    if paths.ending(path) in _OTHER_WORKBOOKS:
        raise LexiscopeError(f"{path} is a kind of workbook that cannot be read; save it as .xlsx")


def headings(grids: list[Grid], is_header: Callable[[list[str]], bool]) -> list[Heading]:
    found = [Heading(grid, *row) for grid in grids for row in grid.first_rows if is_header(row[1])]
    # A data dictionary's entry for the key column looks like a header, and must not count as one.
    rows = [Heading(grid, *row) for grid in grids for row in grid.first_rows]
    return [
        heading
        for heading in found
        if heading.line == heading.grid.first_rows[0][0]
        or not any(len(set(c)) == len(c) for c in _dictionary_columns(heading.grid, rows))
    ]


def _dictionary_columns(grid: Grid, headers: list[Heading]) -> list[list[str]]:
    """A data dictionary lists most of another sheet's column names down a column."""

    def keys(cells: Iterable[str]) -> list[str]:
        return [column_key(cell) for cell in cells if cell]

    others = [set(keys(header.cells)) for header in headers if header.grid.sheet != grid.sheet]
    if not others or any(set(keys(h.cells)) in others for h in headers if h.grid is grid):
        return []
    return [
        column
        for column in map(keys, zip(*(cells for _, cells in grid.first_rows), strict=True))
        for names in others
        if len(names.intersection(column)) > max(1, min(len(names), HEADER_WITHIN_ROWS) / 2)
    ]


def of_one_sheet(path: Path | str, found: list[Heading]) -> list[Heading]:
    """Refuse to choose: reading only the sheet `train` would silently lose the sheet `test`."""
    found = [heading for heading in found if not _dictionary_columns(heading.grid, found)] or found
    sheets = list(dict.fromkeys(heading.grid.sheet or "" for heading in found))
    if len(sheets) > 1:
        raise LexiscopeError(
            f"{path} has several sheets that could hold the table ({listing(sheets)}); put the "
            "rows in one sheet, hide the other sheets, or, for a manifest, name one with --sheet"
        )
    return found


def read_sheet(
    path: Path | str,
    is_key_column: Callable[[str], bool],
    needed: str,
    grids: list[Grid] | None = None,
) -> Sheet:
    """The header is the first row that has the key column.

    That one test finds the delimiter or sheet, and skips a title.
    `needed` describes the key column for the error that says it is absent.
    """
    grids = grids or read_grids(path)
    found = of_one_sheet(path, headings(grids, lambda cells: any(map(is_key_column, cells))))
    if not found:
        rows = (list(filter(None, cells)) for grid in grids for _, cells in grid.first_rows)
        likely: list[str] = max(rows, key=len, default=[])
        raise LexiscopeError(f"{path} has no {needed}; its columns are: {listing(likely)}")
    heading = min(found, key=lambda one: (one.line, -len(one.cells)))
    return _sheet(path, heading)


def read_any_sheet(path: str, is_known_column: Callable[[str], bool], grids: list[Grid]) -> Sheet:
    """For a table whose key column may have any name. Its header is as full as most rows."""
    if grids[0].delimiter:  # with a wrong one, most rows have one cell
        grids = [grid for grid in grids if _usual(grid, len) > 1] or grids[:1]
    widths = {id(grid): _usual(grid, _filled) for grid in grids}

    def is_full(heading: Heading) -> bool:
        # pandas leaves the column of row numbers without a name.
        filled = _filled(heading.cells) + (not heading.cells[0])
        return heading.grid.is_named or filled >= widths[id(heading.grid)]

    known = headings(grids, lambda cells: any(map(is_known_column, cells)))
    known = [one for one in known if is_full(one) or _filled(one.cells) > 1]
    found = of_one_sheet(path, known or list(filter(is_full, headings(grids, bool))))
    if not found:
        raise LexiscopeError(f"{path} has no rows")
    return _sheet(path, min(found, key=lambda one: (not is_full(one), one.line, -len(one.cells))))


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _usual(grid: Grid, measure: Callable[[list[str]], int]) -> int:
    return median_high([measure(cells) for _, cells in grid.first_rows] or [0])


def _sheet(path: Path | str, heading: Heading) -> Sheet:
    return Sheet.of(heading.cells, without_footer(_rows_under(path, heading)), heading.grid.sheet)


def _rows_under(path: Path | str, heading: Heading) -> Iterator[Line]:
    grid, header_line, header = heading
    for line, cells in grid.rows_after(header_line):
        if len(cells) != len(header):
            if any(cells[len(header) :]):
                raise LexiscopeError(
                    f"{path}, line {line}: the row has {len(cells)} cells, but the header has "
                    f"{len(header)}; put quotes around a value that holds {grid.delimiter!r}"
                )
            cells = (cells + [""] * len(header))[: len(header)]
        if grid.is_named or cells != header:  # files that were joined repeat their header
            yield line, cells


def _delimited_grids(path: str) -> list[Grid]:
    """CSV and its like. Every delimiter is tried, whatever the file's ending says."""
    text = read_text(path)
    return [
        Grid(
            list(
                islice(_delimited_rows(path, text, delimiter, 0, strict=False), HEADER_WITHIN_ROWS)
            ),
            partial(_delimited_rows, path, text, delimiter, strict=True),
            delimiter=delimiter,
        )
        for delimiter in _DELIMITERS
    ]


def _pieces(text: str) -> Iterator[io.StringIO]:
    """Of whole lines. One stream for all would take four bytes for each character."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _CHARACTERS_PER_PIECE) + 1 or len(text)
        yield io.StringIO(text[start:end])
        start = end


def _delimited_rows(
    path: str, text: str, delimiter: str, after_line: int, *, strict: bool
) -> Iterator[Line]:
    """The rows that are not blank. With `strict`, a stray quote cannot swallow later rows."""
    lines = islice(chain.from_iterable(_pieces(text)), after_line, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line, has_guards = after_line, "'" in text
    try:
        for cells in reader:
            line = after_line + reader.line_num
            cells = list(map(str.strip, map(unguarded, cells) if has_guards else cells))
            if any(cells):
                yield line, cells
    except csv.Error as error:
        if strict:
            long = f"a cell is over the limit of {MAX_CELL_CHARACTERS:,} characters"
            cause = long if "limit" in str(error) else error
            raise LexiscopeError(
                f"{path}, line {line + 1}: cannot read the row ({cause}); check its quotes"
            ) from error
