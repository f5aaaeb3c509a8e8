"""The summary of `audit`, with a section for each kind of finding."""

import pyarrow as pa

from lexiscope.render.text import Row, grouped, sheet
from lexiscope.store.common.reporting import printable

_OF_CLUSTERS = ("identical", "near_identical", "group_across_splits")
_MAX_CLUSTERS, _MAX_SUSPECTS = 50, 20
_MAX_LETTERS = 80
_NO_COPIES = "No identical or near-identical images, and no group in two splits"


def render_audit(table: pa.Table) -> str:
    if not len(table):
        return _NO_COPIES
    rows = table.to_pylist()
    found = grouped(rows, "finding")
    sections = [
        printable("Dataset {dataset}; model {model}, snapshot {snapshot}".format(**rows[0])),
        _clusters([row for row in rows if row["finding"] in _OF_CLUSTERS]),
        _shortcuts(found["shortcut"]),
        _suspects(found["suspect_label"]),
    ]
    return "\n\n".join(filter(None, sections))


def cluster_counts(rows: list[Row]) -> list[Row]:
    """A row for each kind of cluster."""
    firsts = [members[0] for members in grouped(rows, "cluster").values()]
    return [
        {"finding": finding, "clusters": len(own), "images": sum(row["size"] for row in own)}
        | {name: sum(row[name] for row in own) for name in ("conflicting_labels", "crosses_splits")}
        for finding in _OF_CLUSTERS
        for own in [[row for row in firsts if row["finding"] == finding]]
    ]


def _clusters(rows: list[Row]) -> str:
    if not rows:
        return _NO_COPIES
    clusters = list(grouped(rows, "cluster").values())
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
    return sheet(["Copies and leaks:"], cluster_counts(rows), lines) + _and_more(
        len(clusters) - len(lines)
    )


def _shortcuts(rows: list[Row]) -> str:
    lines = [
        {
            "column": row["column"],
            "label": row["label"],
            "share in label": f"{row['share_in_label']:.0%}",
            "share in rest": f"{row['share_in_rest']:.0%}",
            "auc from vectors": f"{row['auc']:.2f}{'' if row['within_labels'] else ' *'}",
            "value": row["value"][:_MAX_LETTERS] + "…" * (len(row["value"]) > _MAX_LETTERS),
        }
        for row in rows
    ]
    heading = [
        f"Shortcuts: {len(rows):,}. Each predicts the label, and the vectors show it.",
        "A classifier may learn it in place of the disease. A true sign of disease is no fault.",
        "The shares are of the images that have the value.",
    ]
    if not all(row["within_labels"] for row in rows):
        heading.append("* It follows the label so closely that the two cannot be told apart.")
    return sheet(heading, lines) if rows else ""


def _suspects(rows: list[Row]) -> str:
    lines = [
        {name: row[name] for name in ("image_id", "split", "label", "prediction")}
        | {"margin": f"{row['margin']:.2f}"}
        for row in rows[:_MAX_SUSPECTS]
    ]
    heading = [
        f"Suspect labels: {len(rows):,}. Fitted on other images, the probe gives another class.",
        "Look at each image before you change its label, because the probe can be wrong.",
    ]
    return sheet(heading, lines) + _and_more(len(rows) - len(lines)) if rows else ""


def _and_more(count: int) -> str:
    return f"\n… and {count:,} more, in the other formats" if count else ""
