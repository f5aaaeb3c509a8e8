"""Rows of results as a table whose column types do not depend on which values are empty."""

from typing import Any

import pyarrow as pa

Row = dict[str, Any]

_TEXT = ("set_name", "baseline_set", "positive", "negative", "class", "descriptor")
_TYPES = dict.fromkeys(_TEXT, pa.string()) | {"phrases": pa.int64(), "kept": pa.bool_()}


def result_table(rows: list[Row]) -> pa.Table:
    table = pa.Table.from_pylist(rows)
    fields = [
        field.with_type(_TYPES.get(field.name, pa.float64())) if field.type == pa.null() else field
        for field in table.schema
    ]
    return table.cast(pa.schema(fields))


def with_constants(table: pa.Table, constants: Row) -> pa.Table:
    one = result_table([constants])
    for name in constants:
        table = table.append_column(name, pa.repeat(one[name][0], len(table)))
    return table
