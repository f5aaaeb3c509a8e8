"""Plain text that the summaries and the report share. No cell is wrapped, or read as markup."""

import html
from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import pyarrow as pa

from lexiscope.store.common.reporting import printable

Row = dict[str, Any]
LEFT_OUT = {
    "failed_images": "failed",
    "leaked_images": "sharing bytes or a group with a test image",
    "unlabelled_images": "unlabelled",
    "ignored_images": "with an ignored label",
    "unsplit_images": "in no split",
    "unannotated_images": "with no annotation",
    "images_without_concepts": "with no true concept",
    "unsampled_images": "outside the random sample",
    "empty_masks": "with an empty mask",
}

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


def html_table(table: pa.Table) -> str:
    def line(tag: str, values: Iterable[object]) -> str:
        cells = (f"<{tag}>{html.escape(printable(_cell(value)))}</{tag}>" for value in values)
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row.values()) for row in table.to_pylist())
    return f"<table><thead>{line('th', table.column_names)}</thead><tbody>{body}</tbody></table>"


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


def grouped(rows: list[Row], *columns: str) -> dict[Any, list[Row]]:
    groups, key = defaultdict(list), itemgetter(*columns)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def by_statistic(variability: pa.Table) -> dict[str, list[Row]]:
    return grouped(variability.to_pylist(), "statistic")


def left_out(row: Row) -> str:
    reasons = LEFT_OUT | ({"leaked_images": "seen in training"} if row.get("classifier") else {})
    return ", ".join(f"{row[name]:,} {why}" for name, why in reasons.items() if row.get(name))


def and_left_out(row: Row) -> str:
    return f"; left out: {left_out(row)}" if left_out(row) else ""


def shots_name(shots: str) -> str:
    named = {"0": "zero-shot", "1": "1 shot", "all": "whole split"}
    return named.get(shots, f"{shots} shots")


def method_name(row: Row) -> str:
    return f"{row['method']} ({row['phrases']})" if row["phrases"] else str(row["method"])


def with_spread(mean: float | None, spread: float | None) -> str:
    if mean is None:
        return ""
    return f"{mean:.3f}" if spread is None else f"{mean:.3f} ± {spread:.3f}"


def interval_of(row: Row, name: str, form: str = ".3f") -> str:
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return "" if low is None else f"{low:{form}} to {high:{form}}"


def study_heading(row: Row) -> list[str]:
    """What a result of `evaluate`, `compare`, `select` or `ablate` was computed from."""
    subject = f", set {row['set_name']}" if row["set_name"] else ""
    subject += f", column {row['target']}" if row.get("target") else ""
    subject += f", saved as {row['classifier']}" if row.get("classifier") else ""
    positive = row["positive"]
    classes = f"positive class: {positive}" if positive else f"classes: {', '.join(row['classes'])}"
    images = f"Images: {row['train_images']:,} in {row['train_split']}"
    if "test_images" in row:
        other = "" if row["test_dataset"] == row["dataset"] else f" of {row['test_dataset']}"
        split = "all splits" if row["test_split"] == "*" else row["test_split"]
        images += f", {row['test_images']:,} in {split}{other}"
        if row.get("folds"):
            images = f"Images: {row['test_images']:,} in {row['folds']} folds of {split}"
        if row.get("unit") == "group":
            images += f", as {row['predictions']:,} groups"
        elif row.get("test_units", row["test_images"]) < row["test_images"]:
            images += f" ({row['test_units']:,} independent)"
    draws = f"seed {row['seed']}{', with replacement' if row['replace'] else ''}"
    cutoff = f"; cut-off: {row['cutoff_rule']}" if "cutoff_rule" in row else ""
    return [
        f"Dataset {row['dataset']}{subject}; {classes}",
        f"Model {row['model']}, snapshot {row['snapshot']}, {draws}{cutoff}",
        images + and_left_out(row),
    ]


def sheet(heading: list[str], *tables: pa.Table | list[Row]) -> str:
    filled = (t if isinstance(t, pa.Table) else pa.Table.from_pylist(t) for t in tables if len(t))
    return "\n\n".join(["\n".join(map(printable, heading)), *map(render_table, filled)])
