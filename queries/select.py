"""The descriptors that a method keeps, with their weights and the cut-off."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa

from lexiscope.queries.classify.classifier import Classifier, DecisionFunction
from lexiscope.queries.classify.methods import method_names
from lexiscope.queries.classify.options import DEFAULT_METHOD, OneCount, StudyOptions
from lexiscope.queries.classify.study import Study
from lexiscope.queries.classify.study_loading import load_studies, open_datasets
from lexiscope.queries.classify.tasks import Task
from lexiscope.queries.data.result_rows import Row, result_table
from lexiscope.queries.data.training_images import record_training
from lexiscope.queries.stats.metrics import NO_CLASS
from lexiscope.queries.stats.sampling import Shots
from lexiscope.store import VERSION
from lexiscope.store.classifier_file import (
    SavedCalibration,
    SavedClassifier,
    SavedDescriptor,
    SavedFeatures,
    SavedJoinedModel,
    SavedRule,
)
from lexiscope.store.common.errors import UsageError, listing
from lexiscope.store.common.files import check_target, replacing
from lexiscope.store.common.names import split_name
from lexiscope.store.common.options import Option, PathLike, words
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.models import find_model
from lexiscope.store.snapshot import Snapshot

_NO_DESCRIPTOR = dict.fromkeys(("class", "descriptor", "score", "kept", "weight"))


@dataclass(frozen=True, kw_only=True)
class SelectOptions(StudyOptions):
    method: Annotated[
        str | list[str] | None,
        Option(f"One of {', '.join(method_names())}. {DEFAULT_METHOD}", "NAME", parse=words),
    ] = None
    shots: OneCount = "all"
    save: Annotated[
        PathLike | None,
        Option("Save the classifier as a JSON file, for predict.", "FILE", is_output=True),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.methods) > 1:
            raise UsageError(f"select takes one method, not {listing(self.methods)}")
        self.check_draws([self.shots])


def select(snapshot: Snapshot, options: SelectOptions, reporter: Reporter) -> pa.Table:
    """Fit one classifier, and list its descriptors with their weights.

    It uses the first of the draws that evaluate makes with the same seed.

    Returns
    -------
    class, descriptor, score, kept, weight
        There is one row for each descriptor, with the strongest of each class first.
    scored_class, cutoff
        An image is given this class if its score is above the cut-off.
    train_images, model, seed, snapshot
        These and the other columns say what the classifier was fitted on.

    Examples
    --------
    >>> weights = store.select("chest", "chest-xray", save="pneumonia.json")
    >>> set(weights["scored_class"].to_pylist())
    {'pneumonia'}
    """
    if options.save is not None:
        check_target(Path(options.save))
    shots, datasets = options.shots, open_datasets(snapshot, options)
    studies = load_studies(datasets, options, train=shots != 0, test=False, reporter=reporter)
    if options.save is None:
        return pa.concat_tables(selection_table(s, s.first_fit(shots), shots) for s in studies)
    study, *others = studies
    if others:
        raise UsageError(
            f"--save takes one classifier, and --set matches {len(others) + 1:,} sets; "
            "name one, or give --pool"
        )
    fitted = study.first_fit(shots, calibrated=True)
    table = selection_table(study, fitted, shots)
    with replacing(Path(options.save), binary=False) as stream:
        stream.write(_saved_form(study, fitted, shots).to_json())
    reporter.note(f"Saved the classifier as {options.save}")
    return table


def selection_table(study: Study, fitted: Classifier, shots: Shots) -> pa.Table:
    provenance = study.provenance(shots)
    del provenance["test_images"], provenance["folds"]
    rows = []
    for target, function in enumerate(fitted.functions):
        of_class = {
            "scored_class": study.task.classes[target],
            "cutoff": float(fitted.cutoffs[target]),
            "scale": float(fitted.scales[target]),
        }
        rows += [
            study.heading(shots) | descriptor | of_class | provenance
            for descriptor in list(descriptor_rows(study.task, function, target))
            or [_NO_DESCRIPTOR]
        ]
    return result_table(rows)


def descriptor_rows(task: Task, function: DecisionFunction, target: int) -> Iterator[Row]:
    """The class's own descriptors first, and the strongest first."""
    strength = np.abs(function.weights) if function.relevance is None else function.relevance
    for at in np.lexsort((-strength, ~function.for_class)):
        column = function.columns[at]
        label = task.descriptor_labels[column]
        if label == NO_CLASS and (function.for_class[at] or task.is_binary):
            label = target if function.for_class[at] else 1
        yield {
            "class": None if label == NO_CLASS else task.classes[label],
            "descriptor": task.descriptors[column],
            "score": None if function.relevance is None else float(function.relevance[at]),
            "kept": bool(function.kept[at]),
            "weight": float(function.weights[at]),
        }


def _saved_form(study: Study, fitted: Classifier, shots: Shots) -> SavedClassifier:
    task, dataset = study.task, study.dataset
    typical = _typical_similarities(study)
    rules = []
    for target, function in enumerate(fitted.functions):
        weights: dict[str, float] = defaultdict(float)  # a text may be in two classes
        for row in descriptor_rows(task, function, target):
            weights[row["descriptor"]] += row["weight"]
        in_vector = function.direction if study.method.descriptors == "none" else None
        rules.append(
            SavedRule(
                scored_class=task.classes[target],
                cutoff=float(fitted.cutoffs[target]),
                scale=float(fitted.scales[target]),
                descriptors=[
                    SavedDescriptor(descriptor=t, weight=weight, typical_similarity=typical[t])
                    for t, weight in weights.items()
                    if weight
                ],
                vector=None if in_vector is None else in_vector.tolist(),
            )
        )
    record = study.heading(shots) | study.provenance(shots) | {"lexiscope": VERSION}
    elsewhere = (
        "method",
        "model",
        "classes",
        "positive",
        "negative",
        "test_images",
        "target",
        "folds",
    )
    return SavedClassifier(
        method=study.method_name,
        classes=task.classes,
        rules=rules,
        model=dataset.model,
        features=_saved_features(study, fitted.functions[0]),
        calibration=_saved_calibration(fitted),
        target=study.options.target,
        cropped_to_masks=dataset.framing.is_cropped,
        padded=dataset.framing.is_padded,
        window=dataset.framing.window,
        training_images=record_training(
            dataset, split_name(study.options.train_split), study.train
        ),
        fitted_on={name: value for name, value in record.items() if name not in elsewhere},
    )


def _saved_calibration(fitted: Classifier) -> SavedCalibration | None:
    if not fitted.calibration:
        return None
    return SavedCalibration(
        **{name: own.tolist() for name, own in vars(fitted.calibration).items()}
    )


def _saved_features(study: Study, function: DecisionFunction) -> SavedFeatures | None:
    if not (fitted := function.standardisation):
        return None
    means, factors = fitted.means.tolist(), fitted.factors.tolist()
    joined = [
        SavedJoinedModel(model=find_model(study.dataset.snapshot, name), layers=list(parts))
        for name, parts in study.joined_models
    ]
    return SavedFeatures(
        layers=list(study.layer_parts), joined=joined, means=means, factors=factors
    )


def _typical_similarities(study: Study) -> dict[str, float]:
    """Means over the training images or, at zero shots, all images. Only explanations use them."""
    if not study.task.size:
        return {}
    images = study.train_features
    if not len(study.train):
        images = replace(images, image_keys=study.dataset.embedded(keep_ignored=True).image_keys)
    total = sum(
        (batch.sum(axis=0) for _, batch in images.vectors.batches()), np.zeros(images.vectors.width)
    )
    means = images.text_vectors @ total / max(1, len(images.image_keys))
    return dict(zip(study.task.descriptors, means.tolist(), strict=True))
