"""Summaries of `neighbours`, `search` and `audit`."""

import pyarrow as pa

from lexiscope.render.text_table import render_table
from lexiscope.render.wording import grouped, sheet

_FINDINGS = ("identical", "near_identical", "group_across_splits")
_MAX_CLUSTERS = 50


def render_neighbours(table: pa.Table) -> str:
    shown = ("rank", "image_id", "descriptor", "similarity", "label", "split", "sets")
    text = render_table(table.select([name for name in table.column_names if name in shown]))
    if "exact" in table.column_names and False in table["exact"].to_pylist():
        text += "\n\nFrom the approximate index; --exact compares every image"
    return text


def render_audit(table: pa.Table) -> str:
    if not len(table):
        return "No identical or near-identical images, and no group in two splits"
    clusters = list(grouped(table.to_pylist(), "cluster").values())
    firsts = [members[0] for members in clusters]
    counts = [
        {"finding": finding, "clusters": len(own), "images": sum(row["size"] for row in own)}
        | {name: sum(row[name] for row in own) for name in ("conflicting_labels", "crosses_splits")}
        for finding in _FINDINGS
        for own in [[row for row in firsts if row["finding"] == finding]]
    ]
    clusters.sort(key=lambda own: not (own[0]["conflicting_labels"] or own[0]["crosses_splits"]))
    lines = [
        {name: members[0][name] for name in ("cluster", "finding")}
        | {
            f"{name}s": sorted({row[name] for row in members} - {None})
            for name in ("label", "split")
        }
        | {"images": [row["image_id"] for row in members]}
        for members in clusters[:_MAX_CLUSTERS]
    ]
    first = firsts[0]
    heading = [f"Dataset {first['dataset']}; model {first['model']}, snapshot {first['snapshot']}"]
    more = len(clusters) - len(lines)
    return sheet(heading, counts, lines) + (
        f"\n… and {more:,} more, in the other formats" if more else ""
    )
