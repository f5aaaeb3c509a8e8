"""Scoring a dataset with a saved classifier."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa

from lexiscope.queries.classify.classifier import DecisionFunction
from lexiscope.queries.classify.frozen import NO_CALIBRATION, Frozen
from lexiscope.queries.classify.prevalence import Prevalence, class_shares, prevalence_columns
from lexiscope.queries.data.features import Features
from lexiscope.queries.data.result_rows import list_column, with_constants
from lexiscope.queries.data.units import Unit, Units, check_has_groups
from lexiscope.queries.stats.metrics import NO_CLASS, Floats, Indices
from lexiscope.store.classifier_file import SavedRule
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.names import fold
from lexiscope.store.common.options import Dataset, Option, Options, PathLike, Pictures, Splits
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot


@dataclass(frozen=True)
class PredictOptions(Options):
    dataset: Dataset
    classifier: Annotated[PathLike, Option("A file that select --save wrote.", "FILE")]
    _: KW_ONLY
    explain: Annotated[int, Option("How many descriptors to list for each image.", minimum=0)] = 5
    splits: Splits = ()
    pictures: Pictures = None
    unit: Unit = "image"
    prevalence: Prevalence = None
    model: Annotated[
        str | None, Option("By default it is the model that the classifier was fitted on.", "NAME")
    ] = None


def predict(snapshot: Snapshot, options: PredictOptions, reporter: Reporter) -> pa.Table:
    """Classify every image with a saved classifier, and say which descriptors decided it.

    Returns
    -------
    image_id, split, label, prediction
        There is one row for each embedded image. With --unit group there is one for each group,
        with group_id and image_ids in place of image_id.
    in_training
        Whether the classifier was fitted on this image, its patient or a copy of it.
    scored_class, score, cutoff, margins
        The score for that class, its cut-off, and how far each class's score is from its cut-off.
    probability, probabilities, prevalence, class_shares
        The calibrated probability of the scored class and of every class, and how common they
        assume the positive class, or each class, to be.
    explanation, other_contribution
        The descriptors that did most for the decision, and what the rest add to the score.

    Examples
    --------
    >>> _ = store.select("chest", "chest-xray", save="pneumonia.json")
    >>> predictions = store.predict("chest", "pneumonia.json", splits="test")
    >>> set(predictions["in_training"].to_pylist())
    {False}
    """
    frozen = Frozen(snapshot, options.classifier, options.dataset, options.model)
    saved, images = frozen.saved, frozen.images
    prevalence = class_shares(options.prevalence, saved.classes)
    if calibration := frozen.classifier.calibration:
        prevalence = calibration.prevalence if prevalence is None else prevalence
    elif prevalence is not None:
        raise LexiscopeError(f"--prevalence has no effect, as {NO_CALIBRATION}")
    if saved.target is not None:
        images.label_by(saved.target, if_present=True)
    embedded = images.embedded(options.splits)
    if not len(rows := embedded.rows):
        raise LexiscopeError(f"no image of {images.name!r} was embedded; see the view `failures`")
    embedded.note_failures(reporter)
    if options.unit == "group":
        check_has_groups(rows, images.name)
        rows = rows.take(Units(rows, options.unit).order)
    units = Units(rows, options.unit)
    about = _about_images(rows, frozen, reporter)
    if options.unit == "group":
        about = _about_groups(about, rows, units)
    parts, firsts = [], []
    for some, block in frozen.blocks(rows["image_key"].to_numpy(), reporter, units):
        own = Units(rows.take(some), options.unit)
        parts.append(_decisions(block, own, frozen, prevalence, options.explain))
        firsts.append(some[own.firsts])
    decided = pa.concat_tables(parts).take(np.argsort(np.concatenate(firsts)))
    table = pa.table(about | dict(zip(decided.column_names, decided.columns, strict=True)))
    assumed = prevalence_columns(prevalence, saved.classes)
    constants = {"method": saved.method, "failed_images": embedded.failed}
    return with_constants(table, assumed | constants | images.provenance())


def _about_images(rows: pa.Table, frozen: Frozen, reporter: Reporter) -> dict[str, pa.Array]:
    in_training = frozen.training.related(rows, reporter)
    if seen := in_training.true_count:
        reporter.note(
            f"Of the images, {seen:,} share a file or a group with the classifier's training "
            "images, or are copies of them; to measure accuracy, leave out those marked "
            "`in_training`"
        )
    return {
        "image_id": rows["image_id"],
        "split": rows["split"].combine_chunks(),
        "in_training": in_training,
        "label": _spelt_as_classes(rows["label"], frozen.saved.classes),
    }


def _about_groups(images: dict[str, pa.Array], rows: pa.Table, units: Units) -> dict[str, pa.Array]:
    def shared(column: pa.Array, of_codes: Callable[[Indices], Indices]) -> pa.Array:
        encoded = column.dictionary_encode()
        codes = of_codes(encoded.indices.fill_null(NO_CLASS).to_numpy())
        return encoded.dictionary.take(pa.array(codes, mask=codes < 0))

    flags = images["in_training"]
    seen, unknown = (
        units.mean(np.asarray(f, float)) > 0 for f in (flags.fill_null(False), flags.is_null())
    )
    return {
        "group_id": rows["group_as_written"].take(units.firsts),
        "image_ids": list_column(images["image_id"].combine_chunks(), units.sizes),
        "split": shared(images["split"], units.shared),
        "in_training": pa.array(seen, mask=unknown & ~seen),
        "label": shared(images["label"], units.labels),
    }


def _decisions(
    images: Features, units: Units, frozen: Frozen, prevalence: Floats | None, explain: int
) -> pa.Table:
    classifier, rules = frozen.classifier, frozen.saved.rules
    scores = units.mean(classifier.scores(images))
    predicted = classifier.decide(scores)
    every_row = np.arange(len(predicted))
    deciding = predicted if len(rules) > 1 else np.zeros_like(predicted)

    similarities = units.mean(images.similarities.T.astype(np.float64)).T
    by_rule = [np.flatnonzero(deciding == label) for label in range(len(rules))]
    towards = np.where(predicted == deciding, 1, -1)
    explained = [
        _explain(similarities[rows], function, rule, towards[rows], explain)
        for rows, function, rule in zip(by_rule, classifier.functions, rules, strict=True)
    ]
    in_order = np.argsort(np.concatenate(by_rule))
    explanation, others = (pa.concat_arrays(p).take(in_order) for p in zip(*explained, strict=True))
    classes = pa.array(frozen.saved.classes)
    margins = _by_class(classifier.margins(scores), classes)
    probability, probabilities = (
        pa.nulls(len(margins), kind) for kind in (pa.float64(), margins.type)
    )
    if classifier.calibration:
        chances = classifier.calibration.probabilities(scores, prevalence)
        probability, probabilities = chances[deciding, every_row], _by_class(chances, classes)
    return pa.table(
        {
            "prediction": classes.take(predicted),
            "scored_class": classes.take(deciding),
            "score": scores[deciding, every_row],
            "cutoff": classifier.cutoffs[deciding],
            "margins": margins,
            "explanation": explanation,
            "other_contribution": others,
            "probability": probability,
            "probabilities": probabilities,
        }
    )


def _by_class(values: Floats, classes: pa.Array) -> pa.Array:
    """A map for each column of the values, from the first classes."""
    width, count = values.shape
    offsets = pa.array(np.arange(count + 1) * width, pa.int32())
    return pa.MapArray.from_arrays(
        offsets, classes.take(np.tile(np.arange(width), count)), values.T.ravel()
    )


def _explain(
    similarities: Floats,
    function: DecisionFunction,
    saved: SavedRule,
    towards: Indices,
    count: int,
) -> tuple[pa.Array, pa.Array]:
    """The descriptors that push hardest towards each decision, and what the rest contribute."""
    contributions = similarities[:, function.columns] * function.weights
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
        list_column(entries, np.full(len(towards), listed.shape[1])),
        pa.array(others, mask=np.full(len(towards), saved.vector is not None)),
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


def _spelt_as_classes(labels: pa.ChunkedArray, classes: list[str]) -> pa.Array:
    """So that `label = prediction` is true where the folder is NORMAL and the class normal."""
    spellings = {fold(name): name for name in classes}
    encoded = labels.combine_chunks().dictionary_encode()
    spelt = [spellings.get(fold(label), label) for label in encoded.dictionary.to_pylist()]
    return pa.array(spelt, pa.string()).take(encoded.indices)
