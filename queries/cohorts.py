"""Which images of a split an analysis may use, and why the others are left out."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.descriptor_sets import TwoClassSet
from lexiscope.queries.metrics import Flags
from lexiscope.store import views
from lexiscope.store.errors import LexiscopeError, listing, unknown
from lexiscope.store.names import fold
from lexiscope.store.reporting import counted
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import IMAGES
from lexiscope.store.vectors import Keys


@dataclass(frozen=True)
class Cohort:
    """The usable images of one split, in the order of their ids, and counts of the rest."""

    image_keys: Keys
    positive: Flags
    leaked: int = 0
    failed: int = 0
    unlabelled: int = 0
    ignored: int = 0

    def __len__(self) -> int:
        return len(self.image_keys)


NO_IMAGES = Cohort(np.empty(0, np.int32), np.empty(0, np.bool_))


class DatasetImages:
    def __init__(
        self, snapshot: Snapshot, model: str, dataset: str, ignored_labels: Collection[str]
    ) -> None:
        self.name = dataset
        columns = ["image_id", "label", "split", "group_id", "content_hash", "image_key"]
        with views.querying(snapshot, model) as connection:
            # Read by the snapshot, which checks checksums; the view only adds the status.
            connection.register("checked", snapshot.read(IMAGES, dataset, columns))
            self._rows: pa.Table = connection.sql(
                """SELECT checked.* REPLACE (lower(checked.group_id) AS group_id), status
                FROM checked JOIN images USING (image_id) WHERE dataset = ? ORDER BY image_id""",
                params=[dataset],
            ).to_arrow_table()
        self.without_split: int = self._rows["split"].null_count
        self.splits = _distinct(self._rows["split"])
        labels = _distinct(self._rows["label"])
        ignored_labels = [ignored_labels] if isinstance(ignored_labels, str) else ignored_labels
        for label in ignored_labels:
            if fold(label) not in map(fold, labels):
                raise unknown("label", label, labels)
        self._ignored = set(map(fold, ignored_labels))

    def cohort(self, split: str, classes: TwoClassSet, *, apart_from: str | None = None) -> Cohort:
        """With `apart_from`, leave out images that share bytes or a group with that split."""
        if split not in self.splits:
            hint = f"give {self.name!r} splits with `lexiscope add --split`, or a split column"
            raise unknown("split", split, self.splits, hint=hint)
        rows = self._rows.filter(pc.field("split") == split)
        where = f"split {split!r} of {self.name!r}"
        positive, negative = self._by_class(rows, classes, where)
        in_classes = positive | negative
        status = rows["status"].to_numpy()
        pending = int((in_classes & (status == "pending")).sum())
        if pending:
            raise LexiscopeError(
                f"{where} has {counted(pending, 'image')} not yet embedded; run `lexiscope embed`"
            )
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


def _distinct(column: pa.ChunkedArray) -> list[str]:
    return sorted(pc.unique(column).drop_null().to_pylist())


def _among(column: pa.ChunkedArray, values: list[str]) -> Flags:
    flags: Flags = pc.is_in(column, pa.array(values, column.type)).to_numpy()
    return flags
