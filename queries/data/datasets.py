"""A dataset's images: which an analysis may use, and why the others are left out."""

import json
from bisect import bisect_left
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.data.cohorts import Cohort, Identities, among, case_numbers, distinct
from lexiscope.queries.data.columns import Metadata
from lexiscope.queries.data.features import similarity_matrix
from lexiscope.queries.stats.metrics import NO_CLASS, Floats, Indices
from lexiscope.store.catalogue import (
    check_dataset,
    keys_with_keypoints,
    read_images,
    read_sources,
    with_copies,
)
from lexiscope.store.common.errors import LexiscopeError, listing, unknown
from lexiscope.store.common.image_ids import IdMatcher, file_stem
from lexiscope.store.common.names import fold, split_name
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.models import find_model
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import NO_FILE
from lexiscope.store.vectors import IMAGE_AXIS, Keys, Vectors, vectors_of


class Framing(NamedTuple):
    """How most images of a dataset were shown to the model."""

    is_cropped: bool  # to their masks
    is_padded: bool
    window: str | None  # as --window names it

    def __str__(self) -> str:
        images = "images cropped to their masks" if self.is_cropped else "whole images"
        window = f" --window {self.window}" if self.window else ""
        return f"{images} (--{'' if self.is_padded else 'no-'}pad{window})"


@dataclass(frozen=True)
class EmbeddedImages:
    """Images of any label or none, in the order of their ids."""

    rows: pa.Table
    failed: int
    description: str  # such as "split 'test' of 'chest'"

    def note_failures(self, reporter: Reporter) -> None:
        if self.failed:
            failed = counted(self.failed, "failed image")
            reporter.note(f"Left out {failed} of {self.description}; the view `failures` says why")

    @property
    def image_keys(self) -> Keys:
        keys: Keys = self.rows["image_key"].to_numpy()
        return keys


def _with_usual_splits(rows: pa.Table) -> pa.Table:
    """An older snapshot may hold the split `dev`, which every option now spells `valid`."""
    stored, column = distinct(rows["split"]), rows["split"]
    for name in stored:
        if (usual := split_name(name)) not in stored:
            column = pc.if_else(pc.equal(column, name), usual, column)
            stored = [*stored, usual]
    return rows.set_column(rows.column_names.index("split"), "split", column)


class DatasetImages:
    """One dataset, as one model has embedded it in one snapshot."""

    def __init__(self, snapshot: Snapshot, model: str | None, dataset: str) -> None:
        check_dataset(snapshot, dataset, hint="run `lexiscope add`")
        self.snapshot = snapshot
        self.model = find_model(snapshot, model)
        self.name = dataset
        self._rows = _with_usual_splits(self._read_rows())
        self.without_split: int = self._rows["split"].null_count
        self.splits = distinct(self._rows["split"])
        self._ignored: set[str] = set()

    def _read_rows(self) -> pa.Table:
        columns = ["image_id", "label", "split", "group_id", "content_hash", "image_key"]
        columns += ["masks", "frame", "pad", "fingerprint"]
        rows = with_copies(self.snapshot, self._with_status(columns))
        derived = {
            "group_id": pc.utf8_lower(rows["group_id"]),
            "group_as_written": rows["group_id"],
            "has_file": pc.not_equal(rows["fingerprint"], NO_FILE),
            "masked": pc.greater(pc.list_value_length(rows["masks"]), 0),
        }
        rows = rows.drop_columns(["masks", "fingerprint"])
        return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | derived)

    def _with_status(self, columns: Sequence[str]) -> pa.Table:
        """These columns and the `status` of the view `images`, in the order of the ids."""
        rows = read_images(self.snapshot, self.name, columns).combine_chunks()
        ids, model = rows["image_id"], self.model.model
        if pc.any(pc.greater(ids[:-1], ids[1:])).as_py():
            rows = rows.sort_by("image_id")
        keys = rows["image_key"].fill_null(-1).to_numpy()
        has_vector = pa.array(np.isin(keys, IMAGE_AXIS.embedded_keys(self.snapshot, model)))
        status = "pending"
        if has_vector.false_count:
            from lexiscope.store import views  # slow to import

            with views.querying(self.snapshot, model) as connection:
                query = "SELECT image_id FROM failures WHERE dataset = ?"
                failed = connection.sql(query, params=[self.name]).to_arrow_table()["image_id"]
            status = pc.if_else(pc.is_in(rows["image_id"], failed), "failed", status)
        return rows.append_column("status", pc.if_else(has_vector, "embedded", status))

    @property
    def has_masks(self) -> bool:
        return bool(pc.any(self._rows["masked"]).as_py())

    @cached_property
    def framing(self) -> Framing:
        rows = read_images(self.snapshot, self.name, ["source", "masks", "margin", "pad"])
        is_cropped = pc.and_(
            pc.greater(pc.list_value_length(rows["masks"]), 0), rows["margin"].is_valid()
        )
        cropped, padded = (
            pc.mean(flags.fill_null(False)).as_py() or 0 for flags in (is_cropped, rows["pad"])
        )
        sizes = dict(
            zip(
                *(part.to_pylist() for part in rows["source"].value_counts().flatten()), strict=True
            )
        )
        sources = read_sources(self.snapshot, self.name)
        largest = max(sources, key=lambda row: sizes.get(row["source"], 0), default=None)
        window = json.loads(largest["options"]).get("window") if largest else None
        return Framing(cropped > 0.5, padded > 0.5, window or None)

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
        if np.isin(keys, keys_with_keypoints(self.snapshot).to_numpy()).any():
            raise LexiscopeError(message)
        # Only a note, because a snapshot of an older format must still give the same figures.
        reporter.note(f"Dataset {message}")

    def with_rows(self, rows: pa.Table) -> Self:
        """As if it had only these of its `rows`, whose labels and splits may have been changed."""
        changed = copy(self)
        changed._rows, changed.splits = rows, sorted({*self.splits, *distinct(rows["split"])})
        return changed

    def label_by(self, target: str, *, if_present: bool = False) -> None:
        """From now on, a metadata column gives the labels."""
        metadata, labels = self.metadata(self._rows), pa.nulls(len(self._rows), pa.string())
        if target in metadata or not if_present:
            labels = metadata.column(target).as_labels()
        self._rows = self._rows.set_column(self._rows.column_names.index("label"), "label", labels)

    def ignore(self, labels: Collection[str], *, also: "DatasetImages | None" = None) -> None:
        """Leave out the images with these labels, here and in a dataset used beside this one."""
        datasets = [self, also or self]
        known = [label for images in datasets for label in distinct(images._rows["label"])]
        for label in labels:
            if fold(label) not in map(fold, known):
                raise unknown("label", label, known)
        for images in datasets:
            images._ignored = set(map(fold, labels))

    def provenance(self) -> dict[str, Any]:
        return {"dataset": self.name, "model": self.model.model, "snapshot": self.snapshot.number}

    def similarities(self, image_keys: Keys, text_keys: Keys) -> Floats:
        stored = similarity_matrix(self.snapshot, self.model.model, image_keys, text_keys)
        return stored.astype(np.float64)

    def vectors(self, image_keys: Keys) -> Vectors:
        return vectors_of(self.snapshot, IMAGE_AXIS, self.model.model, image_keys)

    def labels(self, split: str | None = None) -> set[str]:
        """The folded labels of the embedded images of a split, or of all, unless ignored."""
        rows = self._rows if split is None else self._rows.filter(pc.field("split") == split)
        rows = rows.filter(pc.field("status") == "embedded")
        return set(map(fold, distinct(rows["label"]))) - self._ignored

    def class_names(self, splits: Sequence[str]) -> list[str]:
        """The labels of these splits, to be used as classes, each in one spelling."""
        rows, where = self._in_splits(splits)
        labels = {fold(label): label for label in reversed(distinct(rows["label"]))}
        kept = [label for folded, label in labels.items() if folded not in self._ignored]
        if len(kept) < 2:
            raise LexiscopeError(f"{where} needs two or more labels; it has: {listing(kept)}")
        return kept

    def identities(self, splits: Sequence[str]) -> Identities:
        """Of these splits' images, whatever their label or status. No splits means all."""
        rows = self._rows.filter(among(self._rows["split"], splits)) if splits else self._rows
        return Identities.of(rows)

    def counts(self) -> pa.Table:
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

    def embedded(
        self, splits: Sequence[str] = (), labels: Sequence[str] = (), *, keep_ignored: bool = False
    ) -> EmbeddedImages:
        """The images of these splits and labels, by default any."""
        rows, where = self._in_splits(splits)
        spellings = {fold(label): label for label in distinct(self._rows["label"])}
        for label in labels:
            if fold(label) not in spellings:
                raise unknown("label", label, spellings.values())
        if labels:
            rows = rows.filter(among(rows["label"], [spellings[fold(name)] for name in labels]))
        if not keep_ignored:
            ignored = [label for label in distinct(rows["label"]) if fold(label) in self._ignored]
            rows = rows.filter(~among(rows["label"], ignored))
        return _embedded(rows, where)

    def rows(self, splits: Sequence[str] = ()) -> pa.Table:
        """These splits' images, whatever their label or status. No splits means all."""
        return self._in_splits(splits)[0]

    def catalogue(self, rows: pa.Table, columns: Sequence[str]) -> pa.Table:
        """Any columns of the catalogue for these images, in the catalogue's order."""
        is_wanted = pc.field("image_id").isin(rows["image_id"].combine_chunks())
        return read_images(self.snapshot, self.name, columns).filter(is_wanted)

    def metadata(self, rows: pa.Table) -> Metadata:
        """Of these images, in their order."""
        return Metadata(self.snapshot, self.name, rows["image_id"])

    def find(self, written_id: str) -> tuple[str, int]:
        """An embedded image's id and key."""
        ids = self._rows["image_id"]
        at = bisect_left(ids, written_id, key=str)
        if at == len(ids) or str(ids[at]) != written_id:
            alike = ids.filter(pc.match_substring(ids, file_stem(written_id))).to_pylist()
            if (found := IdMatcher(alike).find(written_id, f"dataset {self.name!r}")) is None:
                raise unknown("image", written_id, alike or ids[:1000].to_pylist())
            at = bisect_left(ids, found, key=str)
        (row,) = self._rows.slice(at, 1).to_pylist()
        image_id = row["image_id"]
        if row["status"] != "embedded":
            pending = row["status"] == "pending"
            remedy = "run `lexiscope embed`" if pending else "the view `failures` says why"
            raise LexiscopeError(f"the image {image_id!r} has no vector; {remedy}")
        return image_id, row["image_key"]

    def cohort(
        self,
        splits: Sequence[str],
        classes: Sequence[str],
        *,
        apart_from: Identities | None = None,
        unlabelled: bool = False,
        every_class: bool = True,
    ) -> Cohort:
        """Images of these classes, and if asked unlabelled ones, without any that would leak."""
        rows, where = self._in_splits(splits)
        labels = self._class_indices(rows, classes, where)
        no_label = rows["label"].is_null().to_numpy()
        wanted = (labels != NO_CLASS) | (no_label & unlabelled)
        _refuse_pending(rows["status"].filter(wanted), where)
        embedded = wanted & among(rows["status"], ["embedded"])
        leaked = embedded & (apart_from or Identities()).related(rows)
        usable = embedded & ~leaked
        failed = wanted & ~embedded

        for label, name in enumerate(classes if every_class else ()):
            members = labels == label
            if not (usable & members).any():
                losses = (
                    f" ({(failed & members).sum():,} failed, and {(leaked & members).sum():,} "
                    "share a file or a group with a test image, or are copies of one)"
                )
                raise LexiscopeError(
                    f"{where} has no usable image of class {name!r}"
                    f"{losses if members.any() else ''}, and every class is needed; its labels: "
                    f"{listing(distinct(rows['label']))}; the splits: {listing(self.splits)}"
                )
        used = rows.filter(usable)
        return Cohort(
            rows=used,
            labels=labels[usable],
            cases=case_numbers(used),
            leaked=int(leaked.sum()),
            failed=int(failed.sum()),
            unlabelled=int((no_label & ~wanted).sum()),
            ignored=int((~no_label & ~wanted).sum()),
        )

    def _in_splits(self, splits: Sequence[str]) -> tuple[pa.Table, str]:
        """The rows of these splits, and how a message names them. No splits means all."""
        for split in splits:
            if split not in self.splits:
                hint = f"give {self.name!r} splits with `lexiscope add --split`, or a split column"
                raise unknown("split", split, self.splits, hint=hint)
        if not splits:
            return self._rows, f"dataset {self.name!r}"
        where = f"split {' and '.join(map(repr, splits))} of {self.name!r}"
        return self._rows.filter(among(self._rows["split"], splits)), where

    def _class_indices(self, rows: pa.Table, classes: Sequence[str], where: str) -> Indices:
        labels = [label for label in distinct(rows["label"]) if fold(label) not in self._ignored]
        names = list(map(fold, classes))
        others = [label for label in labels if fold(label) not in names]
        if others:
            # If they were dropped silently, a misspelt label would shrink the study.
            remedy = "; leave them out with --ignore-label" if len(others) < len(labels) else ""
            raise LexiscopeError(
                f"{where} has labels ({listing(others)}) that are not among the classes "
                f"({listing(classes)}){remedy}"
            )
        indices = np.full(len(rows), NO_CLASS, np.intp)
        for label in labels:
            indices[among(rows["label"], [label])] = names.index(fold(label))
        return indices


def _embedded(rows: pa.Table, where: str) -> EmbeddedImages:
    _refuse_pending(rows["status"], where)
    failed = among(rows["status"], ["failed"])
    return EmbeddedImages(rows.filter(~failed) if failed.any() else rows, int(failed.sum()), where)


def _refuse_pending(status: pa.ChunkedArray, where: str) -> None:
    if pending := int(among(status, ["pending"]).sum()):
        raise LexiscopeError(
            f"{where} has {counted(pending, 'image')} not yet embedded; run `lexiscope embed`"
        )
