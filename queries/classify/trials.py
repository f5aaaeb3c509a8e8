"""Fitting a study's classifiers draw by draw, and testing each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from lexiscope.queries.classify.classifier import Classifier, with_scores
from lexiscope.queries.classify.options import (
    FigureOptions,
    StudyOptions,
    TrialOptions,
    ValidationOptions,
)
from lexiscope.queries.classify.study import Study
from lexiscope.queries.classify.study_loading import load_studies, open_datasets
from lexiscope.queries.classify.testing import Scored, Testing, Trial, Watcher
from lexiscope.queries.data.units import Unit
from lexiscope.queries.stats.metrics import Floats
from lexiscope.queries.stats.sampling import Shots
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot

DEFAULT_SHOTS: list[Shots] = [0, 1, 10, 20, "all"]
# Calibrating a draw takes five more fits, and a mean of this many moves far less than its interval.
CALIBRATED_RUNS = 20


def studies_for(
    snapshot: Snapshot, options: StudyOptions, validation: ValidationOptions, reporter: Reporter
) -> Iterator[Study]:
    """With the default shots, a dataset that has no training split gets zero-shot figures."""
    shots = validation.shot_counts
    options.check_draws(shots)
    datasets = open_datasets(snapshot, options)
    if shots is None:
        train = bool(options.required_rate) or not datasets.lack_default_training_split(options)
    else:
        train = shots != [0]
    return load_studies(
        datasets,
        options,
        train=train or bool(validation.folds),
        test=True,
        folds=validation.folds or 0,
        folded_splits=validation.splits,
        reporter=reporter,
    )


def run_trials(
    studies: Iterable[Study],
    options: TrialOptions,
    reporter: Reporter,
    *,
    unit: Unit = "image",
    wanted: FigureOptions | None = None,
    watch: Watcher | None = None,
) -> list[Trial]:
    trials: list[Trial] = []
    note_once = cache(reporter.note)
    test = None
    for study in studies:
        asked = options.shot_counts or study.feasible_shots(DEFAULT_SHOTS, options.runs, note_once)
        shots = study.applicable_shots(asked)
        if shots != asked and (study.method.zero_shot or not shots):
            with_set = f" with {study.task.name}" if study.task.name else ""
            note_once(f"Left out zero shots for {study.method_name}{with_set}")
        for count in shots:
            study.check_shots(count, options.runs)
        if study.test is not test:  # studies of the same classes share their test images
            test = study.test
            folds, seed = [part.test for part in study.parts()], study.options.seed
            classes = study.task.classes
            testing = Testing(study.tested, folds, classes, options, seed, unit, wanted, watch)
        testing.note_limits(note_once)
        for count in shots:
            runs = 1 if count in (0, "all") else options.runs
            trials += _trials(study, count, runs, testing, wanted, reporter)
    if not trials:
        raise UsageError("zero shots need the method selection, and a set with classes")
    return trials


def _trials(
    study: Study,
    shots: Shots,
    runs: int,
    testing: Testing,
    wanted: FigureOptions | None,
    reporter: Reporter,
) -> list[Trial]:
    activity = f"Evaluating {study.task.name or study.options.dataset} by {study.method_name}"
    kept = defaultdict(list)

    def fits(part: Study) -> Iterator[Classifier]:
        for fitted in part.fits(shots, runs, calibrated_runs=CALIBRATED_RUNS if wanted else 0):
            advance(1)
            yield fitted

    def scored(part: Study) -> Iterator[tuple[Classifier, Floats]]:
        return with_scores(fits(part), part.test_features)

    def each_run() -> Iterator[Scored]:
        # Fold after fold, so that only one fold's features are in memory.
        by_fold = [list(scored(part)) for part in study.parts()] if study.folds else [scored(study)]
        for of_run in zip(*by_fold, strict=True):
            if study.method.descriptors != "none":
                for name, value in _descriptor_counts(of_run, study).items():
                    kept[name].append(value)
            yield of_run

    with reporter.progress(f"{activity} at {shots} shots", runs * (study.folds or 1)) as advance:
        trials = list(
            testing.trials(runs, each_run(), study.heading(shots), study.provenance(shots))
        )
    counts = {name: np.array(values) for name, values in kept.items()}
    return [replace(trial, by_run=trial.by_run | counts) for trial in trials]


def _descriptor_counts(fitted: Scored, study: Study) -> dict[str, float]:
    functions = [function for classifier, _ in fitted for function in classifier.functions]
    kept = np.array(
        [[(f.kept & f.for_class).sum(), (f.kept & ~f.for_class).sum()] for f in functions]
    )
    positive, negative = kept.mean(axis=0)
    fell_back = study.task.descriptors_have_classes and not kept.all()
    return {"kept_positive": positive, "kept_negative": negative, "fallback": fell_back}
