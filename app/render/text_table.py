"""Rows as aligned plain text. No cell is wrapped, and nothing in one is read as markup."""

import pyarrow as pa

from lexiscope.store.common.reporting import printable

_MAX_ITEMS = 6


def python_values(column: pa.Array | pa.ChunkedArray) -> list[object]:
    """A map with text keys becomes a dict; any other stays a list of pairs."""
    text_keys = pa.types.is_map(column.type) and pa.types.is_string(column.type.key_type)
    values: list[object] = column.to_pylist(maps_as_pydicts="strict" if text_keys else None)
    return values


def render_table(table: pa.Table) -> str:
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        values = python_values(column)
        cells = [printable(name), *(printable(_cell(value)) for value in values)]
        width = max(map(len, cells))
        kind = column.type
        numeric = (
            pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        )
        aligned = [cell.rjust(width) if numeric else cell.ljust(width) for cell in cells]
        columns.append([aligned[0], "-" * width, *aligned[1:]])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _cell(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.6g}" if abs(value) < 1e5 else f"{value:.1f}"
        case list():
            more = [f"… {len(value):,} in all"] if len(value) > _MAX_ITEMS else []
            return "[" + ", ".join([*map(_cell, value[:_MAX_ITEMS]), *more]) + "]"
        case dict():
            return "{" + ", ".join(f"{key}: {_cell(item)}" for key, item in value.items()) + "}"
    return str(value)
