"""`store.concepts`: the verbs of multi-label concept detection."""

import json
import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from lexiscope.arguments import Names, PathLike, stored_model, words
from lexiscope.concept_options import CNN, ConceptOptions
from lexiscope.jobs.concepts.predictions import store_predictions, stored_predictions
from lexiscope.jobs.ingest.catalogue import decode_tasks
from lexiscope.jobs.ingest.concept_files import read_concepts, read_ids
from lexiscope.jobs.runs import Run
from lexiscope.queries.concepts.evaluation import evaluation_row, scorable
from lexiscope.queries.concepts.metric import score_submission
from lexiscope.queries.concepts.predicting import STORE_METHODS, predict_concepts
from lexiscope.queries.concepts.study import ConceptStudy, load_study
from lexiscope.queries.concepts.submission import submission, submission_ids
from lexiscope.queries.data.cohorts import DatasetImages
from lexiscope.queries.data.result_rows import result_table
from lexiscope.queries.stats.bootstrap import check_resamples
from lexiscope.store.common.errors import UsageError, listing
from lexiscope.store.common.files import replacing
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tables import SOURCES
from lexiscope.store.writer import writing


class Concepts:
    def __init__(self, folder: StoreFolder, reporter: Reporter) -> None:
        self._folder = folder
        self._reporter = reporter

    def evaluate(
        self,
        dataset: str,
        *,
        method: Names = tuple(STORE_METHODS),
        bootstrap: int = 1000,
        **options: Any,
    ) -> pa.Table:
        """Each method's F1 on the test split. Only training a CNN writes to the store."""
        chosen, methods = ConceptOptions(**options), words(method)
        check_resamples(bootstrap)
        study = self._study(dataset, methods, chosen)
        scorable(study)
        rows = []
        for name in methods:
            predicted = self._predictions(study, name, chosen, keep=False)
            heading = {"method": name, "by_modality": chosen.splits_modalities(name)}
            rows.append(heading | evaluation_row(study, predicted, bootstrap, chosen.seed))
        return result_table(rows)

    def predict(
        self, dataset: str, *, method: str, order: PathLike | None = None, **options: Any
    ) -> pa.Table:
        """The test split's concepts, which are also stored. `ID` and `CUIs` are a submission."""
        chosen, methods = ConceptOptions(**options), words(method)
        if len(methods) > 1:
            raise UsageError(f"concepts predict takes one method, not {method!r}")
        study = self._study(dataset, methods, chosen)
        listed = None if order is None else read_ids(Path(order).expanduser())
        ids = submission_ids(study, listed, self._reporter)
        predicted = self._predictions(study, methods[0], chosen, keep=True)
        return submission(ids, predicted, self._reporter)

    def score(self, predicted: PathLike, truth: PathLike) -> pa.Table:
        """A submission's F1. It needs no store."""
        return score_submission(*(read_concepts(Path(p).expanduser()) for p in (predicted, truth)))

    def check_output(self, path: Path) -> None:
        """Predictions saved over a source's concept file would become its truth."""
        target = path.resolve()
        for row in self._folder.latest().read(SOURCES).to_pylist():
            options = json.loads(row["options"])
            read = [row["source"]] if Path(row["source"]).is_file() else []
            read += options.get("concepts", []) + options.get("metadata", [])
            if {Path(own).resolve() for own in read} & {target, target.parent}:
                raise UsageError(f"dataset {row['dataset']!r} reads {path}; name another --output")

    def _study(self, dataset: str, methods: list[str], options: ConceptOptions) -> ConceptStudy:
        options.check(methods)
        snapshot = self._folder.latest()
        images = DatasetImages(snapshot, stored_model(snapshot, options.model), dataset)
        return load_study(images, options.train_split, options.test_split, self._reporter)

    def _predictions(
        self, study: ConceptStudy, method: str, options: ConceptOptions, *, keep: bool
    ) -> pa.Table:
        images, apart = study.images, options.splits_modalities(method)
        if apart and study.provenance["modality_is_label"]:
            names = listing(sorted(set(study.test["modality"].to_pylist())))
            self._reporter.note(
                f"Each test image's label ({names}) chooses its {method} model, as its modality; "
                "if these are diagnoses, that gives the answer away: use --pooled"
            )
        if method != CNN and not keep:
            return self._compute(study, method, options)
        model = None if method == CNN else images.model.model
        settings = options.cnn_settings() if method == CNN else options.choices()
        inputs = study.inputs(method, model, apart, settings)
        if method == CNN and not options.feature_maps:
            stored = stored_predictions(images.snapshot, images.name, inputs)
            if stored["image_id"].equals(study.test["image_id"]):
                self._reporter.note("Using the stored predictions of this same CNN")
                return stored
        if self._folder.shown is not None:  # an old snapshot cannot take them
            return self._compute(study, method, options)
        # The lock comes first, or hours of training could find the store busy.
        with writing(self._folder) as writer:
            run = Run(f"concepts {method}", images.name)
            predicted = self._compute(study, method, options)
            about = {"dataset": images.name, "method": method, "model": model, "inputs": inputs}
            store_predictions(writer, predicted, about, run)
        return predicted

    def _compute(self, study: ConceptStudy, method: str, options: ConceptOptions) -> pa.Table:
        apart = options.splits_modalities(method)
        if method != CNN:
            choices = options.choices()
            return predict_concepts(study, method, choices, self._reporter, by_modality=apart)
        from lexiscope.jobs.concepts.cnn import Cnn

        folder = Path(options.feature_maps).expanduser() if options.feature_maps else None
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        cnn = Cnn(options.cnn_settings(), options.device, self._reporter)
        parts, tables = list(study.parts(by_modality=apart)), []
        for number, part in enumerate(parts, start=1):
            train, test = study.train.take(part.train), study.test.take(part.test)
            trained, tested = (
                decode_tasks(study.images.snapshot, study.images.name, rows["image_id"].to_pylist())
                for rows in (train, test)
            )
            table, maps = cnn.train_and_predict(
                part.name, trained, train["concepts"].to_pylist(), tested
            )
            tables.append(table)
            for layer, picture in maps.items():
                if folder:
                    stem = re.sub(r"\W+", "-", f"{number}-{part.name[:40]}-layer-{layer}")
                    with replacing(folder / f"{stem}.png", binary=True) as stream:
                        picture.save(stream, "PNG")
        return study.in_test_order(parts, tables)
