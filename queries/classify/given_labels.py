"""A classifier that is fitted on the images and labels that a caller gives, and not on a split."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from lexiscope.queries.classify.study_loading import Datasets, load_studies
from lexiscope.queries.data.cohorts import Identities, among, case_numbers, distinct
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import embedded_text_keys, matching_sets, union
from lexiscope.queries.select import SelectOptions
from lexiscope.queries.stats.metrics import Floats, Indices
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import Reporter, counted

Array = NDArray[Any]
_KEEP_APART = "give StratifiedGroupKFold the `groups` of this classifier, to keep patients together"


class _Warnings(Reporter):
    def note(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)


_WARNINGS = _Warnings()


def image_ids(given: Any) -> list[str]:
    """From a list, an array or a table of one column."""
    ids = np.asarray(given, dtype=object)
    if not ids.ndim or ids.shape[1:] not in ((), (1,)):
        raise UsageError(f"give a list of image ids, or one column, not the shape {ids.shape}")
    return list(map(str, ids.ravel()))


def cases_of(images: DatasetImages, ids: list[str]) -> Indices:
    return case_numbers(images.rows())[_positions(images, ids)]


def whole_labels(y: Any) -> Array:
    """A gap may be None, NaN or pandas' NA."""
    labels = np.asarray(y)
    if any(not isinstance(one, str | Real | np.bool_) or one != one for one in labels.flat):
        raise UsageError("y lacks some labels; give those images as `unlabelled`, not in X")
    return labels


def class_names(
    images: DatasetImages, patterns: Sequence[str], ids: list[str], y: Array, positive: object
) -> dict[Any, str]:
    """For each value of y, in order. Numbers stand for as many classes of a set, or labels."""
    values, codes = np.unique(y, return_inverse=True)
    names = list(map(str, values.tolist()))
    if len(set(map(fold, names))) < max(len(names), 2):
        raise UsageError(f"y needs two or more classes, each in one spelling, not {listing(names)}")
    sets = [one for pattern in patterns for one in matching_sets(images.snapshot, pattern)]
    classes = union("", sets).classes
    if not classes and isinstance(positive, str) and fold(positive) not in map(fold, names):
        classes = {fold(label): label for label in distinct(_embedded(images, ids)["label"])}
    is_coded = not isinstance(values[0], str) and classes.keys() != set(map(fold, names))
    if is_coded and len(classes) == len(names):
        # scikit-learn itself turns names into numbers, as in cross_val_predict.
        labels = _embedded(images, ids)["label"].to_pylist()
        pairs = Counter(zip(codes.tolist(), (fold(one or "") for one in labels), strict=True))
        shared = np.array([[pairs[code, name] for name in classes] for code in range(len(names))])
        if not shared.any():
            raise LexiscopeError(
                f"y has {listing(names)}, and no label in the store shows which class each is; "
                f"give y as the names {listing(classes.values())}"
            )
        matched = linear_sum_assignment(shared, maximize=True)[1]
        names = [list(classes.values())[at] for at in matched]
    return dict(zip(values.tolist(), names, strict=True))


class GivenFit:
    """It can be pickled. Its arrays have a column for each of `classes`, in that order."""

    def __init__(
        self,
        images: DatasetImages,
        options: SelectOptions,
        classes: list[str],
        given: Sequence[tuple[str, str | None]],
        held_out: Sequence[str] = (),
    ) -> None:
        """`given` has each image's id and class. None related to `held_out` is fitted on."""
        self._options, self._classes, self._given = options, classes, given
        listed = [(*pair, "train") for pair in given] + [(one, None, "test") for one in held_out]
        ids, labels, splits = map(list, zip(*listed, strict=True))
        rows = _embedded(images, ids).drop_columns(["label", "split"])
        rows = rows.append_column("label", [labels]).append_column("split", [splits])
        chosen = images.with_rows(rows.sort_by("image_id"))
        study, *others = load_studies(
            Datasets(chosen, chosen), options, train=options.shots != 0, test=False
        )
        if others:
            raise UsageError(f"`set` matches {len(others) + 1:,} sets; name one, or give pool=True")
        self._classifier = study.first_fit(options.shots, calibrated=True)
        self._task, self._seen = study.task, study.train.rows
        self._features = replace(study.train_features, shared=None)  # without what it has read
        self._order = [list(map(fold, study.task.classes)).index(fold(name)) for name in classes]
        self._refits: dict[tuple[int, frozenset[str]], GivenFit] = {}
        self.model = images.model

    def predictions(self, images: DatasetImages, ids: list[str]) -> Indices:
        fit, scores = self._scored(images, ids)
        return np.argsort(fit._order)[fit._classifier.decide(scores)]

    def margins(self, images: DatasetImages, ids: list[str]) -> Floats:
        """Two classes have one margin, which is positive for the second."""
        fit, scores = self._scored(images, ids)
        margins = fit._classifier.margins(scores)
        if fit._task.is_binary:
            return np.asarray(margins[0] if fit._order[1] == 0 else -margins[0])
        return margins[fit._order].T

    def probabilities(self, images: DatasetImages, ids: list[str]) -> Floats:
        fit, scores = self._scored(images, ids)
        if not (calibration := fit._classifier.calibration):
            raise LexiscopeError(
                "probabilities need a fit on two or more patients or images of each class; fit on "
                "more, or use decision_function"
            )
        return calibration.probabilities(scores)[fit._order].T

    def _scored(self, images: DatasetImages, ids: list[str]) -> tuple["GivenFit", Floats]:
        if replace(images.model, revision=self.model.revision) != self.model:
            raise LexiscopeError(f"{self.model.model} has changed since the fit; fit again")
        rows, snapshot = _embedded(images, ids), images.snapshot
        fit = self._apart_from(images, rows)
        texts = embedded_text_keys(
            snapshot, self.model.model, fit._task.descriptors, user="the fit", file="its set"
        )
        keys = rows["image_key"].to_numpy()
        features = replace(fit._features, snapshot=snapshot, image_keys=keys, text_keys=texts)
        return fit, fit._classifier.scores(features)

    def _apart_from(self, images: DatasetImages, asked: pa.Table) -> "GivenFit":
        """A fit that has seen no held-out image, nor its patient or a copy, as in `evaluate`."""
        labelled = [one for one, name in self._given if name is not None]
        held_out = asked.filter(~among(asked["image_id"], labelled))
        if not len(held_out) or not len(self._seen):
            return self
        if known := len(asked) - len(held_out):
            _WARNINGS.note(f"The fit was given {known:,} of these images; measure it on the others")
        images.check_copies_are_known(_WARNINGS)
        identities, now = Identities.of(held_out), images.rows()
        # Clusters of copies are numbered anew as images are added.
        related = now["image_id"].filter(identities.related(now)).to_pylist()
        leaks = identities._replace(clusters=[]).related(self._seen)
        leaks |= among(self._seen["image_id"], related)
        if not leaks.any():
            return self
        ids = held_out["image_id"].to_pylist()
        if (key := (images.snapshot.number, frozenset(ids))) not in self._refits:
            present = set(now["image_id"].to_pylist())
            given = [pair for pair in self._given if pair[0] in present]
            try:
                self._refits = {key: GivenFit(images, self._options, self._classes, given, ids)}
            except LexiscopeError as error:
                raise LexiscopeError(
                    f"too few training images are unrelated to these; {_KEEP_APART} ({error})"
                ) from error
        if lost := len(self._seen["label"].filter(leaks).drop_null()):
            _WARNINGS.note(
                f"Fitted again without {counted(lost, 'training image')} that a patient, a file or "
                f"a copy links to these images; {_KEEP_APART}"
            )
        return self._refits[key]


def _positions(images: DatasetImages, ids: list[str]) -> Indices:
    known = images.rows()["image_id"].combine_chunks()
    if not ids:
        raise UsageError("X is empty; give some image ids")
    positions = pc.index_in(pa.array(ids, known.type), known)
    if positions.null_count:
        absent = ids[positions.to_pylist().index(None)]
        raise LexiscopeError(
            f"{images.name!r} has no image {absent!r}; X takes ids as the view `images` has them, "
            f"such as {known[0].as_py()!r}"
        )
    return np.asarray(positions)


def _embedded(images: DatasetImages, ids: list[str]) -> pa.Table:
    rows = images.rows().take(_positions(images, ids))
    if len(lacking := rows.filter(pc.field("status") != "embedded")):
        raise LexiscopeError(
            f"these images have no vector: {listing(lacking['image_id'].to_pylist())}; run "
            "`lexiscope embed`, and leave out those in the view `failures`"
        )
    return rows
