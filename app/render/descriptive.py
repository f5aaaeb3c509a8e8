"""Summaries of the verbs that describe or search a dataset."""

from typing import Any

import pyarrow as pa

from lexiscope.render.text import and_left_out, by_statistic, render_table, sheet, with_spread
from lexiscope.store.common.reporting import printable

_OVERALL = {
    "auc_mean": "mean auc",
    "auc_sd": "sd",
    "auc_min": "min",
    "auc_max": "max",
    "ensemble_auc": "ensemble auc",
    "icc_agreement": "ICC(A,1)",
    "icc_consistency": "ICC(C,1)",
}


def render_neighbours(table: pa.Table) -> str:
    shown = ("rank", "image_id", "descriptor", "similarity", "label", "split", "sets")
    text = render_table(table.select([name for name in table.column_names if name in shown]))
    if "exact" in table.column_names and False in table["exact"].to_pylist():
        text += "\n\nFrom the approximate index; --exact compares every image"
    return text


def render_suggestions(table: pa.Table) -> str:
    first = table.slice(0, 1).to_pylist()[0]
    heading = [
        f"Dataset {first['dataset']}; model {first['model']}, snapshot {first['snapshot']}, "
        f"features: {first['features']}",
        f"Training images: {first['labelled_images']:,} labelled, "
        f"{first['candidate_images']:,} to choose from{and_left_out(first)}",
        "For a file to fill in and give to `add --labels`, use --output FILE.csv",
    ]
    return sheet(heading, table.select(["rank", "image_id"]))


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
        f"Images: {first['images']:,}; splits: {first['splits']}{and_left_out(first)}",
        f"Sets: {count:,}, of which {values('distinct_sets')[0]:,.0f} distinct, "
        f"with on average {mean_sizes} descriptors",
    ]
    return sheet(heading, *map(pa.table, (overall, by_set, frequent)))


def render_shape(table: pa.Table) -> str:
    first = table.slice(0, 1).to_pylist()[0]
    heading = [
        f"Dataset {first['dataset']}; model {first['model']}, snapshot {first['snapshot']}",
        f"Masked images: {first['images']:,}{and_left_out(first)}",
    ]
    return sheet(heading, table.select(["feature", "descriptor", "spearman", "p_value"]))


def render_map(table: pa.Table) -> str:
    return render_table(table.select(["set_name", "image_id", "label", "split", "x", "y"]))


def render_query(table: pa.Table) -> str:
    if table.column_names == ["explain_key", "explain_value"]:  # a plan is a drawing
        lines = "\n".join(table["explain_value"].to_pylist()).splitlines()
        return "\n".join(map(printable, lines))
    return render_table(table)
