"""What would spoil a study of a dataset: copies, conflicting labels, and leaks between splits."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lexiscope.queries.cohorts import DatasetImages
from lexiscope.queries.metrics import Floats, Indices
from lexiscope.queries.result_rows import Row, with_constants
from lexiscope.queries.whitening import whitener
from lexiscope.store.errors import UsageError
from lexiscope.store.knn import exact_neighbours
from lexiscope.store.reporting import Reporter, counted
from lexiscope.store.vectors import IMAGE_AXIS, vectors_of

# No one cosine serves: distinct chest X-rays reach 0.996, and a recompressed CT can fall to 0.982.
_LEAST_WHITENED_COSINE = 0.8
_SURE_COSINE = 0.999  # a handful of images is too few to whiten by
_RIDGE = 0.001
_CANDIDATES = 10
_QUERIES_AT_ONCE = 2048
_SCHEMA = pa.schema(
    {
        "finding": pa.string(),
        "cluster": pa.int64(),
        "size": pa.int64(),
        "conflicting_labels": pa.bool_(),
        "crosses_splits": pa.bool_(),
        "image_id": pa.string(),
        "label": pa.string(),
        "split": pa.string(),
        "group_id": pa.string(),
        "similarity": pa.float64(),
    }
)


def audit(images: DatasetImages, least_cosine: float | None, reporter: Reporter) -> pa.Table:
    """A row for each image of each cluster."""
    if least_cosine is not None and not 0 < least_cosine <= 1:
        raise UsageError(f"--similarity must be above 0 and at most 1, not {least_cosine}")
    embedded = images.embedded()
    if embedded.failed:
        reporter.note(f"Not compared: {counted(embedded.failed, 'image')} in `failures`")
    rows = embedded.rows.to_pylist()
    for row in rows:
        row["picture"] = (row["content_hash"], row["frame"])
    keys, places = np.unique(embedded.image_keys, return_inverse=True)
    vectors = vectors_of(images.snapshot, IMAGE_AXIS, images.model.model, keys).astype(np.float64)
    components, nearest = _near_identical(vectors, least_cosine, reporter)
    alike = [
        row | {"component": components[at], "similarity": nearest[at]}
        for row, at in zip(rows, places, strict=True)
        if nearest[at] > 0
    ]
    findings = {
        "identical": _clusters(rows, "picture", differing="image_id"),
        "near_identical": _clusters(alike, "component", differing="content_hash"),
        "group_across_splits": _clusters(images.rows().to_pylist(), "group_id", differing="split"),
    }
    found = ((finding, members) for finding, clusters in findings.items() for members in clusters)
    listed = [
        row | _about(finding, members) | {"cluster": number, "group_id": row["group_as_written"]}
        for number, (finding, members) in enumerate(found, start=1)
        for row in members
    ]
    return with_constants(pa.Table.from_pylist(listed, _SCHEMA), images.provenance())


def _near_identical(
    vectors: Floats, least_cosine: float | None, reporter: Reporter
) -> tuple[Indices, Floats]:
    """Each vector's connected component, and its highest cosine along a link; 0 with none."""
    count = len(vectors)
    if count < 2:
        return np.arange(count), np.zeros(count)
    points = (
        vectors.astype(np.float32)
        if least_cosine
        else whitener(vectors, _RIDGE + 1 / count)(vectors)
    )
    links = []
    with reporter.progress("Comparing images", count) as advance:
        for first in range(0, count, _QUERIES_AT_ONCE):
            own = np.arange(first, min(count, first + _QUERIES_AT_ONCE))
            likeness, others = exact_neighbours(points[own], points, _CANDIDATES + 1)
            cosines = np.einsum("qd,qkd->qk", vectors[own], vectors[others])
            linked = cosines >= (least_cosine or _SURE_COSINE) - 1e-6  # fp32's rounding
            if not least_cosine:
                linked |= likeness >= _LEAST_WHITENED_COSINE
            at, rank = np.nonzero(linked & (others != own[:, None]))
            links.append((own[at], others[at, rank], cosines[at, rank].clip(1e-6, 1)))
            advance(len(own))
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
        "size": len(members),
        "conflicting_labels": conflict,
        "crosses_splits": _differ(members, "split"),
    }


def _differ(members: list[Row], column: str) -> bool:
    return len({row[column] for row in members} - {None}) > 1
