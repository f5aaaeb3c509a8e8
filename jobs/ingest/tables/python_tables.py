"""A pandas, Polars or Arrow table, given in Python in place of a file. Neither is imported."""

from collections.abc import Iterable
from typing import Any, Protocol, Self

import pyarrow as pa

from lexiscope.jobs.ingest.tables.cells import Grid
from lexiscope.jobs.ingest.tables.records import records_grid
from lexiscope.store.common.errors import LexiscopeError

_PREFIX = "python://"


class DataFrame(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class PythonTable(str):
    """It stands where a file's path would, and carries the rows. The store keeps only the name."""

    grid: Grid

    @classmethod
    def of(cls, name: str, grid: Grid) -> Self:
        table = cls(_PREFIX + name)
        table.grid = grid
        return table


def is_python_table(path: str) -> bool:
    return path.startswith(_PREFIX)


def is_data_frame(value: object) -> bool:
    return hasattr(value, "iloc") or hasattr(value, "__arrow_c_stream__")


def from_data_frame(name: str, frame: Any) -> PythonTable:
    """Without the columns of vectors and of embedded files, as from a Parquet file."""
    columns = [(str(n), [_plain(value) for value in values]) for n, values in _columns(frame)]
    columns = [(n, values) for n, values in columns if not any(map(_is_bulk, values))]
    names = [name for name, _ in columns]
    for repeated in (n for n in names if names.count(n) > 1):
        raise LexiscopeError(f"the table has two columns named {repeated!r}; rename one")
    rows = zip(*(values for _, values in columns), strict=True)
    records = [(line, dict(zip(names, row, strict=True))) for line, row in enumerate(rows, start=1)]
    return PythonTable.of(name, records_grid(_PREFIX + name, records))


def python_grid(path: str) -> Grid:
    if not isinstance(path, PythonTable):
        raise LexiscopeError(
            f"{path} was a table in Python, of which the store keeps no copy; give that table to "
            "`store.add` again, or give a file in its place"
        )
    return path.grid


def _columns(frame: Any) -> Iterable[tuple[object, list[Any]]]:
    if hasattr(frame, "iloc"):  # pandas, whose columns of Path objects Arrow cannot take
        frame = frame.to_frame() if frame.ndim == 1 else frame
        # An index with no name is kept only if it is more than the rows' numbers.
        for level, name in enumerate(frame.index.names):
            values = frame.index.get_level_values(level)
            if name not in frame.columns and (name is not None or values.dtype.kind not in "iu"):
                yield "index" if name is None else name, _pandas_values(values)
        yield from ((name, _pandas_values(values)) for name, values in frame.items())
    elif hasattr(frame, "get_columns"):  # Polars, for the same reason
        yield from ((column.name, column.to_list()) for column in frame.get_columns())
    else:
        try:
            table = pa.table(frame)
        except (pa.ArrowException, ValueError):  # one column is no table
            raise TypeError from None
        yield from zip(table.column_names, (c.to_pylist() for c in table.columns), strict=True)


def _pandas_values(values: Any) -> list[Any]:
    """NaN, NA and NaT are all missing."""
    return [None if gap else v for v, gap in zip(values.tolist(), values.isna(), strict=True)]


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays, tuples and sets, as Python's numbers and lists."""
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _is_bulk(value: Any) -> bool:
    if isinstance(value, list):
        return len(value) > 1 and isinstance(value[0], float | list)
    return any(map(_is_bulk, value.values())) if isinstance(value, dict) else type(value) is bytes
