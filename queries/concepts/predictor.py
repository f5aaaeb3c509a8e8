"""Predicting the test images' concepts, from the stored vectors or by a CNN."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.concepts.features import ConceptFeatures, study_layer_parts
from lexiscope.queries.concepts.methods import (
    METHODS,
    ConceptMethod,
    Examples,
    Ranking,
    Settings,
    label_matrix,
    rows_of,
)
from lexiscope.queries.concepts.options import CNN, FEATURE_METHODS, ConceptOptions
from lexiscope.queries.concepts.study import ModalityGroup, load_study
from lexiscope.queries.concepts.tuning import Cutoff, tune
from lexiscope.queries.data.cohorts import case_numbers
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.joined_features import features_name, note_missing_layers
from lexiscope.queries.data.result_rows import list_column
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder
from lexiscope.store.knn import check_device
from lexiscope.store.models import LayerParts
from lexiscope.store.predictions import CnnSettings, stored_predictions
from lexiscope.store.snapshot import Snapshot

_PREDICTED_AT_ONCE = 4096


class ConceptJobs(Protocol):
    """The work that a query may not do. `lexiscope.jobs.concepts.job` does it."""

    def read_ids(self, path: Path) -> list[str]: ...

    def predict_and_store(
        self, folder: StoreFolder, predict: Callable[[], pa.Table], about: dict[str, str | None]
    ) -> pa.Table: ...

    def train_cnns(
        self,
        snapshot: Snapshot,
        dataset: str,
        parts: Iterable[tuple[str, pa.Table, pa.Table]],
        settings: CnnSettings,
        device: str | None,
        feature_maps: Path | None,
        scored: Sequence[str],
        reporter: Reporter,
    ) -> list[pa.Table]:
        """Each part is a name with training and test rows. Returns each part's predictions.

        Their column `scored` lists the scores of those concepts, with 0 for any it never saw.
        """


class Predictor:
    """Each method's `concepts`, `scores` and `settings` for the test images of one study."""

    def __init__(
        self,
        snapshot: Snapshot,
        folder: StoreFolder,
        options: ConceptOptions,
        job: ConceptJobs,
        reporter: Reporter,
        *,
        samples_test: bool,
    ) -> None:
        self._folder, self._options, self._job, self._reporter = folder, options, job, reporter
        if CNN not in options.method:  # beside a CNN that uses the GPU, knn may use the CPU
            check_device(options.device)
        self._maps = Path(options.feature_maps) if options.feature_maps else None
        if self._maps and self._maps.is_file():
            raise LexiscopeError(f"--feature-maps takes a folder, and {self._maps} is a file")
        images = DatasetImages(snapshot, options.model, options.dataset)
        self.study = load_study(images, options, reporter, samples_test=samples_test)
        self._parts: LayerParts = ()
        if any(map(options.wants_layers, options.method)):
            note_missing_layers(snapshot, images.model.model, reporter)
            self._parts = study_layer_parts(self.study)
        self._features = cache(partial(ConceptFeatures, self.study))

    def features_name(self, method: str) -> str | None:
        return features_name(self._parts_of(method)) if method in FEATURE_METHODS else None

    def predict(self, method: str, *, keep: bool, scored: Sequence[str] = ()) -> pa.Table:
        """`keep` stores the predictions. Those of the CNN are always stored, and used again.

        A further column lists the scores of the `scored` concepts, with 0 for any not trained on.
        """
        predicted = self._predict(method, keep=keep, scored=scored)
        return predicted.select([n for n in predicted.column_names if scored or n != "scored"])

    def _predict(self, method: str, *, keep: bool, scored: Sequence[str]) -> pa.Table:
        study, options, images = self.study, self._options, self.study.images
        by_modality = options.is_by_modality(method)
        if by_modality and study.provenance["modality_is_label"]:
            names = listing(sorted(set(study.test["modality"].to_pylist())))
            self._reporter.note(
                f"Where a test image has no modality, its label ({names}) chooses its "
                f"{method} model; if these labels are diagnoses, the F1 will be too high, so give "
                "--pooled"
            )
        compute = partial(self._compute, method, scored)
        if method != CNN and not keep:
            return compute()
        model = None if method == CNN else images.model.model
        settings = options.cnn_settings if method == CNN else options.choices
        inputs = study.inputs(method, model, by_modality, settings, *self._parts_of(method))
        if method == CNN and not self._maps and not scored:
            stored = stored_predictions(images.snapshot, images.name, inputs)
            if stored["image_id"].equals(study.test["image_id"]):
                self._reporter.note("Using the stored predictions of an earlier run of this CNN")
                return stored
        if self._folder.shown is not None:  # an old snapshot cannot take them
            return compute()
        about = {"dataset": images.name, "method": method, "model": model, "inputs": inputs}
        return self._job.predict_and_store(self._folder, compute, about)

    def _parts_of(self, method: str) -> LayerParts:
        return self._parts if self._options.wants_layers(method) else ()

    def _compute(self, method: str, scored: Sequence[str]) -> pa.Table:
        study, options, reporter = self.study, self._options, self._reporter
        groups = list(study.modality_groups(by_modality=options.is_by_modality(method)))
        if method == CNN:
            rows = ((g.name, study.train.take(g.train), study.test.take(g.test)) for g in groups)
            snapshot, dataset = study.images.snapshot, study.images.name
            settings, device = options.cnn_settings, options.device
            tables = self._job.train_cnns(
                snapshot, dataset, rows, settings, device, self._maps, scored, reporter
            )
        else:
            tables = [self._from_vectors(method, group, scored) for group in groups]
        return study.in_test_order(groups, tables)

    def _from_vectors(self, name: str, group: ModalityGroup, scored: Sequence[str]) -> pa.Table:
        study, options, reporter = self.study, self._options, self._reporter
        rows, method = study.train.take(group.train), _tunable(METHODS[name], options)
        labels, concepts = label_matrix(rows["concepts"])
        trained, tested = self._features(self._parts_of(name)).train_and_test
        train = Examples(rows_of(trained, group.train), labels, options.device)
        cases = case_numbers(rows)
        given = Cutoff(options.threshold, options.top) if options.threshold or options.top else None
        limit = method.tuned_on if study.is_train_sampled else None
        tuned = np.flatnonzero(cases % math.ceil(len(train) / (limit or len(train))) == 0)
        about = f"{name} for {group.name}"
        settings, cutoff, f1 = tune(
            method,
            given,
            train.take(tuned),
            cases[tuned],
            options.seed,
            reporter,
            f"Tuning {about}",
        )
        chosen: Settings = {"threshold": cutoff.threshold, "top": cutoff.top, "held_out_f1": f1}
        chosen |= {"features": self.features_name(name)}
        known = {key: value for key, value in chosen.items() if value is not None}
        record = json.dumps({"trained_on": group.name} | settings | known)

        queries, ids, parts = rows_of(tested, group.test), rows["image_id"].combine_chunks(), []
        batches = np.split(queries, range(_PREDICTED_AT_ONCE, len(queries), _PREDICTED_AT_ONCE))
        with reporter.progress(f"Predicting with {about}", len(queries)) as advance:
            for ranked in method.rank(train, batches, [settings]):
                part = _predictions(ranked, cutoff, concepts, ids, scored)
                parts.append(part.add_column(2, "settings", pa.repeat(record, len(part))))
                advance(len(part))
        return pa.concat_tables(parts)


def _predictions(
    ranked: Ranking, cutoff: Cutoff, concepts: pa.Array, train_ids: pa.Array, scored: Sequence[str]
) -> pa.Table:
    lengths = cutoff.lengths(ranked.scores)
    kept = np.arange(ranked.scores.shape[1]) < lengths[:, None]
    near = np.empty((len(lengths), 0), np.intp) if ranked.neighbours is None else ranked.neighbours
    wanted = np.zeros((len(lengths), len(scored)))
    if scored:
        numbers = pc.index_in(pa.array(scored), concepts)
        known = np.flatnonzero(numbers.is_valid())
        wanted[:, known] = ranked.scores_of(numbers.drop_null().to_numpy())
    ids = train_ids.take(near.ravel())
    return pa.table(
        {
            "concepts": list_column(concepts.take(ranked.concepts[kept]), lengths),
            "scores": list_column(pa.array(ranked.scores[kept]), lengths),
            "neighbours": list_column(ids, np.full(len(near), near.shape[1])),
            "scored": list_column(pa.array(wanted.ravel()), np.full(len(wanted), len(scored))),
        }
    )


def _tunable(method: ConceptMethod, options: ConceptOptions) -> ConceptMethod:
    """The method with a grid that varies only what the user has not fixed."""
    fixed = {"neighbours": options.neighbours, "decay": 0 if options.unweighted else None}
    if options.neighbours:  # so that they are the ones that the command `neighbours` lists
        fixed["whitened"] = False
    grid = [
        {name: value if fixed.get(name) is None else fixed[name] for name, value in point.items()}
        for point in method.grid
    ]
    return method._replace(grid=list({repr(point): point for point in grid}.values()))
