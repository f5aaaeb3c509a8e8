"""Copies of images, and groups that are in several splits."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.stats.metrics import Flags, Floats, Indices
from lexiscope.store.catalogue import picture_names
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.vectors import Vectors

_CANDIDATES = 10
_QUERIES_PER_BATCH = 2048
OF_IMAGE = ["image_id", "label", "split", "group_as_written"]


def copies_and_leaks(
    images: DatasetImages, rows: pa.Table, similarity: float | None, reporter: Reporter
) -> list[pa.Table]:
    """The identical images, the near-identical ones, and the groups that cross splits.

    With a similarity, vectors decide what is a copy.
    """
    files = rows["content_hash"].value_counts()
    repeated = files.field("values").filter(pc.greater(files.field("counts"), 1))
    same = rows.filter(pc.field("content_hash").isin(repeated))
    if similarity:
        alike = _alike_in_vectors(images, rows, similarity, reporter)
    else:
        alike = _alike_in_pixels(images, rows, reporter)
    grouped = images.rows().select([*OF_IMAGE, "group_id"])
    grouped = grouped.filter(pc.field("group_id").is_valid())
    measured = ["similarity", "correlation"]
    return [
        _clusters("identical", same, picture_names(same), differing="image_id"),
        _clusters("near_identical", alike, alike["cluster"], "content_hash", measured),
        _clusters("group_across_splits", grouped, grouped["group_id"], differing="split"),
    ]


def _alike_in_pixels(images: DatasetImages, rows: pa.Table, reporter: Reporter) -> pa.Table:
    """The copies that `embed` found, each with its highest cosine to another file among them."""
    images.check_copies_are_known(reporter)
    if fileless := pc.sum(pc.invert(rows["has_file"])).as_py():
        reporter.note(
            f"Could not search {counted(fileless, 'image')} with no file for copies; give "
            "--similarity to compare their vectors"
        )
    copies = rows.filter(pc.field("cluster").is_valid())
    vectors = images.vectors(copies["image_key"].to_numpy())
    clusters, files = _codes(copies["cluster"]), _codes(copies["content_hash"])
    order, cosines = np.argsort(clusters, kind="stable"), np.empty(len(copies))
    for members in np.split(order, np.flatnonzero(np.diff(clusters[order])) + 1):
        cluster = vectors[members].astype(np.float64)
        for at, vector in zip(members, cluster, strict=True):
            cosines[at] = (cluster @ vector)[files[members] != files[at]].max(initial=-1)
    return copies.append_column("similarity", [cosines.clip(max=1)])


def _alike_in_vectors(
    images: DatasetImages, rows: pa.Table, min_cosine: float, reporter: Reporter
) -> pa.Table:
    keys, positions = np.unique(rows["image_key"].to_numpy(), return_inverse=True)
    vectors = images.vectors(keys)
    components, nearest = _linked(vectors, min_cosine, reporter)
    linked = nearest[positions] > 0
    alike, at = rows.select([*OF_IMAGE, "content_hash"]).filter(linked), positions[linked]
    found = {"cluster": components[at], "similarity": nearest[at]}
    found["correlation"] = pa.nulls(len(at), pa.float64())
    return pa.table(dict(zip(alike.column_names, alike.columns, strict=True)) | found)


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


def _clusters(
    finding: str,
    rows: pa.Table,
    alike: pa.ChunkedArray,
    differing: str,
    measured: Sequence[str] = (),
) -> pa.Table:
    """The rows that are alike, where they differ in a column. `is_first` begins each cluster."""
    clusters = _codes(alike)
    listed = np.flatnonzero(_differ(clusters, rows[differing]))
    listed = listed[np.argsort(clusters[listed], kind="stable")]
    rows, clusters = rows.select([*OF_IMAGE, *measured]).take(listed), clusters[listed]
    # One patient may well have images of two classes.
    conflict = _differ(clusters, rows["label"]) & (finding != "group_across_splits")
    return (
        rows.append_column("finding", pa.repeat(finding, len(rows)))
        .append_column("is_first", [np.diff(clusters, prepend=-1) > 0])
        .append_column("conflicting_labels", [conflict])
        .append_column("crosses_splits", [_differ(clusters, rows["split"])])
    )


def _differ(clusters: Indices, column: pa.ChunkedArray) -> Flags:
    """For each row, whether its cluster has two values."""
    codes, size = _codes(column), clusters.max(initial=0) + 1
    lowest, highest = np.full(size, len(codes)), np.full(size, -1)
    np.minimum.at(lowest, clusters[codes >= 0], codes[codes >= 0])
    np.maximum.at(highest, clusters, codes)
    differ: Flags = (lowest < highest)[clusters]
    return differ


def _codes(column: pa.ChunkedArray) -> Indices:
    """Each value's number in the order of first appearance, or −1 for none."""
    encoded = column.combine_chunks().dictionary_encode()
    return np.asarray(encoded.indices.fill_null(-1), np.intp)
