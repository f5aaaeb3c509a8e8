"""Which images of a dataset an analysis may use, and why the others are left out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lexiscope.queries.descriptor_sets import TwoClassSet
from lexiscope.queries.metrics import Flags, Floats
from lexiscope.queries.similarity_matrix import similarity_matrix
from lexiscope.store import views
from lexiscope.store.errors import LexiscopeError, listing, unknown
from lexiscope.store.models import find_model
from lexiscope.store.names import fold
from lexiscope.store.reporting import counted
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import IMAGES
from lexiscope.store.vectors import Keys


@dataclass(frozen=True)
class Cohort:
    """The usable images of some splits, in the order of their ids, and counts of the rest."""

    image_keys: Keys
    positive: Flags
    leaked: int = 0
    failed: int = 0
    unlabelled: int = 0
    ignored: int = 0

    def __len__(self) -> int:
        return len(self.image_keys)


NO_IMAGES = Cohort(np.empty(0, np.int32), np.empty(0, np.bool_))


@dataclass(frozen=True)
class EmbeddedImages:
    """Images of any label or none, in the order of their ids."""

    rows: pa.Table
    failed: int

    @property
    def image_keys(self) -> Keys:
        keys: Keys = self.rows["image_key"].to_numpy()
        return keys


class DatasetImages:
    """One dataset, as one model has embedded it in one snapshot."""

    def __init__(
        self,
        snapshot: Snapshot,
        model: str | None,
        dataset: str,
        ignored_labels: Collection[str] | None = None,
    ) -> None:
        datasets = snapshot.partitions(IMAGES)
        if dataset not in datasets:
            raise unknown("dataset", dataset, datasets, hint="run `lexiscope add`")
        self.snapshot = snapshot
        self.model = find_model(snapshot, model)
        self.name = dataset
        columns = ["image_id", "label", "split", "group_id", "content_hash", "image_key", "masks"]
        with views.querying(snapshot, self.model.model) as connection:
            # Read by the snapshot, which checks checksums; the view only adds the status.
            connection.register("checked", snapshot.read(IMAGES, dataset, columns))
            self._rows: pa.Table = connection.sql(
                """SELECT checked.* EXCLUDE (masks) REPLACE (lower(checked.group_id) AS group_id),
                    len(checked.masks) > 0 AS masked, status
                FROM checked JOIN images USING (image_id) WHERE dataset = ? ORDER BY image_id""",
                params=[dataset],
            ).to_arrow_table()
        self.without_split: int = self._rows["split"].null_count
        self.splits = _distinct(self._rows["split"])
        labels = _distinct(self._rows["label"])
        for label in ignored_labels or ():
            if fold(label) not in map(fold, labels):
                raise unknown("label", label, labels)
        self._ignored = set(map(fold, ignored_labels or ()))
        self.has_masks: bool = pc.any(self._rows["masked"]).as_py() or False

    def provenance(self) -> dict[str, Any]:
        return {"dataset": self.name, "model": self.model.model, "snapshot": self.snapshot.number}

    def similarities(self, image_keys: Keys, text_keys: Keys) -> Floats:
        return similarity_matrix(self.snapshot, self.model.model, image_keys, text_keys)

    def labels(self, split: str | None = None) -> set[str]:
        """Those of the embedded images of a split, or of all, folded, less the ignored ones."""
        rows = self._rows if split is None else self._rows.filter(pc.field("split") == split)
        rows = rows.filter(pc.field("status") == "embedded")
        return set(map(fold, _distinct(rows["label"]))) - self._ignored

    def census(self) -> pa.Table:
        """How many images have each split, label and status."""
        keys = ["split", "label", "status"]
        counts = self._rows.group_by(keys).aggregate([([], "count_all")])
        return counts.rename_columns({"count_all": "images"}).sort_by(
            [(key, "ascending") for key in keys]
        )

    def masked(self) -> EmbeddedImages:
        """Every image with a mask, whatever its label."""
        rows, where = self._in_splits(())
        return _embedded(rows.filter(rows["masked"]), where)

    def embedded(self, splits: Sequence[str] = ()) -> EmbeddedImages:
        """The images of these splits, or of the whole dataset, less those of ignored labels."""
        rows, where = self._in_splits(splits)
        ignored = [label for label in _distinct(rows["label"]) if fold(label) in self._ignored]
        return _embedded(rows.filter(~_among(rows["label"], ignored)), where)

    def cohort(
        self, splits: Sequence[str], classes: TwoClassSet, *, apart_from: str | None = None
    ) -> Cohort:
        """With `apart_from`, leave out images that share bytes or a group with that split."""
        rows, where = self._in_splits(splits)
        positive, negative = self._by_class(rows, classes, where)
        in_classes = positive | negative
        status = rows["status"].to_numpy()
        _refuse_pending(status[in_classes], where)
        embedded = in_classes & (status == "embedded")
        leaked = embedded & self._shared_with(apart_from, rows)
        usable = embedded & ~leaked
        failed = in_classes & ~embedded

        for name, members in ((classes.positive, positive), (classes.negative, negative)):
            if not (usable & members).any():
                lost = (
                    f" ({(failed & members).sum():,} failed, {(leaked & members).sum():,} share "
                    "bytes or a group with a test image)"
                )
                raise LexiscopeError(
                    f"{where} has no usable image of class {name!r}{lost if members.any() else ''}"
                    f", and both classes are needed; its labels: "
                    f"{listing(_distinct(rows['label']))}; the splits: {listing(self.splits)}"
                )
        unlabelled = rows["label"].null_count
        return Cohort(
            image_keys=rows["image_key"].filter(usable).to_numpy(),
            positive=positive[usable],
            leaked=int(leaked.sum()),
            failed=int(failed.sum()),
            unlabelled=unlabelled,
            ignored=int((~in_classes).sum()) - unlabelled,
        )

    def _in_splits(self, splits: Sequence[str]) -> tuple[pa.Table, str]:
        """The rows of these splits, or with none every row, and how a message names them."""
        for split in splits:
            if split not in self.splits:
                hint = f"give {self.name!r} splits with `lexiscope add --split`, or a split column"
                raise unknown("split", split, self.splits, hint=hint)
        if not splits:
            return self._rows, f"dataset {self.name!r}"
        where = f"split {' and '.join(map(repr, splits))} of {self.name!r}"
        return self._rows.filter(_among(self._rows["split"], list(splits))), where

    def _by_class(self, rows: pa.Table, classes: TwoClassSet, where: str) -> tuple[Flags, Flags]:
        labels = [label for label in _distinct(rows["label"]) if fold(label) not in self._ignored]
        names = (fold(classes.positive), fold(classes.negative))
        strangers = [label for label in labels if fold(label) not in names]
        if strangers:
            # Dropping them unasked would let a misspelt label shrink the study unnoticed.
            remedy = "; leave them out with --ignore-label" if len(strangers) < len(labels) else ""
            raise LexiscopeError(
                f"{where} has labels ({listing(strangers)}) that are not classes of set "
                f"{classes.name!r} ({classes.positive}, {classes.negative}){remedy}"
            )
        positive, negative = (
            _among(rows["label"], [label for label in labels if fold(label) == name])
            for name in names
        )
        return positive, negative

    def _shared_with(self, split: str | None, rows: pa.Table) -> Flags:
        if split is None:
            return np.zeros(len(rows), np.bool_)
        others = self._rows.filter(pc.field("split") == split)
        same_bytes, same_group = (
            _among(rows[column], _distinct(others[column]))
            for column in ("content_hash", "group_id")
        )
        return same_bytes | same_group


def _embedded(rows: pa.Table, where: str) -> EmbeddedImages:
    status = rows["status"].to_numpy()
    _refuse_pending(status, where)
    return EmbeddedImages(rows.filter(status == "embedded"), int((status == "failed").sum()))


def _refuse_pending(status: NDArray[np.object_], where: str) -> None:
    pending = int((status == "pending").sum())
    if pending:
        raise LexiscopeError(
            f"{where} has {counted(pending, 'image')} not yet embedded; run `lexiscope embed`"
        )


def _distinct(column: pa.ChunkedArray) -> list[str]:
    return sorted(pc.unique(column).drop_null().to_pylist())


def _among(column: pa.ChunkedArray, values: list[str]) -> Flags:
    flags: Flags = pc.is_in(column, pa.array(values, column.type)).to_numpy()
    return flags
