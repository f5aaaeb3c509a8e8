"""What would spoil a study of a dataset: copies, leaks, wrong labels and shortcuts."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.auditing.attributes import ReadSizes, picture_size, recorded_attributes
from lexiscope.queries.auditing.classes import labelled_images
from lexiscope.queries.auditing.copies import copies_and_leaks
from lexiscope.queries.auditing.out_of_fold import Probe
from lexiscope.queries.auditing.shortcuts import shortcuts
from lexiscope.queries.auditing.suspects import suspect_labels
from lexiscope.queries.data.cohorts import case_numbers
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.result_rows import with_constants
from lexiscope.queries.stats.metrics import Indices
from lexiscope.store.common.options import Dataset, Model, Option, Options, Pictures, Seed
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot

_SCHEMA = pa.schema(
    {"finding": pa.string()}
    | dict.fromkeys(("cluster", "size"), pa.int64())
    | dict.fromkeys(("conflicting_labels", "crosses_splits"), pa.bool_())
    | dict.fromkeys(("image_id", "label", "split", "group_id"), pa.string())
    | dict.fromkeys(("similarity", "correlation"), pa.float64())
    | {"prediction": pa.string(), "margin": pa.float64()}
    | dict.fromkeys(("column", "value"), pa.string())
    | dict.fromkeys(("share_in_label", "share_in_rest", "auc", "p_value"), pa.float64())
    | {"within_labels": pa.bool_(), "features": pa.string()}
)
_NO_CLUSTER = {"is_first": True, "conflicting_labels": False, "crosses_splits": False}


@dataclass(frozen=True)
class AuditOptions(Options):
    dataset: Dataset
    _: KW_ONLY
    similarity: Annotated[
        float | None,
        Option(
            "Count two images as copies if their vectors have at least this cosine similarity. "
            "By default their pixels decide.",
            above=0,
            maximum=1,
        ),
    ] = None
    copies_only: Annotated[
        bool, Option("Look only for copies and leaks, which is faster and opens no image.")
    ] = False
    seed: Seed = 0
    model: Model = None
    pictures: Pictures = None


def audit(
    snapshot: Snapshot, options: AuditOptions, reporter: Reporter, job: ReadSizes
) -> pa.Table:
    """List copies of images, patients in more than one split, suspect labels and shortcuts.

    A shortcut is something besides the disease, such as the scanner, that predicts the label and
    can be read from the vectors.

    Returns
    -------
    finding, cluster, size
        A cluster that is identical, near_identical or group_across_splits has a row for each
        image. Each suspect_label and each shortcut is one row, with the worst first.
    conflicting_labels, crosses_splits
        Whether the cluster has several labels, and whether it has several splits.
    image_id, label, split, group_id, similarity, correlation
        The image, and how like the others it is, by its vector and by its pixels.
    prediction, margin
        For a suspect label, the class that the probe predicts, and its own score less that class's.
    column, value, share_in_label, share_in_rest
        For a shortcut, the values that go with `label`, and the share of images that have them.
    auc, p_value, within_labels, features
        How well the probe reads those values, and whether that is among images with one label.

    Examples
    --------
    >>> findings = store.audit("chest")
    >>> findings.filter(findings["crosses_splits"]).num_rows
    0
    """
    images = DatasetImages(snapshot, options.model, options.dataset)
    embedded = images.embedded()
    embedded.note_failures(reporter)
    rows = embedded.rows
    _, near_identical, _ = found = copies_and_leaks(images, rows, options.similarity, reporter)
    if not options.copies_only and (
        labelled := labelled_images(images, rows, _cases(rows, near_identical), reporter)
    ):
        candidates = recorded_attributes(images, labelled, reporter)
        pa.default_memory_pool().release_unused()  # the vectors need the room
        generator = np.random.default_rng(options.seed)
        probe = Probe.of(images, labelled.rows, generator, reporter)
        suspects = suspect_labels(labelled, probe, reporter)
        if size := picture_size(images, labelled, job, generator, reporter):
            candidates.append(size)
        spurious = pa.Table.from_pylist(shortcuts(labelled, candidates, probe, reporter))
        alone = _NO_CLUSTER | {"features": probe.features}
        found += [with_constants(one, alone) for one in (suspects, spurious) if len(one)]
    return with_constants(_numbered(found), images.provenance())


def _numbered(findings: list[pa.Table]) -> pa.Table:
    rows = pa.concat_tables(findings, promote_options="default")
    numbers = rows["is_first"].to_numpy().cumsum()
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    columns |= {"cluster": numbers, "size": np.bincount(numbers)[numbers]}
    columns["group_id"] = rows["group_as_written"]
    return pa.table(
        [columns.get(field.name, pa.nulls(len(rows), field.type)) for field in _SCHEMA],
        schema=_SCHEMA,
    )


def _cases(rows: pa.Table, near_identical: pa.Table) -> Indices:
    """With the copies that this audit found, which may be those of --similarity."""
    numbers = pa.array(near_identical["is_first"].to_numpy().cumsum())
    numbers = numbers.take(
        pc.index_in(rows["image_id"], near_identical["image_id"].combine_chunks())
    )
    return case_numbers(rows.drop_columns("cluster").append_column("cluster", numbers))
