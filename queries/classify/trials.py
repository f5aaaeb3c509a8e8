"""Testing a study's classifiers, draw by draw."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lexiscope.queries.classify.classifier import Classifier, with_scores
from lexiscope.queries.classify.options import StudyOptions, TrialOptions
from lexiscope.queries.classify.study import Study
from lexiscope.queries.classify.study_loading import load_studies, open_datasets
from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.stats.bootstrap import RECOMMENDED_CASES, Resamples
from lexiscope.queries.stats.metrics import Floats, measure
from lexiscope.queries.stats.sampling import Shots
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.snapshot import Snapshot

DEFAULT_SHOTS: list[Shots] = [0, 1, 10, 20, "all"]


@dataclass(frozen=True)
class Trial:
    """One study at one number of shots."""

    heading: Row
    provenance: Row
    by_run: dict[str, Floats]
    resampled: dict[str, Floats]  # each metric's mean over the runs, in each resample


def studies_for(
    snapshot: Snapshot, options: StudyOptions, shots: list[Shots] | None, reporter: Reporter
) -> Iterator[Study]:
    """With the default shots, a dataset that has no training split gets zero-shot figures."""
    options.check_draws(shots)
    datasets = open_datasets(snapshot, options)
    if shots is None:
        train = bool(options.required_rate) or not datasets.lack_default_training_split(options)
    else:
        train = shots != [0]
    return load_studies(datasets, options, train=train, test=True, reporter=reporter)


def run_trials(studies: Iterable[Study], options: TrialOptions, reporter: Reporter) -> list[Trial]:
    trials: list[Trial] = []
    noted: set[str] = set()
    test = None

    def note_once(message: str) -> None:
        if message not in noted:
            noted.add(message)
            reporter.note(message)

    for study in studies:
        wanted = options.shot_counts or study.feasible_shots(DEFAULT_SHOTS, options.runs, note_once)
        shots = study.applicable_shots(wanted)
        if shots != wanted and (study.method.zero_shot or not shots):
            with_set = f" with {study.task.name}" if study.task.name else ""
            note_once(f"Left out zero shots for {study.method_name}{with_set}")
        for count in shots:
            study.check_shots(count, options.runs)
        if study.test is not test:  # studies of the same classes share their test images
            test = study.test
            resamples = Resamples(test.labels, test.cases, options.bootstrap, study.options.seed)
        if options.bootstrap and resamples.smallest_class < RECOMMENDED_CASES:
            outcome = "The intervals may be too narrow" if resamples else "Left out the intervals"
            cases = counted(resamples.smallest_class, "independent test case")
            note_once(f"{outcome}: the smallest class has only {cases} (groups or images)")
        trials += [_trial(study, n, options.runs, resamples, reporter) for n in shots]
    if not trials:
        raise UsageError("zero shots need the method selection, and a set with classes")
    return trials


def _trial(
    study: Study, shots: Shots, runs: int, resamples: Resamples, reporter: Reporter
) -> Trial:
    runs = 1 if shots in (0, "all") else runs
    by_run = defaultdict(list)
    resampled: dict[str, Floats] = {}
    activity = f"Evaluating {study.task.name or study.options.dataset} by {study.method_name}"
    with reporter.progress(f"{activity} at {shots} shots", runs) as advance:
        tested = with_scores(study.fits(shots, runs), study.test_features)
        for (fitted, scores), shares in zip(tested, resamples.run_shares(runs), strict=True):
            predicted = fitted.decide(scores)
            figures = measure(scores, predicted, study.test.labels)
            if study.method.descriptors != "none":
                figures |= _descriptor_counts(fitted, study)
            for name, value in figures.items():
                by_run[name].append(value)
            for name, values in resamples.measure(scores, predicted).items():
                resampled[name] = resampled.get(name, 0) + shares * values
            advance(1)
    return Trial(
        study.heading(shots) | {"runs": runs},
        {"resamples": len(resamples), "test_units": len(resamples.counts)}
        | study.provenance(shots),
        {name: np.array(values) for name, values in by_run.items()},
        resampled,
    )


def _descriptor_counts(fitted: Classifier, study: Study) -> dict[str, float]:
    kept = np.array(
        [[(f.kept & f.for_class).sum(), (f.kept & ~f.for_class).sum()] for f in fitted.functions]
    )
    positive, negative = kept.mean(axis=0)
    fell_back = study.task.descriptors_have_classes and not kept.all()
    return {"kept_positive": positive, "kept_negative": negative, "fallback": fell_back}
