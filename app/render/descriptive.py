"""Summaries of the verbs that describe or search a dataset."""

from typing import Any

import pyarrow as pa

from lexiscope.render.text import (
    Row,
    and_left_out,
    by_statistic,
    interval_of,
    render_table,
    sheet,
    with_spread,
)
from lexiscope.store.common.reporting import printable

_MAX_ASSOCIATIONS, _STRONGEST = 100, 5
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
    positive, count = first["positive"], first["sets"]
    classes = [row["class"] for row in rows["set_size_mean"]]

    def values(statistic: str) -> list[Any]:
        return [row["value"] for row in rows[statistic]]

    def rounded(statistic: str) -> list[str]:
        return ["" if value is None else f"{value:.4f}" for value in values(statistic)]

    overall = {title: rounded(statistic) for statistic, title in _OVERALL.items()}
    sizes = [f"{size:.0f}" for size in values("set_size")]
    by_set = {
        "set": [row["set_name"] for row in rows["auc"]],
        "auc": rounded("auc"),
        f"descriptors{' +/-' if positive else ''}": [
            " / ".join(sizes[at::count]) for at in range(count)
        ],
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
    mean_sizes = " and ".join(f"{row['value']:.1f} {row['class']}" for row in rows["set_size_mean"])
    task = f"positive class: {positive}" if positive else f"classes: {', '.join(classes)}"
    heading = [
        f"Dataset {first['dataset']}, sets {first['set_pattern']}; {task}",
        f"Model {first['model']}, snapshot {first['snapshot']}, seed {first['seed']}",
        f"Images: {first['images']:,}; splits: {first['splits']}{and_left_out(first)}",
        f"Sets: {count:,}, of which {values('distinct_sets')[0]:,.0f} distinct, "
        f"with on average {mean_sizes} descriptors",
    ]
    return sheet(heading, *map(pa.table, (overall, by_set, frequent)))


def render_association(table: pa.Table) -> str:
    """A value's rows are together, the strongest first."""
    first = table.slice(0, 1).to_pylist()[0]
    numbered = table.select(["column", "value"]).append_column("row", [range(len(table))])
    values = numbered.group_by(["column", "value"], use_threads=False).aggregate([("row", "list")])
    count = _STRONGEST if len(table) > _MAX_ASSOCIATIONS else len(table)
    shown = sorted(row.as_py() for own in values["row_list"] for row in own.values[:count])
    heading = [
        f"Dataset {first['dataset']}, splits: {first['splits']}; model {first['model']}, "
        f"snapshot {first['snapshot']}{and_left_out(first)}",
        f"q is the p value, corrected for {first['tests']:,} tests; units are independent images "
        "or groups",
    ]
    if len(shown) < len(table):
        heading.append(f"These are each value's {count} strongest; --output FILE.csv has them all")
    return sheet(heading, list(map(_association_line, table.take(shown).to_pylist())))


def _association_line(row: Row) -> Row:
    metric = "spearman" if row["value"] is None else "auc"
    rank, units = row["control_rank"], f"{row['units']:,}"
    return {
        "column": row["column"],
        "value": row["value"],
        "units": units if row["value"] is None else f"{row['value_units']:,} of {units}",
        "descriptor": row["descriptor"],
        "figure": None if row[metric] is None else f"{metric} {row[metric]:.3f}",
        "95%": interval_of(row, metric),
        "q": None if row["q_value"] is None else f"{row['q_value']:.2g}",
        "rank among controls": rank and f"{rank:,} of {row['controls'] + 1:,}",
    }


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
