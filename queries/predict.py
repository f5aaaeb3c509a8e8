"""Scoring a dataset with a saved classifier."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from lexiscope.queries.cohorts import DatasetImages, Framing
from lexiscope.queries.decisions import decisions
from lexiscope.queries.features import Features
from lexiscope.queries.result_rows import with_constants
from lexiscope.queries.training_record import fitted_dataset, mark_training
from lexiscope.store.classifier_file import SavedClassifier
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.models import ModelIdentity, find_model, stored_models
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import TEXT_KEYS
from lexiscope.store.vectors import TEXT_AXIS, Keys

_VALUES_AT_ONCE = 8_000_000


def model_for(snapshot: Snapshot, saved: SavedClassifier, name: str | None) -> str:
    """The store's model with the classifier's identity, under whatever name."""
    models = list(stored_models(snapshot).values())
    if name is not None or not models:
        models = [find_model(snapshot, name)]
    models.sort(key=lambda model: model.model != saved.model.model)
    for model in models:
        if not _differences(model, saved.model):
            return model.model
    unlike = listing(f"{m.model} (other {_differences(m, saved.model)[0]})" for m in models)
    raise LexiscopeError(
        f"the classifier was fitted on the vectors of {saved.model.model}, and cannot score "
        f"those of {unlike}; run `lexiscope embed --model` with its own model"
    )


def predict(
    images: DatasetImages,
    saved: SavedClassifier,
    splits: Sequence[str],
    explain: int,
    reporter: Reporter,
) -> pa.Table:
    if explain < 0:
        raise UsageError(f"--explain must be 0 or more, not {explain}")
    _check_framing(images, saved)
    text_keys = _text_keys(images, saved)
    embedded = images.embedded(splits)
    if not len(embedded.rows):
        raise LexiscopeError(f"no image of {images.name!r} could be embedded; see `failures`")
    if embedded.failed:
        reporter.note(f"No prediction for {counted(embedded.failed, 'image')} in `failures`")
    step = max(1, _VALUES_AT_ONCE // max(len(text_keys), saved.model.dimensions))
    parts = []
    with reporter.progress("Predicting", len(embedded.rows)) as advance:
        for first in range(0, len(embedded.rows), step):
            keys = embedded.image_keys[first : first + step]
            block = Features(images.snapshot, images.model.model, keys, text_keys)
            parts.append(pa.table(decisions(block, saved, explain)))
            advance(len(keys))
    decided = pa.concat_tables(parts)
    labels = _spelt_as_classes(embedded.rows["label"], saved.classes)
    in_training = mark_training(images, embedded.rows, saved, reporter)
    if seen := in_training.true_count:
        reporter.note(
            f"Of the images, {seen:,} share bytes or a group with the classifier's training "
            "images, or are copies of them; leave out those marked `in_training` to measure it"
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


def _spelt_as_classes(labels: pa.ChunkedArray, classes: list[str]) -> pa.Array:
    """Or `label = prediction` would be false where the folder is NORMAL and the class normal."""
    spellings = {fold(name): name for name in classes}
    spelt = [label and spellings.get(fold(label), label) for label in labels.to_pylist()]
    return pa.array(spelt, pa.string())


def _check_framing(images: DatasetImages, saved: SavedClassifier) -> None:
    padded, hint = saved.padded, ""
    if padded is None:
        if fitted := fitted_dataset(images, saved):
            padded = fitted.framing.is_padded
        elif saved.cropped_to_masks:  # then the default, which no longer is
            padded, hint = False, '; if it was fitted with --pad, add "padded": true to its file'
        else:
            padded = images.framing.is_padded
    if (needed := Framing(saved.cropped_to_masks, padded)) != images.framing:
        raise LexiscopeError(
            f"the classifier was fitted on {needed}, and cannot score {images.name!r}, which has "
            f"mostly {images.framing}; add its source as a dataset that is framed alike{hint}"
        )


def _differences(offered: ModelIdentity, needed: ModelIdentity) -> list[str]:
    parts = (part for part in vars(needed) if part != "model")
    return [p.removesuffix("_hash") for p in parts if vars(offered)[p] != vars(needed)[p]]


def _text_keys(images: DatasetImages, saved: SavedClassifier) -> Keys:
    rows = images.snapshot.read(TEXT_KEYS)
    known = dict(zip(rows["descriptor"].to_pylist(), rows["text_key"].to_pylist(), strict=True))
    if absent := [text for text in saved.texts if text not in known]:
        raise LexiscopeError(
            f"the store lacks {counted(len(absent), 'descriptor')} of the classifier, such as "
            f"{absent[0]!r}; give its file to `lexiscope descriptors import`, then run `embed`"
        )
    keys = np.array([known[text] for text in saved.texts], np.int32)
    done = np.isin(keys, TEXT_AXIS.embedded_keys(images.snapshot, images.model.model))
    if not done.all():
        raise LexiscopeError(
            f"the classifier has {counted(int((~done).sum()), 'descriptor')} not yet embedded; "
            "run `lexiscope embed`"
        )
    return keys
