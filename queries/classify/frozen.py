"""A saved classifier, made ready to score one dataset."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from lexiscope.queries.classify.classifier import Classifier, DecisionFunction
from lexiscope.queries.data.datasets import DatasetImages, Framing
from lexiscope.queries.data.descriptor_sets import embedded_text_keys
from lexiscope.queries.data.features import Features
from lexiscope.queries.data.joined_features import JoinedModel, Standardisation
from lexiscope.queries.data.training_images import TrainingRecord
from lexiscope.queries.data.units import Units
from lexiscope.queries.stats.calibration import Calibration
from lexiscope.queries.stats.metrics import Indices
from lexiscope.store.classifier_file import SavedClassifier, read_classifier
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.options import PathLike
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.models import ModelIdentity, find_model, stored_models
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import Keys

NO_CALIBRATION = (
    "the classifier gives no probabilities; for them, save it again, fitted on two or more "
    "patients or images of each class"
)
_VALUES_PER_BATCH = 8_000_000


class Frozen:
    """Making it checks that the dataset was embedded and framed as the classifier needs."""

    def __init__(self, snapshot: Snapshot, file: PathLike, dataset: str, model: str | None) -> None:
        self.file = os.fspath(file)
        self.saved = saved = read_classifier(Path(file))
        self.layer_parts = tuple(saved.features.layers if saved.features else ())
        self.joined_models = tuple(
            JoinedModel(_model_for(snapshot, one.model), tuple(one.layers))
            for one in (saved.features.joined if saved.features else ())
        )
        self.classifier = _classifier(saved)
        self.images = DatasetImages(snapshot, _model_for(snapshot, saved.model, model), dataset)
        self.training = TrainingRecord(self.images, saved)
        _check_framing(self.images, self.training)
        self._text_keys = embedded_text_keys(
            snapshot, self.images.model.model, saved.texts, user="the classifier", file="its file"
        )

    def blocks(
        self, image_keys: Keys, reporter: Reporter, units: Units | None = None
    ) -> Iterator[tuple[Indices, Features]]:
        """Positions of some whole units at a time, with their features, so memory is bounded.

        They come in the order of the store, or else each block would read all its files.
        """
        saved, images = self.saved, self.images
        every = Features(
            images.snapshot,
            images.model.model,
            image_keys,
            self._text_keys,
            self.layer_parts,
            self.joined_models,
        )
        step = max(1, _VALUES_PER_BATCH // max(len(self._text_keys), saved.model.dimensions))
        places = image_keys if units is None else units.lowest(image_keys)
        order = np.argsort(places, kind="stable")
        starts = np.unique(np.searchsorted(places[order], places[order[::step]]))
        with reporter.progress("Predicting", len(image_keys)) as advance:
            for some in filter(len, np.split(order, starts[1:])):
                yield some, replace(every, image_keys=image_keys[some])
                advance(len(some))


def _classifier(saved: SavedClassifier) -> Classifier:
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
    calibration = None
    if saved.calibration:
        calibration = Calibration(**{name: np.array(values) for name, values in saved.calibration})
    return Classifier(functions, cutoffs, scales, calibration)


def _model_for(snapshot: Snapshot, needed: ModelIdentity, name: str | None = None) -> str:
    """The store's model with the classifier's identity, under whatever name."""
    models = list(stored_models(snapshot).values())
    if name is not None or not models:
        models = [find_model(snapshot, name)]
    models.sort(key=lambda model: model.model != needed.model)
    for model in models:
        if not _differences(model, needed):
            return model.model
    others = listing(f"{m.model} (other {_differences(m, needed)[0]})" for m in models)
    raise LexiscopeError(
        f"the classifier was fitted on the vectors of {needed.model}, and cannot score "
        f"those of {others}; run `lexiscope embed --model` with the classifier's model"
    )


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
