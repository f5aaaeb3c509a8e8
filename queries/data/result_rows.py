"""Building the Arrow tables that analyses return."""

from typing import Any

import numpy as np
import pyarrow as pa

from lexiscope.queries.stats.metrics import Indices

Row = dict[str, Any]

_TEXT = ("set_name", "baseline_set", "positive", "negative", "class", "descriptor", "features")
_TYPES = dict.fromkeys(_TEXT, pa.string()) | {"phrases": pa.int64(), "kept": pa.bool_()}


def result_table(rows: list[Row]) -> pa.Table:
    """A column has the same type even when all its values are empty."""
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


def list_column(values: pa.Array, lengths: Indices) -> pa.Array:
    """The values, cut into lists of these lengths."""
    return pa.ListArray.from_arrays(pa.array(np.append(0, lengths.cumsum()), pa.int32()), values)
