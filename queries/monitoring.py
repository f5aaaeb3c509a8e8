"""A night's row for one dataset and saved classifier: its figures, and whether it has drifted."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from lexiscope.queries.classify.external import external_trials
from lexiscope.queries.classify.frozen import Frozen
from lexiscope.queries.classify.options import FigureOptions
from lexiscope.queries.data.cohorts import among, case_numbers, distinct
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import all_sets
from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.evaluate import EvaluateOptions, evaluation_table
from lexiscope.queries.stats.drift import (
    MIN_CASES,
    MIN_CLASS_CASES,
    Reference,
    Sample,
    find_drift,
    shifts,
)
from lexiscope.queries.stats.figures import CLINICAL_METRICS, METRICS
from lexiscope.queries.stats.metrics import Indices
from lexiscope.queries.stats.sampling import shuffles
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.names import CONTROL_SET, fold
from lexiscope.store.common.reporting import SILENT, Reporter
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import TEXT_AXIS, vectors_of

_MAX_NEW, _MAX_REFERENCE = 5000, 2000  # images in a sample, so that a check takes seconds
_PHRASES = 5


class Night:
    """`state` is what the last night left, and then what this one leaves.

    It has the keys of the images that were `seen`, of those that are `waiting` to be compared, of
    those that a fault left `unmeasured`, and of those that were `strange`.
    """

    def __init__(
        self, snapshot: Snapshot, options: EvaluateOptions, state: Any, reporter: Reporter
    ) -> None:
        assert options.classifier
        self._reporter = reporter
        self._frozen = Frozen(snapshot, options.classifier, options.dataset, options.model)
        self._images = images = self._frozen.images
        if (target := options.target or self._frozen.saved.target) is not None:
            images.label_by(target, if_present=True)
        # A label that is to be ignored may come on a later night, or be gone.
        present = set(map(fold, distinct(images.rows()["label"])))
        ignored = [label for label in options.ignore_labels if fold(label) in present]
        self._options = replace(options, ignore_labels=ignored)
        images.ignore(ignored)
        self._rows = rows = images.embedded().rows
        state = defaultdict(list, state or {"seen": _runs(self._keys_at_fitting())})
        keys = rows["image_key"].to_numpy()
        self._is_other = ~self._frozen.training.includes(rows)
        self._is_new = self._is_other & ~np.isin(keys, _keys(state["seen"]))
        self._is_due = self._is_new | self._is_other & np.isin(keys, _keys(state["waiting"]))
        self._is_unmeasured = self._is_new | np.isin(keys, _keys(state["unmeasured"]))
        self._is_strange = np.isin(keys, _keys(state["strange"]))
        self.state = {
            "seen": _runs(np.append(_keys(state["seen"]), keys)),
            "strange": state["strange"],
        }
        self.remark: str | None = None
        self.fault: str | None = None

    def _keys_at_fitting(self) -> Indices:
        then = self._frozen.training.dataset
        if then is None or then.name != self._images.name:
            return np.empty(0, np.intp)
        return np.asarray(then.rows()["image_key"].drop_null())

    def row(self, floors: Mapping[str, float], *, with_drift: bool, needs_figures: bool) -> Row:
        new = self._rows.filter(self._is_new)
        row = self._images.provenance() | {
            "classifier": self._frozen.file,
            "new_images": len(new),
            "new_cases": len(np.unique(case_numbers(new))),
            "predicted": self._predicted(new),
        }
        row |= self._figures(self._rows.filter(self._is_unmeasured), floors, needs_figures)
        return row | self._drift(with_drift, is_low=bool(row["below_floor"]))

    def _predicted(self, new: pa.Table) -> dict[str, int]:
        frozen, counts = self._frozen, Counter[int]()
        for _, block in frozen.blocks(new["image_key"].to_numpy(), self._reporter):
            counts.update(frozen.classifier.decide(frozen.classifier.scores(block)).tolist())
        return {name: counts[label] for label, name in enumerate(frozen.saved.classes)}

    def _figures(self, new: pa.Table, floors: Mapping[str, float], is_needed: bool) -> Row:
        """One bad night hardly moves the figure of all images, so its own are measured too."""
        every: Row = {}
        tonight: Row = {}
        try:
            every = self._evaluated(self._images.rows(), self._options)
        except LexiscopeError as error:  # such as an unknown label, which must not hide a drift
            self.fault = str(error) if floors or is_needed else None
            if self.fault:
                self.state["unmeasured"] = _runs(new["image_key"].to_numpy())
        else:
            if unknown := [name for name in floors if every[name] is None]:
                self.fault = f"these images give no {' or '.join(unknown)}; leave out that floor"
            with suppress(LexiscopeError):  # none of them is a labelled test image
                tonight = self._evaluated(new, replace(self._options, ignore_labels=()))
        figures, new_figures = _with_intervals(every), _with_intervals(tonight)
        below = [
            name
            for name, floor in floors.items()
            if min(figures.get(name, 1), new_figures.get(f"{name}_high", 1)) < floor
        ]
        return {name: every.get(name) for name in ("test_images", *METRICS)} | {
            "figures": figures,
            "new_figures": new_figures,
            "floors": dict(floors),
            "below_floor": below,
        }

    def _evaluated(self, rows: pa.Table, options: EvaluateOptions) -> Row:
        frozen = copy(self._frozen)
        frozen.images = self._images.with_rows(rows)
        wanted = FigureOptions(prevalence=options.prevalence)
        trials = list(external_trials(frozen, options, wanted, SILENT))
        return dict(evaluation_table(trials).to_pylist()[0])

    def _drift(self, is_wanted: bool, *, is_low: bool) -> Row:
        is_tested = is_wanted and self._is_due.any()
        if not is_tested and not is_low:
            return {}
        name, rows = "training images", self._frozen.training.stored_rows()
        if rows is None:
            name, rows = "earlier images", self._rows.filter(~self._is_due & ~self._is_strange)
        images, seed = self._images, self._options.seed
        if not (known := references(images, rows, self._frozen.saved.classes, seed)):
            self.remark = f"drift is not checked, as it needs {MIN_CASES} cases to compare with"
            return {}
        due = self._rows.filter(self._is_due if self._is_due.any() else self._is_other)
        moved = sample(images, due, _MAX_NEW, seed)
        row: Row = {"reference": name}
        if is_tested and (drift := find_drift(moved, known)):
            row |= {
                "compared_cases": len(np.unique(moved.cases)),
                "unfamiliar_cases": drift.unfamiliar_cases,
                "drift_p": drift.p,
                "drifted": drift.is_found,
            }
            if drift.is_found:
                strange = np.append(_keys(self.state["strange"]), due["image_key"].to_numpy())
                self.state["strange"] = _runs(strange)
                moved = Sample(moved.vectors[drift.unfamiliar], moved.cases[drift.unfamiliar])
        elif is_tested:
            self.remark = "too few new cases to show drift, so they wait for more"
            self.state["waiting"] = _runs(due["image_key"].to_numpy())
        return row | {"phrases": self._phrases(moved, known[0])}

    def _phrases(self, moved: Sample, reference: Reference) -> dict[str, float]:
        """Of the classifier's own or, if it has none, of all the store's."""
        snapshot, model = self._images.snapshot, self._images.model.model
        own, embedded = set(self._frozen.saved.texts), set(TEXT_AXIS.embedded_keys(snapshot, model))
        keys = {
            text: key
            for one in all_sets(snapshot)
            for text, key in one.keys_by_text.items()
            if key in embedded and (text in own if own else one.name != CONTROL_SET)
        }
        if not keys or not len(moved.cases):
            return {}
        texts = vectors_of(snapshot, TEXT_AXIS, model, np.array(list(keys.values()), np.int32))
        by_text = zip(keys, shifts(moved.vectors, reference.vectors, texts).tolist(), strict=True)
        return dict(sorted(by_text, key=lambda pair: -abs(pair[1]))[:_PHRASES])


def sample(images: DatasetImages, rows: pa.Table, size: int, seed: int) -> Sample:
    """In a random order, so that a case's first image is a random one."""
    some = next(shuffles(len(rows), seed))[:size]
    return Sample(images.vectors(rows["image_key"].to_numpy()[some]), case_numbers(rows)[some])


def references(
    images: DatasetImages, rows: pa.Table, classes: list[str], seed: int
) -> list[Reference]:
    """All the images, and then each class, so that a night of one rare class is no drift."""
    labels = distinct(rows["label"])
    spellings = ([label for label in labels if fold(label) == fold(name)] for name in classes)
    parts = [rows.filter(among(rows["label"], own)) for own in spellings]
    whole, *others = (
        Reference(*sample(images, part, _MAX_REFERENCE, seed)) for part in (rows, *parts)
    )
    if whole.size < MIN_CASES:
        return []
    return [whole, *(one for one in others if one.size >= MIN_CLASS_CASES)]


def _with_intervals(row: Row) -> dict[str, float]:
    names = (name + end for name in (*METRICS, *CLINICAL_METRICS) for end in ("", "_low", "_high"))
    return {name: row[name] for name in names if row.get(name) is not None}


def _runs(keys: Indices) -> list[list[int]]:
    """The start and stop of each run of consecutive keys. A night adds about one."""
    keys = np.unique(keys)
    starts, stops = np.setdiff1d(keys, keys + 1), np.setdiff1d(keys + 1, keys)
    return list(np.column_stack([starts, stops]).tolist())


def _keys(runs: list[list[int]]) -> Indices:
    return np.concatenate([np.empty(0, np.intp), *(np.arange(*run) for run in runs)])
