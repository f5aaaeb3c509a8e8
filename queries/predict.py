"""Scoring a dataset with a saved classifier."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa

from lexiscope.queries.classify.classifier import Classifier, DecisionFunction
from lexiscope.queries.data.datasets import DatasetImages, Framing
from lexiscope.queries.data.descriptor_sets import embedded_text_keys
from lexiscope.queries.data.features import Features
from lexiscope.queries.data.joined_features import Standardisation
from lexiscope.queries.data.result_rows import list_column, with_constants
from lexiscope.queries.data.training_images import TrainingRecord
from lexiscope.queries.stats.metrics import Floats, Indices
from lexiscope.store.classifier_file import SavedClassifier, SavedRule, read_classifier
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import fold
from lexiscope.store.common.options import Dataset, Option, Options, PathLike, Pictures, Splits
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.models import ModelIdentity, find_model, stored_models
from lexiscope.store.snapshot import Snapshot

_VALUES_PER_BATCH = 8_000_000


@dataclass(frozen=True)
class PredictOptions(Options):
    dataset: Dataset
    classifier: Annotated[PathLike, Option("A file that select --save wrote.", "FILE")]
    _: KW_ONLY
    explain: Annotated[int, Option("How many descriptors to list for each image.", minimum=0)] = 5
    splits: Splits = ()
    pictures: Pictures = None
    model: Annotated[
        str | None, Option("By default it is the model that the classifier was fitted on.", "NAME")
    ] = None


def predict(snapshot: Snapshot, options: PredictOptions, reporter: Reporter) -> pa.Table:
    """Classify every image with a saved classifier, and say which descriptors decided it.

    Returns
    -------
    image_id, split, label, prediction
        There is one row for each embedded image.
    in_training
        Whether the classifier was fitted on this image, its patient or a copy of it.
    scored_class, score, cutoff, margins
        The score for that class, its cut-off, and how far each class's score is from its cut-off.
    explanation, other_contribution
        The descriptors that did most for the decision, and what the rest add to the score.

    Examples
    --------
    >>> _ = store.select("chest", "chest-xray", save="pneumonia.json")
    >>> predictions = store.predict("chest", "pneumonia.json", splits="test")
    >>> set(predictions["in_training"].to_pylist())
    {False}
    """
    saved = read_classifier(Path(options.classifier))
    images = DatasetImages(snapshot, _model_for(snapshot, saved, options.model), options.dataset)
    training = TrainingRecord(images, saved)
    _check_framing(images, training)
    text_keys = embedded_text_keys(
        snapshot, images.model.model, saved.texts, user="the classifier", file="its file"
    )
    embedded = images.embedded(options.splits)
    if not len(embedded.rows):
        raise LexiscopeError(f"no image of {images.name!r} was embedded; see the view `failures`")
    embedded.note_failures(reporter)
    step = max(1, _VALUES_PER_BATCH // max(len(text_keys), saved.model.dimensions))
    layers, parts = tuple(saved.features.layers if saved.features else ()), []
    with reporter.progress("Predicting", len(embedded.rows)) as advance:
        for first in range(0, len(embedded.rows), step):
            keys = embedded.image_keys[first : first + step]
            block = Features(images.snapshot, images.model.model, keys, text_keys, layers)
            parts.append(pa.table(_decisions(block, saved, options.explain)))
            advance(len(keys))
    decided = pa.concat_tables(parts)
    labels = _spelt_as_classes(embedded.rows["label"], saved.classes)
    in_training = training.related(embedded.rows, reporter)
    if seen := in_training.true_count:
        reporter.note(
            f"Of the images, {seen:,} share a file or a group with the classifier's training "
            "images, or are copies of them; to measure accuracy, leave out those marked "
            "`in_training`"
        )
    about = {
        "image_id": embedded.rows["image_id"],
        "split": embedded.rows["split"],
        "in_training": in_training,
        "label": labels,
    }
    table = pa.table(about | dict(zip(decided.column_names, decided.columns, strict=True)))
    constants = {"method": saved.method, "failed_images": embedded.failed}
    return with_constants(table, constants | images.provenance())


def _decisions(images: Features, saved: SavedClassifier, explain: int) -> dict[str, pa.Array]:
    columns = {text: column for column, text in enumerate(saved.texts)}
    standardisation = None
    if features := saved.features:
        standardisation = Standardisation(np.array(features.means), np.array(features.factors))
    functions = [
        DecisionFunction(
            columns=np.array([columns[part.descriptor] for part in rule.descriptors], np.intp),
            weights=np.array([part.weight for part in rule.descriptors]),
            direction=None if rule.vector is None else np.array(rule.vector),
            standardisation=standardisation,
        )
        for rule in saved.rules
    ]
    cutoffs, scales = np.array([(rule.cutoff, rule.scale) for rule in saved.rules]).T
    classifier = Classifier(functions, cutoffs, scales)
    scores = classifier.scores(images)
    predicted = classifier.decide(scores)
    every_row = np.arange(len(predicted))
    deciding = predicted if len(functions) > 1 else np.zeros_like(predicted)

    groups = [np.flatnonzero(deciding == label) for label in range(len(functions))]
    towards = np.where(predicted == deciding, 1, -1)
    explained = [
        _explain(images, rows, function, rule, towards[rows], explain)
        for rows, function, rule in zip(groups, functions, saved.rules, strict=True)
    ]
    in_order = np.argsort(np.concatenate(groups))
    explanation, others = (pa.concat_arrays(p).take(in_order) for p in zip(*explained, strict=True))
    classes, margins = pa.array(saved.classes), classifier.margins(scores)
    return {
        "prediction": classes.take(predicted),
        "scored_class": classes.take(deciding),
        "score": pa.array(scores[deciding, every_row]),
        "cutoff": pa.array(cutoffs[deciding]),
        "margins": pa.MapArray.from_arrays(
            pa.array(np.arange(len(every_row) + 1) * len(functions), pa.int32()),
            classes.take(np.tile(np.arange(len(functions)), len(every_row))),
            margins.T.ravel(),
        ),
        "explanation": explanation,
        "other_contribution": others,
    }


def _explain(
    images: Features,
    rows: Indices,
    function: DecisionFunction,
    saved: SavedRule,
    towards: Indices,
    count: int,
) -> tuple[pa.Array, pa.Array]:
    """The descriptors that push hardest towards each decision, and what the rest contribute."""
    contributions = images.similarities[np.ix_(rows, function.columns)] * function.weights
    pushes = contributions - _borderline_contributions(saved)
    order = np.argsort(-pushes * towards[:, None], axis=1, kind="stable")
    listed = order[:, :count]
    texts = pa.array([part.descriptor for part in saved.descriptors], pa.string())
    entries = pa.StructArray.from_arrays(
        [
            texts.take(listed.ravel()),
            function.weights[listed].ravel(),
            np.take_along_axis(contributions, listed, axis=1).ravel(),
            np.take_along_axis(pushes, listed, axis=1).ravel(),
        ],
        ["descriptor", "weight", "contribution", "push"],
    )
    others = np.take_along_axis(contributions, order[:, count:], axis=1).sum(axis=1)
    return (
        list_column(entries, np.full(len(rows), listed.shape[1])),
        pa.array(others, mask=np.full(len(rows), saved.vector is not None)),
    )


def _borderline_contributions(rule: SavedRule) -> Floats:
    """Those of a typical image whose similarities are all moved alike, until it is at the cut-off.

    Similarities differ little between images, so raw contributions rank alike for every image.
    """
    weights = np.array([part.weight for part in rule.descriptors])
    typical = weights * [part.typical_similarity for part in rule.descriptors]
    shares = np.abs(weights) / (np.abs(weights).sum() or 1)
    borderline: Floats = typical + shares * (rule.cutoff - typical.sum())
    return borderline


def _model_for(snapshot: Snapshot, saved: SavedClassifier, name: str | None) -> str:
    """The store's model with the classifier's identity, under whatever name."""
    models = list(stored_models(snapshot).values())
    if name is not None or not models:
        models = [find_model(snapshot, name)]
    models.sort(key=lambda model: model.model != saved.model.model)
    for model in models:
        if not _differences(model, saved.model):
            return model.model
    others = listing(f"{m.model} (other {_differences(m, saved.model)[0]})" for m in models)
    raise LexiscopeError(
        f"the classifier was fitted on the vectors of {saved.model.model}, and cannot score "
        f"those of {others}; run `lexiscope embed --model` with the classifier's model"
    )


def _spelt_as_classes(labels: pa.ChunkedArray, classes: list[str]) -> pa.Array:
    """So that `label = prediction` is true where the folder is NORMAL and the class normal."""
    spellings = {fold(name): name for name in classes}
    spelt = [label and spellings.get(fold(label), label) for label in labels.to_pylist()]
    return pa.array(spelt, pa.string())


def _check_framing(images: DatasetImages, training: TrainingRecord) -> None:
    saved = training.saved
    padded, hint = saved.padded, ""
    if padded is None:
        if training.dataset:
            padded = training.dataset.framing.is_padded
        elif saved.cropped_to_masks:  # version 1 did not pad by default
            padded, hint = False, '; if it was fitted with --pad, add "padded": true to its file'
        else:
            padded = images.framing.is_padded
    if (needed := Framing(saved.cropped_to_masks, padded, saved.window)) != images.framing:
        raise LexiscopeError(
            f"the classifier was fitted on {needed}, and cannot score {images.name!r}, which has "
            f"mostly {images.framing}; add its source again as a dataset with that framing{hint}"
        )


def _differences(offered: ModelIdentity, needed: ModelIdentity) -> list[str]:
    parts = (part for part in vars(needed) if part not in ("model", "revision"))
    return [p.removesuffix("_hash") for p in parts if vars(offered)[p] != vars(needed)[p]]
