"""Rows as aligned plain text. No cell is wrapped, and nothing in one is read as markup."""

import pyarrow as pa

from lexiscope.console import printable

_MOST_ITEMS = 6


def render_table(table: pa.Table) -> str:
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        values = column.to_pylist(maps_as_pydicts="strict")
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
            more = [f"… {len(value):,} in all"] if len(value) > _MOST_ITEMS else []
            return "[" + ", ".join([*map(_cell, value[:_MOST_ITEMS]), *more]) + "]"
        case dict():
            return "{" + ", ".join(f"{key}: {_cell(item)}" for key, item in value.items()) + "}"
    return str(value)
