"""CSV and its like, whatever the file's ending says."""

import csv
import io
from collections.abc import Iterator
from functools import partial
from itertools import islice

from lexiscope.jobs.ingest.tables.cells import HEADER_WITHIN_ROWS, MAX_CELL_CHARACTERS, Grid, Row
from lexiscope.jobs.io.text_files import read_text
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.formulas import unguarded

_DELIMITERS = ",\t;|"


def delimited_grids(path: str) -> list[Grid]:
    text = read_text(path)
    return [
        Grid(
            list(islice(_rows(path, text, delimiter, 0, strict=False), HEADER_WITHIN_ROWS)),
            partial(_rows, path, text, delimiter, strict=True),
            delimiter=delimiter,
        )
        for delimiter in _DELIMITERS
    ]


def _rows(path: str, text: str, delimiter: str, after_line: int, *, strict: bool) -> Iterator[Row]:
    """The rows that are not blank. With `strict`, a stray quote cannot swallow later rows."""
    lines = islice(io.StringIO(text), after_line, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = after_line
    try:
        for cells in reader:
            line = after_line + reader.line_num
            cells = [unguarded(cell).strip() for cell in cells]
            if any(cells):
                yield line, cells
    except csv.Error as error:
        if strict:
            long = f"a cell is past the limit of {MAX_CELL_CHARACTERS:,} characters"
            cause = long if "limit" in str(error) else error
            raise LexiscopeError(f"{path}, line {line + 1}: check its quotes ({cause})") from error
