"""CSV and JSON are written by column, and must be what Python's own writers give."""

import csv
import io
import json
import math

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from lexiscope.render.output import Format, as_bytes
from lexiscope.store.common.formulas import guarded

TEXTS = st.text("a=-1é,\"'\r\n\\ \0", max_size=4)
NUMBERS = st.floats() | st.floats(-1, 1) | st.integers(-9, 9).map(float)
PAIR = pa.struct({"é": pa.string(), "n": pa.float64()})


def maybe(values):
    return st.none() | values


PAIRS = st.fixed_dictionaries({"é": maybe(TEXTS), "n": maybe(NUMBERS)})
KINDS = [
    (pa.string(), TEXTS),
    (pa.float64(), NUMBERS),
    (pa.float32(), st.floats(width=32)),
    (pa.int64(), st.integers(-9, 2**62)),
    (pa.bool_(), st.booleans()),
    (pa.list_(PAIR), st.lists(maybe(PAIRS), max_size=3)),
    (pa.list_(pa.float64(), 2), st.lists(maybe(NUMBERS), min_size=2, max_size=2)),
    (pa.map_(pa.string(), pa.float64()), st.dictionaries(TEXTS, maybe(NUMBERS), max_size=3)),
]


def finite(value):
    if isinstance(value, list):
        return list(map(finite, value))
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def csv_line(values):
    def cell(value):
        if isinstance(value, list | dict | bool):
            return json.dumps(value, ensure_ascii=False)
        return guarded(value) if isinstance(value, str) else value

    line = io.StringIO()
    csv.writer(line).writerow(map(cell, values))
    return line.getvalue().removesuffix("\r\n") + "\n"


def assert_as_python_writes(table):
    rows = finite(table.to_pylist(maps_as_pydicts="strict"))
    lines = [table.column_names, *(row.values() for row in rows)]
    assert as_bytes(table, Format.csv).decode() == "".join(map(csv_line, lines))
    objects = ",".join("\n" + json.dumps(row) for row in rows)
    assert as_bytes(table, Format.json).decode() == f"[{objects}\n]\n"


@given(st.data(), st.lists(st.sampled_from(KINDS), min_size=1, max_size=4), st.integers(0, 3))
def test_any_rows_are_written_as_python_would(data, kinds, skipped):
    columns = {
        f"={at},é": pa.array(data.draw(st.lists(maybe(values), min_size=3, max_size=3)), kind)
        for at, (kind, values) in enumerate(kinds)
    }
    assert_as_python_writes(pa.table(columns).slice(skipped))


def test_numbers_of_every_size_keep_their_digits_across_batches():
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=9000) * 10.0 ** generator.integers(-9, 19, 9000)
    shares = pa.MapArray.from_arrays(np.arange(9001, dtype=np.int32), ["a"] * 9000, numbers)
    assert_as_python_writes(pa.table({"n": numbers, "short": numbers.round(2), "map": shares}))
