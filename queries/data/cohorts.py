"""Which images of a dataset an analysis may use, and why the others are left out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lexiscope.queries.data.features import similarity_matrix
from lexiscope.queries.stats.metrics import NO_CLASS, Flags, Floats, Indices
from lexiscope.store import views
from lexiscope.store.catalogue import with_copies
from lexiscope.store.common.errors import LexiscopeError, listing, unknown
from lexiscope.store.common.image_ids import IdMatcher, file_stem
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.models import find_model
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import IMAGES, KEYPOINTS, NO_FILE
from lexiscope.store.vectors import Keys

_TIES = ("content_hash", "group_id", "cluster")


@dataclass(frozen=True)
class Cohort:
    """The usable images of some splits, in the order of their ids, and counts of the rest."""

    image_keys: Keys
    labels: Indices  # each image's place among the classes, or NO_CLASS
    units: Indices  # equal for images that a group, a file or a copy joins
    leaked: int = 0
    failed: int = 0
    unlabelled: int = 0
    ignored: int = 0

    def __len__(self) -> int:
        return len(self.image_keys)

    @property
    def class_sizes(self) -> list[int]:
        sizes: list[int] = np.bincount(self.labels[self.labels != NO_CLASS]).tolist()
        return sizes


NO_IMAGES = Cohort(np.empty(0, np.int32), np.empty(0, np.intp), np.empty(0, np.intp))


class Identities(NamedTuple):
    """What ties other images to these."""

    hashes: list[str]
    groups: list[str]
    clusters: list[int]  # of copies

    @classmethod
    def of(cls, rows: pa.Table) -> "Identities":
        return cls(*(_distinct(rows[name]) for name in _TIES))

    def tied_to(self, rows: pa.Table) -> Flags:
        same_file = _among(rows["content_hash"], self.hashes)
        return (
            same_file
            | _among(rows["group_id"], self.groups)
            | _among(rows["cluster"], self.clusters)
        )


_NOBODY = Identities([], [], [])


class Framing(NamedTuple):
    """How most images of a dataset were shown to the model."""

    is_cropped: bool  # to their masks
    is_padded: bool

    def __str__(self) -> str:
        images = "images cropped to their masks" if self.is_cropped else "whole images"
        return f"{images} (--{'' if self.is_padded else 'no-'}pad)"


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

    def __init__(self, snapshot: Snapshot, model: str | None, dataset: str) -> None:
        datasets = snapshot.partitions(IMAGES)
        if dataset not in datasets:
            raise unknown("dataset", dataset, datasets, hint="run `lexiscope add`")
        self.snapshot = snapshot
        self.model = find_model(snapshot, model)
        self.name = dataset
        columns = ["image_id", "label", "split", "group_id", "content_hash", "image_key"]
        columns += ["masks", "frame", "pad", "fingerprint"]
        catalogue = with_copies(snapshot, snapshot.read(IMAGES, dataset, columns))
        with views.querying(snapshot, self.model.model) as connection:
            connection.register("checked", catalogue)
            self._rows: pa.Table = connection.sql(
                """SELECT checked.* EXCLUDE (masks, fingerprint)
                    REPLACE (lower(checked.group_id) AS group_id), fingerprint != ? AS has_file,
                    checked.group_id AS group_as_written, len(checked.masks) > 0 AS masked, status
                FROM checked JOIN images USING (image_id) WHERE dataset = ? ORDER BY image_id""",
                params=[NO_FILE, dataset],
            ).to_arrow_table()
        self.without_split: int = self._rows["split"].null_count
        self.splits = _distinct(self._rows["split"])
        self._ignored: set[str] = set()
        self.has_masks: bool = pc.any(self._rows["masked"]).as_py() or False
        shares = (pc.mean(self._rows[name].fill_null(False)).as_py() for name in ("masked", "pad"))
        self.framing = Framing(*((share or 0) > 0.5 for share in shares))

    def check_copies_are_known(self, reporter: Reporter) -> None:
        """Call it before relying on `identities`."""
        is_due = (
            (pc.field("status") == "embedded") & pc.field("has_file") & ~pc.field("is_compared")
        )
        keys = self._rows.filter(is_due)["image_key"].to_numpy()
        if not len(keys):
            return
        unknown_copies = f"{counted(len(keys), 'image')} not yet searched for copies"
        message = f"{self.name!r} has {unknown_copies}; run `lexiscope embed`, or import them again"
        if np.isin(keys, self.snapshot.read(KEYPOINTS, columns=["image_key"])[0].to_numpy()).any():
            raise LexiscopeError(message)
        # A snapshot of an older format must go on giving the figures that it gave.
        reporter.note(f"Dataset {message}")

    def ignore(self, labels: Collection[str], *, also: "DatasetImages | None" = None) -> None:
        """Leave out the images with these labels, here and in a dataset used beside this one."""
        datasets = [self, also or self]
        known = [label for images in datasets for label in _distinct(images._rows["label"])]
        for label in labels:
            if fold(label) not in map(fold, known):
                raise unknown("label", label, known)
        for images in datasets:
            images._ignored = set(map(fold, labels))

    def provenance(self) -> dict[str, Any]:
        return {"dataset": self.name, "model": self.model.model, "snapshot": self.snapshot.number}

    def similarities(self, image_keys: Keys, text_keys: Keys) -> Floats:
        return similarity_matrix(self.snapshot, self.model.model, image_keys, text_keys)

    def labels(self, split: str | None = None) -> set[str]:
        """Those of the embedded images of a split, or of all, folded, less the ignored ones."""
        rows = self._rows if split is None else self._rows.filter(pc.field("split") == split)
        rows = rows.filter(pc.field("status") == "embedded")
        return set(map(fold, _distinct(rows["label"]))) - self._ignored

    def spelt_labels(self, split: str) -> list[str]:
        """The labels of a split that is to supply the classes, each in one spelling."""
        rows, where = self._in_splits([split])
        labels = {fold(label): label for label in reversed(_distinct(rows["label"]))}
        kept = [label for folded, label in labels.items() if folded not in self._ignored]
        if len(kept) < 2:
            raise LexiscopeError(f"{where} needs two or more labels; it has: {listing(kept)}")
        return kept

    def identities(self, splits: Sequence[str]) -> Identities:
        """Of the images of these splits or, with none, of all; whatever their label or status."""
        rows = self._rows.filter(_among(self._rows["split"], splits)) if splits else self._rows
        return Identities.of(rows)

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

    def embedded(self, splits: Sequence[str] = (), labels: Sequence[str] = ()) -> EmbeddedImages:
        """The images of these splits and labels, by default any, less those of ignored labels."""
        rows, where = self._in_splits(splits)
        spellings = {fold(label): label for label in _distinct(self._rows["label"])}
        for label in labels:
            if fold(label) not in spellings:
                raise unknown("label", label, spellings.values())
        if labels:
            rows = rows.filter(_among(rows["label"], [spellings[fold(name)] for name in labels]))
        ignored = [label for label in _distinct(rows["label"]) if fold(label) in self._ignored]
        return _embedded(rows.filter(~_among(rows["label"], ignored)), where)

    def rows(self, splits: Sequence[str] = ()) -> pa.Table:
        """Whatever their status."""
        return self._in_splits(splits)[0]

    def find(self, written_id: str) -> tuple[str, int]:
        """An embedded image's id and key."""
        ids = self._rows["image_id"]
        alike = ids.filter(pc.match_substring(ids, file_stem(written_id))).to_pylist()
        image_id = IdMatcher(alike).find(written_id, f"dataset {self.name!r}")
        if image_id is None:
            raise unknown("image", written_id, alike or ids[:1000].to_pylist())
        (row,) = self._rows.filter(pc.field("image_id") == image_id).to_pylist()
        if row["status"] != "embedded":
            remedy = "run `lexiscope embed`" if row["status"] == "pending" else "see `failures`"
            raise LexiscopeError(f"the image {image_id!r} has no vector; {remedy}")
        return image_id, row["image_key"]

    def cohort(
        self,
        splits: Sequence[str],
        classes: Sequence[str],
        *,
        apart_from: Identities = _NOBODY,
        unlabelled: bool = False,
    ) -> Cohort:
        """Images of these classes, and if asked those with no label, less any that would leak."""
        rows, where = self._in_splits(splits)
        labels = self._places(rows, classes, where)
        no_label = rows["label"].is_null().to_numpy()
        wanted = (labels != NO_CLASS) | (no_label & unlabelled)
        status = rows["status"].to_numpy()
        _refuse_pending(status[wanted], where)
        embedded = wanted & (status == "embedded")
        leaked = embedded & apart_from.tied_to(rows)
        usable = embedded & ~leaked
        failed = wanted & ~embedded

        for place, name in enumerate(classes):
            members = labels == place
            if not (usable & members).any():
                lost = (
                    f" ({(failed & members).sum():,} failed, {(leaked & members).sum():,} share "
                    "bytes or a group with a test image, or are copies of one)"
                )
                raise LexiscopeError(
                    f"{where} has no usable image of class {name!r}{lost if members.any() else ''}"
                    f", and every class is needed; its labels: "
                    f"{listing(_distinct(rows['label']))}; the splits: {listing(self.splits)}"
                )
        used = rows.filter(usable)
        return Cohort(
            image_keys=used["image_key"].to_numpy(),
            labels=labels[usable],
            units=units_of(used),
            leaked=int(leaked.sum()),
            failed=int(failed.sum()),
            unlabelled=int((no_label & ~wanted).sum()),
            ignored=int((~no_label & ~wanted).sum()),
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
        return self._rows.filter(_among(self._rows["split"], splits)), where

    def _places(self, rows: pa.Table, classes: Sequence[str], where: str) -> Indices:
        labels = [label for label in _distinct(rows["label"]) if fold(label) not in self._ignored]
        names = list(map(fold, classes))
        strangers = [label for label in labels if fold(label) not in names]
        if strangers:
            # Dropping them unasked would let a misspelt label shrink the study unnoticed.
            remedy = "; leave them out with --ignore-label" if len(strangers) < len(labels) else ""
            raise LexiscopeError(
                f"{where} has labels ({listing(strangers)}) that are not among the classes "
                f"({listing(classes)}){remedy}"
            )
        places = np.full(len(rows), NO_CLASS, np.intp)
        for label in labels:
            places[_among(rows["label"], [label])] = names.index(fold(label))
        return places


def _embedded(rows: pa.Table, where: str) -> EmbeddedImages:
    status = rows["status"].to_numpy()
    _refuse_pending(status, where)
    return EmbeddedImages(rows.filter(status == "embedded"), int((status == "failed").sum()))


def units_of(rows: pa.Table) -> Indices:
    """Numbered in the order in which they first appear."""
    units = np.arange(len(rows))
    codes = (rows[name].combine_chunks().dictionary_encode().indices for name in _TIES)
    ties = [(np.flatnonzero(own.is_valid()), own.drop_null().to_numpy()) for own in codes]
    # Each row takes the lowest number among those tied to it, until none changes.
    while True:
        before = units.copy()
        for places, tie in ties:
            lowest = np.full(len(rows), len(rows))
            np.minimum.at(lowest, tie, units[places])
            units[places] = lowest[tie]
        units = units[units]
        if np.array_equal(units, before):
            return np.unique(units, return_inverse=True)[1]


def _refuse_pending(status: NDArray[np.object_], where: str) -> None:
    pending = int((status == "pending").sum())
    if pending:
        raise LexiscopeError(
            f"{where} has {counted(pending, 'image')} not yet embedded; run `lexiscope embed`"
        )


def _distinct(column: pa.ChunkedArray) -> list[Any]:
    return sorted(pc.unique(column).drop_null().to_pylist())


def _among(column: pa.ChunkedArray, values: Sequence[Any]) -> Flags:
    flags: Flags = pc.is_in(column, pa.array(values, column.type)).to_numpy()
    return flags
