"""Analyses laid out for reading. The other formats carry every column."""

from collections import defaultdict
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
    "empty_masks": "with an empty mask",
}
_OVERALL = {
    "auc_mean": "mean auc",
    "auc_sd": "sd",
    "auc_min": "min",
    "auc_max": "max",
    "ensemble_auc": "ensemble auc",
    "icc_agreement": "ICC(A,1)",
    "icc_consistency": "ICC(C,1)",
}


def render_evaluation(table: pa.Table) -> str:
    def line(row: _Row) -> _Row:
        metrics = ("accuracy", "auc", "sensitivity", "specificity")
        return (
            {name: row[name] for name in ("method", "shots", "runs")}
            | {name: with_spread(row[name], row[f"{name}_sd"]) for name in metrics}
            | {"kept +/-": f"{row['kept_positive']:.1f} / {row['kept_negative']:.1f}"}
            | {"fallbacks": row["fallback_runs"]}
        )

    return _by_set(table, line)


def render_selection(table: pa.Table) -> str:
    names = ("class", "descriptor", "score", "kept", "weight")
    return _by_set(table, lambda row: {name: row[name] for name in names})


def render_variability(table: pa.Table) -> str:
    rows = by_statistic(table)
    first = rows["auc_mean"][0]
    positive, negative, count = first["positive"], first["negative"], first["sets"]

    def values(statistic: str) -> list[Any]:
        return [row["value"] for row in rows[statistic]]

    def rounded(statistic: str) -> list[str]:
        return ["" if value is None else f"{value:.4f}" for value in values(statistic)]

    overall = {title: rounded(statistic) for statistic, title in _OVERALL.items()}
    sizes = [int(size) for size in values("set_size")]
    by_set = {
        "set": [row["set_name"] for row in rows["auc"]],
        "auc": rounded("auc"),
        "descriptors +/-": [f"{a} / {b}" for a, b in zip(sizes, sizes[count:], strict=False)],
        "ensemble so far": rounded("growth_auc"),
        "as many, shuffled": list(
            map(with_spread, values("growth_auc_mean"), values("growth_auc_sd"))
        ),
    }
    frequent = {
        "class": [row["class"] for row in rows["frequency"]],
        "descriptor": [row["descriptor"] for row in rows["frequency"]],
        "sets": [int(value) for value in values("frequency")],
    }
    mean_sizes = "{:.1f} {} and {:.1f} {}".format(
        values("set_size_mean")[0], positive, values("set_size_mean")[1], negative
    )
    heading = [
        f"Dataset {first['dataset']}, sets {first['set_pattern']}; positive class: {positive}",
        f"Model {first['model']}, snapshot {first['snapshot']}, seed {first['seed']}",
        f"Images: {first['images']:,}; splits: {first['splits']}{_and_left_out(first)}",
        f"Sets: {count:,}, of which {values('distinct_sets')[0]:,.0f} distinct, "
        f"with on average {mean_sizes} descriptors",
    ]
    return _sheet(heading, *map(pa.table, (overall, by_set, frequent)))


def render_shape(table: pa.Table) -> str:
    first = table.slice(0, 1).to_pylist()[0]
    heading = [
        f"Dataset {first['dataset']}; model {first['model']}, snapshot {first['snapshot']}",
        f"Masked images: {first['images']:,}{_and_left_out(first)}",
    ]
    return _sheet(heading, table.select(["feature", "descriptor", "spearman", "p_value"]))


def render_map(table: pa.Table) -> str:
    return render_table(table.select(["set_name", "image_id", "label", "split", "x", "y"]))


def by_statistic(variability: pa.Table) -> dict[str, list[_Row]]:
    rows = defaultdict(list)
    for row in variability.to_pylist():
        rows[row["statistic"]].append(row)
    return rows


def left_out(row: _Row) -> str:
    return ", ".join(f"{row[name]:,} {why}" for name, why in _LEFT_OUT.items() if row.get(name))


def shots_name(shots: str) -> str:
    named = {"0": "zero-shot", "1": "1 shot", "all": "whole split"}
    return named.get(shots, f"{shots} shots")


def _and_left_out(row: _Row) -> str:
    return f"; left out: {left_out(row)}" if left_out(row) else ""


def _sheet(heading: list[str], *tables: pa.Table) -> str:
    bodies = (render_table(table) for table in tables if len(table))
    return "\n\n".join(["\n".join(map(printable, heading)), *bodies])


def render_query(table: pa.Table) -> str:
    if table.column_names == ["explain_key", "explain_value"]:  # a plan is a drawing
        lines = "\n".join(table["explain_value"].to_pylist()).splitlines()
        return "\n".join(map(printable, lines))
    return render_table(table)


def _by_set(table: pa.Table, line: Callable[[_Row], _Row]) -> str:
    blocks = []
    for _, group in groupby(table.to_pylist(), key=lambda row: row["set_name"]):
        rows = list(group)
        heading = _heading(max(rows, key=lambda row: row["train_images"]))
        blocks.append(_sheet(heading, pa.Table.from_pylist([line(row) for row in rows])))
    return "\n\n".join(blocks)


def _heading(row: _Row) -> list[str]:
    images = f"Images: {row['train_images']:,} in {row['train_split']}"
    if "test_images" in row:
        images += f", {row['test_images']:,} in {row['test_split']}"
    draws = f"seed {row['seed']}{', with replacement' if row['replace'] else ''}"
    lines = [
        f"Dataset {row['dataset']}, set {row['set_name']}; positive class: {row['positive']}",
        f"Model {row['model']}, snapshot {row['snapshot']}, {draws}; cut-off: {row['cutoff_rule']}",
        images + _and_left_out(row),
    ]
    if "cutoff" in row:
        lines.append(f"Shots: {row['shots']}; positive above a score of {row['cutoff']:.6g}")
    return lines


def with_spread(mean: float, spread: float | None) -> str:
    return f"{mean:.3f}" if spread is None else f"{mean:.3f} ± {spread:.3f}"
