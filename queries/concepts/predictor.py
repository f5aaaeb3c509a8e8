"""Predicting the test images' concepts, from the stored vectors or by a CNN."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from lexiscope.queries.concepts import frequent, knn, ridge
from lexiscope.queries.concepts.examples import ConceptMethod, Examples, label_matrix
from lexiscope.queries.concepts.options import CNN, ConceptOptions
from lexiscope.queries.concepts.study import ConceptStudy, Part, load_study
from lexiscope.queries.concepts.tuning import Cut, tune
from lexiscope.queries.data.cohorts import DatasetImages, units_of
from lexiscope.queries.stats.metrics import Indices
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder
from lexiscope.store.knn import check_device
from lexiscope.store.predictions import CnnSettings, stored_predictions
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import IMAGE_AXIS, Vectors, vectors_of

_METHODS = {"frequent": frequent.METHOD, "knn": knn.METHOD, "ridge": ridge.METHOD}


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
        reporter: Reporter,
    ) -> list[pa.Table]:
        """Each part is a name with training and test rows. Returns each part's predictions."""


class Predictor:
    """Each method's `concepts`, `scores` and `settings` for the test images of one study."""

    def __init__(
        self, folder: StoreFolder, options: ConceptOptions, job: ConceptJobs, reporter: Reporter
    ) -> None:
        self._folder, self._options, self._job, self._reporter = folder, options, job, reporter
        if CNN not in options.method:  # beside a CNN that uses the card, knn may use the CPU
            check_device(options.device)
        self._maps = Path(options.feature_maps) if options.feature_maps else None
        if self._maps and self._maps.is_file():
            raise LexiscopeError(f"--feature-maps takes a folder, and {self._maps} is a file")
        images = DatasetImages(folder.latest(), options.model, options.dataset)
        self.study = load_study(images, options.train_split, options.test_split, reporter)

    def predict(self, method: str, *, keep: bool) -> pa.Table:
        """`keep` stores the predictions. Those of the CNN are always stored, and used again."""
        study, options, images = self.study, self._options, self.study.images
        by_modality = options.splits_modalities(method)
        if by_modality and study.provenance["modality_is_label"]:
            names = listing(sorted(set(study.test["modality"].to_pylist())))
            self._reporter.note(
                f"Each test image's label ({names}) chooses its {method} model, as its modality; "
                "if these are diagnoses, that gives the answer away: use --pooled"
            )
        if method != CNN and not keep:
            return self._compute(method)
        model = None if method == CNN else images.model.model
        fixed = options.seed, options.threshold, options.top, options.neighbours, options.unweighted
        settings = options.cnn_settings if method == CNN else fixed
        inputs = study.inputs(method, model, by_modality, settings)
        if method == CNN and not self._maps:
            stored = stored_predictions(images.snapshot, images.name, inputs)
            if stored["image_id"].equals(study.test["image_id"]):
                self._reporter.note("Using the stored predictions of this same CNN")
                return stored
        if self._folder.shown is not None:  # an old snapshot cannot take them
            return self._compute(method)
        about = {"dataset": images.name, "method": method, "model": model, "inputs": inputs}
        return self._job.predict_and_store(self._folder, partial(self._compute, method), about)

    def _compute(self, method: str) -> pa.Table:
        study, options, reporter = self.study, self._options, self._reporter
        parts = list(study.parts(by_modality=options.splits_modalities(method)))
        if method == CNN:
            rows = ((p.name, study.train.take(p.train), study.test.take(p.test)) for p in parts)
            snapshot, dataset = study.images.snapshot, study.images.name
            tables = self._job.train_cnns(
                snapshot, dataset, rows, options.cnn_settings, options.device, self._maps, reporter
            )
        else:
            tables = [_from_vectors(study, part, method, options, reporter) for part in parts]
        return study.in_test_order(parts, tables)


def _narrowed(method: ConceptMethod, options: ConceptOptions) -> ConceptMethod:
    """With only those settings to tune that the user has not fixed."""
    fixed = {"neighbours": options.neighbours, "decay": 0 if options.unweighted else None}
    if options.neighbours:  # so that they are the ones that the command `neighbours` lists
        fixed["whitened"] = False
    grid = [
        {name: value if fixed.get(name) is None else fixed[name] for name, value in point.items()}
        for point in method.grid
    ]
    return method._replace(grid=list({repr(point): point for point in grid}.values()))


def _from_vectors(
    study: ConceptStudy, part: Part, name: str, options: ConceptOptions, reporter: Reporter
) -> pa.Table:
    def vectors(rows: pa.Table) -> Vectors:
        images = study.images
        keys = rows["image_key"].to_numpy()
        return vectors_of(images.snapshot, IMAGE_AXIS, images.model.model, keys)

    rows, method = study.train.take(part.train), _narrowed(_METHODS[name], options)
    labels, concepts = label_matrix(rows["concepts"])
    train = Examples(vectors(rows), labels, options.device)
    progress = reporter, f"Tuning {name} for {part.name}"
    given = Cut(options.threshold, options.top) if options.threshold or options.top else None
    settings, cut, f1 = tune(method, given, train, units_of(rows), options.seed, progress)
    (ranked,) = method.rank(train, vectors(study.test.take(part.test)), [settings])

    lengths = cut.lengths(ranked.scores)
    kept = np.arange(ranked.scores.shape[1]) < lengths[:, None]
    chosen = {"threshold": cut.threshold, "top": cut.top, "held_out_f1": f1}
    record = (
        {"trained_on": part.name} | settings | {k: v for k, v in chosen.items() if v is not None}
    )
    near = np.empty((len(lengths), 0), np.intp) if ranked.neighbours is None else ranked.neighbours
    ids = rows["image_id"].combine_chunks().take(near.ravel())
    return pa.table(
        {
            "concepts": _lists(concepts.take(ranked.concepts[kept]), lengths),
            "scores": _lists(pa.array(ranked.scores[kept]), lengths),
            "settings": pa.repeat(json.dumps(record), len(lengths)),
            "neighbours": _lists(ids, np.full(len(near), near.shape[1])),
        }
    )


def _lists(values: pa.Array, lengths: Indices) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(np.cumsum([0, *lengths]), pa.int32()), values)
