"""The summary of `audit`, with a section for each kind of finding."""

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.render.text import Row, sheet
from lexiscope.store.common.reporting import printable

_OF_CLUSTERS = ("identical", "near_identical", "group_across_splits")
_FAULTS = ("conflicting_labels", "crosses_splits")
_MAX_CLUSTERS, _MAX_SUSPECTS = 50, 20
_MAX_LETTERS = 80
_NO_COPIES = "No identical or near-identical images, and no group in two splits"


def render_audit(table: pa.Table) -> str:
    if not len(table):
        return _NO_COPIES
    (first,) = table.slice(0, 1).to_pylist()
    sections = [
        printable("Dataset {dataset}; model {model}, snapshot {snapshot}".format(**first)),
        _clusters(findings_of(table, *_OF_CLUSTERS)),
        _shortcuts(findings_of(table, "shortcut").to_pylist()),
        _suspects(findings_of(table, "suspect_label")),
    ]
    return "\n\n".join(filter(None, sections))


def findings_of(table: pa.Table, *kinds: str) -> pa.Table:
    return table.filter(pc.field("finding").isin(kinds))


def cluster_counts(table: pa.Table) -> list[Row]:
    """A row for each kind of cluster."""
    clusters = _one_for_each_cluster(table)
    return [
        {"finding": finding, "clusters": len(own)}
        | {
            name: pc.sum(own["size" if name == "images" else name], min_count=0).as_py()
            for name in ("images", *_FAULTS)
        }
        for finding in _OF_CLUSTERS
        for own in [findings_of(clusters, finding)]
    ]


def _one_for_each_cluster(table: pa.Table) -> pa.Table:
    about = ["cluster", "finding", "size", *_FAULTS]
    return table.group_by(about).aggregate([]).sort_by("cluster")


def _clusters(table: pa.Table) -> str:
    if not len(table):
        return _NO_COPIES
    clusters = _one_for_each_cluster(table)
    faults_first = pc.array_sort_indices(pc.or_(*(clusters[n] for n in _FAULTS)), "descending")
    lines = [
        {name: cluster[name] for name in ("cluster", "finding")}
        | {
            f"{name}s": sorted(pc.unique(members[name]).drop_null().to_pylist())
            for name in ("label", "split")
        }
        | {"images": members["image_id"].to_pylist()}
        for cluster in clusters.take(faults_first[:_MAX_CLUSTERS]).to_pylist()
        for members in [table.filter(pc.field("cluster") == cluster["cluster"])]
    ]
    return sheet(["Copies and leaks:"], cluster_counts(table), lines) + _and_more(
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


def _suspects(rows: pa.Table) -> str:
    lines = [
        {name: row[name] for name in ("image_id", "split", "label", "prediction")}
        | {"margin": f"{row['margin']:.2f}"}
        for row in rows.slice(0, _MAX_SUSPECTS).to_pylist()
    ]
    heading = [
        f"Suspect labels: {len(rows):,}. Fitted on other images, the probe gives another class.",
        "Look at each image before you change its label, because the probe can be wrong.",
    ]
    return sheet(heading, lines) + _and_more(len(rows) - len(lines)) if rows else ""


def _and_more(count: int) -> str:
    return f"\n… and {count:,} more, in the other formats" if count else ""
