"""Excel workbooks, with each cell as the sheet shows it."""

import io
import re
import warnings
import zipfile
from collections import defaultdict
from typing import Any

import openpyxl

from lexiscope.jobs.ingest.tables.cells import HEADER_WITHIN_ROWS, Grid, Line, cell_text
from lexiscope.jobs.io.paths import read_bytes
from lexiscope.store.common.errors import LexiscopeError, unknown

MAX_UNPACKED_BYTES = 512 * 1024**2
_ZERO_PADDED = re.compile("0+")


def workbook_grids(path: str, name: str | None) -> list[Grid]:
    """The sheet of that name, or all that are not hidden."""
    content = read_bytes(path)
    book = _load(path, content, values=True)
    sheets = [
        sheet
        for sheet in book.worksheets
        if (sheet.title == name if name else sheet.sheet_state == "visible")
    ]
    if not sheets:
        raise unknown("sheet", name or "", book.sheetnames)
    _check_calculated(path, content, sheets)
    return [_grid(sheet.title, _rows(sheet)) for sheet in sheets]


def _load(path: str, content: bytes, *, values: bool) -> Any:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MAX_UNPACKED_BYTES:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of styles and extensions, which we do not read
                return openpyxl.load_workbook(
                    io.BytesIO(content), data_only=values, keep_links=False
                )
    except Exception as error:  # the zip, XML and workbook readers each raise their own kinds
        raise LexiscopeError(
            f"{path} is not an .xlsx workbook, or is damaged or has a password ({error})"
        ) from error
    raise LexiscopeError(
        f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes; save it as CSV"
    )


def _check_calculated(path: str, content: bytes, sheets: list[Any]) -> None:
    """A program that writes a formula leaves its value out, and the cell would look empty."""
    blanks = [
        (sheet.title, cell.coordinate)
        for sheet in sheets
        for cell in _cells(sheet)
        if isinstance(cell, openpyxl.cell.Cell) and cell.value is None and cell.data_type == "n"
    ]
    formulas = _load(path, content, values=False) if blanks else {}
    for title, address in blanks:
        if formulas[title][address].data_type == "f":
            raise LexiscopeError(
                f"{path}, sheet {title!r}: the formula in {address} has never been calculated; "
                "open the workbook in a spreadsheet program and save it"
            )


def _cells(sheet: Any) -> list[Any]:
    # iter_rows would make every cell up to the last one that was ever formatted.
    return list(sheet._cells.values())


def _rows(sheet: Any) -> list[Line]:
    texts: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for cell in _cells(sheet):
        if text := _shown(cell):
            texts[cell.row][cell.column] = text
    # A class or patient is often written once, in a cell merged down its rows.
    for merged in sheet.merged_cells.ranges:
        if text := texts[merged.min_row].get(merged.min_col, ""):
            for row in range(merged.min_row, merged.max_row + 1):
                if texts.get(row):
                    texts[row][merged.min_col] = text
    columns = sorted({column for row in texts.values() for column in row})
    return [
        (line, [row.get(column, "") for column in columns])
        for line, row in sorted(texts.items())
        if row
    ]


def _shown(cell: Any) -> str:
    """An id that is shown as 000123 is stored as the number 123."""
    text = cell_text(cell.value)
    is_number = text.isdecimal() and not isinstance(cell.value, str)
    padded = is_number and _ZERO_PADDED.fullmatch(cell.number_format)
    return text.zfill(len(cell.number_format)) if padded else text


def _grid(title: str, rows: list[Line]) -> Grid:
    return Grid(
        rows[:HEADER_WITHIN_ROWS], lambda line: (row for row in rows if row[0] > line), sheet=title
    )
