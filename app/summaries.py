"""Analyses laid out for reading. The other formats carry every column."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import pyarrow as pa

from lexiscope.console import printable
from lexiscope.text_table import render_table

_Row = dict[str, Any]
_LEFT_OUT = {
    "failed_images": "failed",
    "leaked_images": "sharing bytes or a group with a test image",
    "unlabelled_images": "unlabelled",
    "ignored_images": "with an ignored label",
    "unsplit_images": "in no split",
}


def render_evaluation(table: pa.Table) -> str:
    def line(row: _Row) -> _Row:
        metrics = ("accuracy", "auc", "sensitivity", "specificity")
        return (
            {name: row[name] for name in ("method", "shots", "runs")}
            | {name: _with_spread(row[name], row[f"{name}_sd"]) for name in metrics}
            | {"kept +/-": f"{row['kept_positive']:.1f} / {row['kept_negative']:.1f}"}
            | {"fallbacks": row["fallback_runs"]}
        )

    return _by_set(table, line)


def render_selection(table: pa.Table) -> str:
    names = ("class", "descriptor", "score", "kept", "weight")
    return _by_set(table, lambda row: {name: row[name] for name in names})


def render_query(table: pa.Table) -> str:
    if table.column_names == ["explain_key", "explain_value"]:  # a plan is a drawing
        lines = "\n".join(table["explain_value"].to_pylist()).splitlines()
        return "\n".join(map(printable, lines))
    return render_table(table)


def _by_set(table: pa.Table, line: Callable[[_Row], _Row]) -> str:
    blocks = []
    for _, group in groupby(table.to_pylist(), key=lambda row: row["set_name"]):
        rows = list(group)
        body = render_table(pa.Table.from_pylist([line(row) for row in rows]))
        heading = _heading(max(rows, key=lambda row: row["train_images"]))
        blocks.append("\n".join([*map(printable, heading), "", body]))
    return "\n\n".join(blocks)


def _heading(row: _Row) -> list[str]:
    images = f"Images: {row['train_images']:,} in {row['train_split']}"
    if "test_images" in row:
        images += f", {row['test_images']:,} in {row['test_split']}"
    left_out = ", ".join(f"{row[name]:,} {why}" for name, why in _LEFT_OUT.items() if row[name])
    draws = f"seed {row['seed']}{', with replacement' if row['replace'] else ''}"
    lines = [
        f"Dataset {row['dataset']}, set {row['set_name']}; positive class: {row['positive']}",
        f"Model {row['model']}, snapshot {row['snapshot']}, {draws}; cut-off: {row['cutoff_rule']}",
        images + (f"; left out: {left_out}" if left_out else ""),
    ]
    if "cutoff" in row:
        lines.append(f"Shots: {row['shots']}; positive above a score of {row['cutoff']:.6g}")
    return lines


def _with_spread(mean: float, spread: float | None) -> str:
    return f"{mean:.3f}" if spread is None else f"{mean:.3f} ± {spread:.3f}"
