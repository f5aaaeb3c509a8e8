"""Building the Arrow tables that analyses return."""

from typing import Any

import numpy as np
import pyarrow as pa

from lexiscope.queries.stats.metrics import Indices

Row = dict[str, Any]

_TEXT = ("set_name", "baseline_set", "positive", "negative", "class", "descriptor", "features")
_BY_CLASS = pa.map_(pa.string(), pa.float64())
_TYPES = dict.fromkeys((*_TEXT, "by", "subgroup", "target"), pa.string()) | {
    "phrases": pa.int64(),
    "folds": pa.int64(),
    "kept": pa.bool_(),
    "class_shares": _BY_CLASS,
    "predicted_as": _BY_CLASS,
}


def result_table(rows: list[Row]) -> pa.Table:
    """A column has the same type even when all its values are empty."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: pa.array([row.get(name) for row in rows], _TYPES.get(name)) for name in names}
    return pa.table(
        {name: c.cast(pa.float64()) if c.type == pa.null() else c for name, c in columns.items()}
    )


def with_constants(table: pa.Table, constants: Row) -> pa.Table:
    one = result_table([constants])
    for name in constants:
        table = table.append_column(name, pa.repeat(one[name][0], len(table)))
    return table


def list_column(values: pa.Array, lengths: Indices) -> pa.Array:
    """The values, cut into lists of these lengths."""
    return pa.ListArray.from_arrays(pa.array(np.append(0, lengths.cumsum()), pa.int32()), values)
