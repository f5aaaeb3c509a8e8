"""Reading the text files that users bring, as spreadsheets and editors really save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from lexiscope.store.errors import LexiscopeError, listing

_DELIMITERS = ",\t;|"
HEADER_WITHIN_ROWS = 30


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    # Each row's line number and cells; there are as many cells as the header has.
    rows: list[tuple[int, list[str]]]


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    # UTF-16 with no byte-order mark decodes without complaint, but is full of NULs.
    if "\0" in text:
        raise LexiscopeError(f'{path} is not UTF-8 text; save it as UTF-8 (in Excel, "CSV UTF-8")')
    return text


def column_key(name: str) -> str:
    """`Image ID`, `image-id` and `image_id` are one column."""
    return re.sub(r"[\s_-]+", "", name).lower()


def read_sheet(path: Path, is_key_column: Callable[[str], bool], needed: str) -> Sheet:
    """Read CSV or TSV. The header is the first row that has the key column.

    That one test finds the delimiter, whatever the file's ending, and skips a title.
    `needed` describes the key column for the error that says it is absent.
    """
    text = read_text(path)
    headers = [
        (line, -len(cells), delimiter, cells)
        for delimiter in _DELIMITERS
        for line, cells in islice(
            sheet_rows(path, text, delimiter, strict=False), HEADER_WITHIN_ROWS
        )
        if any(map(is_key_column, cells))
    ]
    if not headers:
        raise LexiscopeError(
            f"{path} has no {needed}; its columns are: {_likely_header(path, text)}"
        )
    header_line, _, delimiter, header = min(headers)
    rows = []
    for line, cells in sheet_rows(path, text, delimiter, strict=True, after_line=header_line):
        if any(cells[len(header) :]):
            raise LexiscopeError(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}; "
                f"put quotes around a value that holds {delimiter!r}"
            )
        cells = (cells + [""] * len(header))[: len(header)]
        if cells != header:  # files that were joined repeat their header
            rows.append((line, cells))
    return Sheet(header, rows)


def sheet_rows(
    path: Path, text: str, delimiter: str, *, strict: bool, after_line: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank. With `strict`, a stray quote cannot swallow later rows."""
    lines = islice(io.StringIO(text), after_line, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = after_line
    try:
        for cells in reader:
            line = after_line + reader.line_num
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield line, cells
    except csv.Error as error:
        if strict:
            raise LexiscopeError(f"{path}, line {line + 1}: check its quotes ({error})") from error


def _likely_header(path: Path, text: str) -> str:
    rows = (
        cells
        for delimiter in _DELIMITERS
        for _, cells in islice(sheet_rows(path, text, delimiter, strict=False), HEADER_WITHIN_ROWS)
    )
    return listing(filter(None, max(rows, key=lambda cells: sum(map(bool, cells)), default=[])))
