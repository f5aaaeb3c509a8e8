"""Rows as lines of CSV or JSON. Arrow writes them by column, which is far quicker than by value."""

import json
import math
from collections.abc import Callable, Iterable
from datetime import date, time
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.render.text import python_values
from lexiscope.store.common.formulas import guarded

_Encode = Callable[[object], str]
_ASCII_JSON: _Encode = json.JSONEncoder().encode
_UNICODE_JSON: _Encode = json.JSONEncoder(ensure_ascii=False).encode
_TEXT = pa.large_string()
_text = partial(pa.scalar, type=_TEXT)


def json_lines(names: list[str], columns: list[pa.Array]) -> list[str]:
    lines: list[str] = _objects(names, columns, _ASCII_JSON).to_pylist()
    return lines


def csv_lines(columns: list[pa.Array]) -> list[str]:
    # An empty cell that is alone would make a blank line, which is no row.
    to_quote = '[,"\r\n]|^$' if len(columns) == 1 else '[,"\r\n]'
    cells = []
    for column in columns:
        is_nested = pa.types.is_nested(column.type) and not pa.types.is_union(column.type)
        is_json = is_nested or pa.types.is_floating(column.type)
        texts = _json(column, _UNICODE_JSON) if is_json else _each(column, _csv_value)
        texts = texts.fill_null("")
        needs_quotes = pc.match_substring_regex(texts, to_quote)
        quoted = _joined('"', pc.replace_substring(texts, '"', '""'), '"')
        cells.append(pc.if_else(needs_quotes, quoted, texts))
    lines: list[str] = pc.binary_join_element_wise(*cells, _text(",")).to_pylist()
    return lines


def _csv_value(value: object) -> str:
    return guarded(value) if isinstance(value, str) else _UNICODE_JSON(value)


def _json(column: pa.Array, encode: _Encode) -> pa.Array:
    """Each value's JSON text. It is null for a null, NaN or infinity."""
    kind = column.type
    if _holds_maps(kind):  # their form depends on what holds them, which `python_values` decides
        return _each(column, encode)
    if pa.types.is_float32(kind) or pa.types.is_float64(kind):
        return _numbers(column.cast(pa.float64()))
    if pa.types.is_map(kind) and pa.types.is_string(kind.key_type):
        lists = column.cast(pa.list_(kind.field(0)))
        keys, items = lists.flatten().flatten()
        entries = _joined(_json(keys, encode), ": ", _json(items, encode).fill_null("null"))
        return _joined("{", _with_commas(lists, entries), "}")
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        items = _json(column.flatten(), encode).fill_null("null")
        return _joined("[", _with_commas(column, items), "]")
    if pa.types.is_struct(kind) and kind.num_fields:
        return pc.if_else(column.is_valid(), _objects(kind.names, column.flatten(), encode), None)
    return _each(column, encode)


def _holds_maps(kind: pa.DataType) -> bool:
    inner = (kind.field(at).type for at in range(kind.num_fields))
    return any(pa.types.is_map(one) or _holds_maps(one) for one in inner)


def _objects(names: Iterable[str], columns: list[pa.Array], encode: _Encode) -> pa.Array:
    parts: list[pa.Array | str] = []
    for name, column in zip(names, columns, strict=True):
        parts += [", ", f"{encode(name)}: ", _json(column, encode).fill_null("null")]
    return _joined("{", *parts[1:], "}")


def _with_commas(lists: pa.Array, items: pa.Array) -> pa.Array:
    lengths = pc.list_value_length(lists).fill_null(0).cast(pa.int64())
    offsets = pc.cumulative_sum(pa.concat_arrays([pa.array([0]), lengths]))
    grouped = pa.LargeListArray.from_arrays(offsets, items, mask=lists.is_null())
    return pc.binary_join(grouped, _text(", "))


def _joined(*parts: pa.Array | str) -> pa.Array:
    texts = (_text(part) if isinstance(part, str) else part for part in parts)
    return pc.binary_join_element_wise(*texts, _text(""))


def _numbers(column: pa.Array) -> pa.Array:
    """Arrow has Python's digits, but writes whole, tiny and huge numbers in another form."""
    texts = column.cast(_TEXT)
    is_alike = pc.and_(pc.match_substring(texts, "."), pc.invert(pc.match_substring(texts, "e")))
    differs = pc.or_(pc.invert(is_alike), pc.less(pc.abs(column), 1e-4)).fill_null(False)
    return pc.replace_with_mask(texts, differs, _each(column.filter(differs), repr))


def _each(column: pa.Array, encode: _Encode) -> pa.Array:
    """Through Python. The columns that usually repeat give it each value only once."""
    repeats = column.type in (pa.string(), pa.int32(), pa.int64(), pa.bool_())
    distinct = pc.unique(column) if repeats else column
    values = map(_plain, python_values(distinct))
    texts = pa.array([None if value is None else encode(value) for value in values], _TEXT)
    return texts.take(pc.index_in(column, distinct)) if repeats else texts


def _plain(value: object) -> object:
    """The value in terms that JSON has."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Decimal():  # DuckDB's sums of integers come as decimals
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case pa.MonthDayNano():
            return {"months": value.months, "days": value.days, "seconds": value.nanoseconds / 1e9}
        case list() | tuple():
            return [_plain(item) for item in value]
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case date() | time():
            return value.isoformat()
        case bytes():
            return value.hex()
    return str(value)
