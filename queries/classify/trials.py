"""Testing a study's classifiers, draw by draw."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lexiscope.queries.classify.classifier import Classifier
from lexiscope.queries.classify.draws import Shots, check_runs
from lexiscope.queries.classify.options import StudyOptions
from lexiscope.queries.classify.study import Study
from lexiscope.queries.classify.study_loading import load_studies
from lexiscope.queries.data.cohorts import Cohort
from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.stats.bootstrap import AMPLE_UNITS, Resamples, check_resamples
from lexiscope.queries.stats.metrics import Floats, measure
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.snapshot import Snapshot

DEFAULT_SHOTS: list[Shots] = [0, 1, 10, 20, "all"]


@dataclass(frozen=True)
class Effort:
    shots: list[Shots] | None  # None: those of the usual ones that the training split allows
    runs: int
    resamples: int

    def __post_init__(self) -> None:
        check_runs(self.runs)
        check_resamples(self.resamples)


@dataclass(frozen=True)
class Trial:
    """One study at one number of shots."""

    heading: Row
    provenance: Row
    by_run: dict[str, Floats]
    resampled: dict[str, Floats]  # each metric's mean over the runs, in each resample


def studies_for(
    snapshot: Snapshot, options: StudyOptions, effort: Effort, reporter: Reporter
) -> Iterator[Study]:
    options.check_draws(effort.shots)
    train: bool | None = effort.shots != [0]
    is_usual = options.train_split == StudyOptions.train_split and not options.required_rate
    if effort.shots is None and is_usual:
        train = None
    return load_studies(snapshot, options, train=train, test=True, reporter=reporter)


def run_trials(studies: Iterable[Study], effort: Effort, reporter: Reporter) -> list[Trial]:
    trials: list[Trial] = []
    noted: set[str] = set()
    resampled: tuple[Cohort, Resamples] | None = None

    def note_once(message: str) -> None:
        if message not in noted:
            noted.add(message)
            reporter.note(message)

    for study in studies:
        wanted = effort.shots or study.possible(DEFAULT_SHOTS, effort.runs, note_once)
        shots = study.applicable(wanted)
        if shots != wanted and (study.method.zero_shot or not shots):
            note_once(f"Left out zero shots for {study.method_name} with {study.task.name}")
        for count in shots:
            study.check_shots(count, effort.runs)
        if resampled is None or resampled[0] is not study.test:
            resampled = study.test, Resamples(study.test, effort.resamples, study.options.seed)
        if effort.resamples and resampled[1].fewest_units < AMPLE_UNITS:
            outcome = "The intervals run narrow" if len(resampled[1]) else "Left out the intervals"
            units = counted(resampled[1].fewest_units, "independent test case")
            note_once(f"{outcome}: the smallest class has only {units} (groups or images)")
        trials += [_trial(study, n, effort.runs, resampled[1], reporter) for n in shots]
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
        for fitted, shares in zip(study.fits(shots, runs), resamples.run_shares(runs), strict=True):
            scores = fitted.scores(study.test_features)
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
        [[(r.kept & r.for_class).sum(), (r.kept & ~r.for_class).sum()] for r in fitted.rules]
    )
    own, rest = kept.mean(axis=0)
    fell_back = study.task.has_sides and not kept.all()
    return {"kept_positive": own, "kept_negative": rest, "fallback": fell_back}
