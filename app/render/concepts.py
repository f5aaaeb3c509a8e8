"""Summaries of concept detection."""

import json

import pyarrow as pa

from lexiscope.render.text_table import render_table
from lexiscope.render.wording import Row, and_left_out, interval_of, sheet


def render_concept_evaluation(table: pa.Table) -> str:
    rows = table.to_pylist()
    first = rows[0]
    heading = [
        f"Dataset {first['dataset']}; model {first['model']}, snapshot {first['snapshot']}, "
        f"seed {first['seed']}",
        f"Images: {first['train_images']:,} in {first['train_split']}, "
        f"{first['test_images']:,} in {first['test_split']}{and_left_out(first)}",
    ]
    overall = [
        {"method": row["method"], "f1": f"{row['f1']:.4f}", "95%": interval_of(row, "f1")}
        | {name: f"{row[name]:.3f}" for name in ("precision", "recall")}
        | {"concepts": f"{row['mean_concepts']:.1f}", "settings": _settings(row)}
        for row in rows
    ]
    by_modality = [
        {"modality": own["modality"], "images": own["images"]}
        | {row["method"]: f"{row['modalities'][at]['f1']:.4f}" for row in rows}
        for at, own in enumerate(first["modalities"])
    ]
    return sheet(heading, overall, by_modality if len(by_modality) > 1 else [])


def _settings(row: Row) -> str:
    first, *others = json.loads(row["settings"])
    if others:
        return f"{len(others) + 1} models, by modality"
    return ", ".join(
        name if value is True else f"{name} {value:.4g}"
        for name, value in first.items()
        if name != "trained_on" and value is not False
    )


def render_submission(table: pa.Table) -> str:
    explains = "neighbours" in table.column_names and any(table["neighbours"].to_pylist())
    return render_table(table.select(["ID", "CUIs", *(["neighbours"] if explains else [])]))
