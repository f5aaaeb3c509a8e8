"""What every reader of a table gives: numbered rows of text."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, time
from functools import lru_cache

from lexiscope.store.common.names import fold

Line = tuple[int, list[str]]  # a row's number and its cells

MAX_CELL_CHARACTERS = 131_072  # the csv module's limit, and four times Excel's
MAX_NAME_CHARACTERS = 4096
HEADER_WITHIN_ROWS = 30
UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_WHOLE = re.compile(r"(-?\d+)(\.0+|,00?)")
_NUMBER = re.compile(r"[-\d., %]*")
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


@dataclass(frozen=True)
class Grid:
    """One way to read a file: with one delimiter, or as one sheet of a workbook."""

    # The first rows, read leniently, among which is the header if there is one.
    first_rows: list[Line]
    rows_after: Callable[[int], Iterator[Line]]
    delimiter: str | None = None
    sheet: str | None = None
    # The first row is a header whatever it holds, as in Parquet.
    is_named: bool = False


def filled_rows(rows: Iterable[Line]) -> Iterator[Line]:
    return ((line, cells) for line, cells in rows if any(cells))


def without_footer(rows: Iterable[Line]) -> Iterator[Line]:
    """A table may end with a row of totals, or with the fence of a Markdown block."""
    held = []
    for row in rows:
        held.append(row)
        first = next(cells := filter(None, row[1]), "")
        if first != "```" and not (_TOTAL.fullmatch(first) and all(map(_NUMBER.fullmatch, cells))):
            yield from held
            held.clear()


@lru_cache(4096)
def column_key(name: str) -> str:
    """`Image ID`, `image-id` and `image_id` are one column."""
    return re.sub(r"[\s_-]+", "", name).lower()


def whole(cell: str) -> str:
    """pandas writes 1 as `1.0` in a column that has a blank."""
    return found[1] if cell.endswith("0") and (found := _WHOLE.fullmatch(cell)) else cell


def label_key(label: str) -> str:
    """The form in which --relabel and --ignore-label compare labels."""
    return whole(fold(label))


def cell_text(value: object) -> str:
    """What a typed cell would be in a CSV file."""
    match value:
        case str():
            return value.strip()
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            return ""
        # Workbooks, and pandas where a value is missing, keep whole numbers as floats.
        case float() if value.is_integer():
            return str(int(value))
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case list() | dict():
            return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
