"""Copies of images, and groups that are in several splits."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.stats.metrics import Floats, Indices
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.vectors import Vectors

_CANDIDATES = 10
_QUERIES_PER_BATCH = 2048


def copies_and_leaks(
    images: DatasetImages, rows: pa.Table, similarity: float | None, reporter: Reporter
) -> list[list[Row]]:
    """The rows of each cluster. With a similarity, vectors decide what is a copy."""
    files = rows.group_by("content_hash").aggregate([([], "count_all")])
    repeated = files.filter(pc.field("count_all") > 1)["content_hash"].combine_chunks()
    same = rows.filter(pc.field("content_hash").isin(repeated)).to_pylist()
    for row in same:
        row |= {"picture": (row["content_hash"], row["frame"]), "correlation": None}
    if similarity:
        alike = _alike_in_vectors(images, rows, similarity, reporter)
    else:
        alike = _alike_in_pixels(images, rows, reporter)
    grouped = images.rows().drop_columns("correlation").filter(pc.field("group_id").is_valid())
    findings = {
        "identical": _clusters(same, "picture", differing="image_id"),
        "near_identical": _clusters(alike, "cluster", differing="content_hash"),
        "group_across_splits": _clusters(grouped.to_pylist(), "group_id", differing="split"),
    }
    return [
        [row | about for row in members]
        for finding, clusters in findings.items()
        for members in clusters
        for about in [_about(finding, members)]
    ]


def _alike_in_pixels(images: DatasetImages, rows: pa.Table, reporter: Reporter) -> list[Row]:
    """The copies that `embed` found, each with its highest cosine to another file among them."""
    images.check_copies_are_known(reporter)
    if fileless := len(rows.filter(~pc.field("has_file"))):
        reporter.note(
            f"Could not search {counted(fileless, 'image')} with no file for copies; give "
            "--similarity to compare their vectors"
        )
    copies = rows.filter(pc.field("cluster").is_valid())
    vectors = images.vectors(copies["image_key"].to_numpy())
    listed = [row | {"vector": v} for row, v in zip(copies.to_pylist(), vectors, strict=True)]
    for members in _clusters(listed, "cluster", differing="content_hash"):
        cluster = np.array([row["vector"] for row in members], np.float64)
        _, files = np.unique([row["content_hash"] for row in members], return_inverse=True)
        for row, vector, file in zip(members, cluster, files, strict=True):
            row["similarity"] = min((cluster @ vector)[files != file].max(), 1.0)
    return listed


def _alike_in_vectors(
    images: DatasetImages, rows: pa.Table, min_cosine: float, reporter: Reporter
) -> list[Row]:
    keys, positions = np.unique(rows["image_key"].to_numpy(), return_inverse=True)
    vectors = images.vectors(keys)
    components, nearest = _linked(vectors, min_cosine, reporter)
    linked = nearest[positions] > 0
    return [
        row | {"cluster": components[at], "similarity": nearest[at], "correlation": None}
        for row, at in zip(rows.filter(linked).to_pylist(), positions[linked], strict=True)
    ]


def _linked(vectors: Vectors, min_cosine: float, reporter: Reporter) -> tuple[Indices, Floats]:
    """Each vector's connected component, and its highest cosine along a link; 0 with none."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    from lexiscope.store.knn import exact_neighbours

    count = len(vectors)
    if count < 2:
        return np.arange(count), np.zeros(count)
    links = []
    with reporter.progress("Comparing images", count) as advance:
        for first in range(0, count, _QUERIES_PER_BATCH):
            batch = np.arange(first, min(count, first + _QUERIES_PER_BATCH))
            _, others = exact_neighbours(vectors[batch], vectors, _CANDIDATES + 1)
            cosines = np.einsum("qd,qkd->qk", vectors[batch], vectors[others], dtype=np.float64)
            linked = cosines >= min_cosine - 1e-6  # fp32's rounding
            at, rank = np.nonzero(linked & (others != batch[:, None]))
            links.append((batch[at], others[at, rank], cosines[at, rank].clip(1e-6, 1)))
            advance(len(batch))
    starts, ends, cosines = map(np.concatenate, zip(*links, strict=True))
    graph = coo_array((cosines, (starts, ends)), (count, count)).tocsr()
    graph = graph.maximum(graph.T)
    return connected_components(graph)[1], graph.max(axis=1).toarray()


def _clusters(rows: Iterable[Row], alike: str, *, differing: str) -> list[list[Row]]:
    """The rows that are alike in one column, where they are not all so in another."""
    clusters = defaultdict(list)
    for row in rows:
        if row[alike] is not None:
            clusters[row[alike]].append(row)
    return [members for members in clusters.values() if _differ(members, differing)]


def _about(finding: str, members: list[Row]) -> Row:
    # One patient may well have images of two classes.
    conflict = finding != "group_across_splits" and _differ(members, "label")
    return {
        "finding": finding,
        "conflicting_labels": conflict,
        "crosses_splits": _differ(members, "split"),
    }


def _differ(members: list[Row], column: str) -> bool:
    return len({row[column] for row in members} - {None}) > 1
