"""The report's figures for selection, and for the other methods beside it."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.ablate import ablate_studies
from lexiscope.queries.ablation.digest import Digest, digests
from lexiscope.queries.ablation.options import AblationOptions
from lexiscope.queries.classify.draws import Shots
from lexiscope.queries.classify.methods import method_names
from lexiscope.queries.classify.options import StudyOptions, TrialOptions
from lexiscope.queries.classify.study import Study
from lexiscope.queries.classify.study_loading import Datasets, load_studies
from lexiscope.queries.classify.trials import Trial, run_trials
from lexiscope.queries.compare import differences, paired
from lexiscope.queries.evaluate import evaluation
from lexiscope.queries.select import fit_once, selection_table
from lexiscope.queries.stats.metrics import Flags, Floats
from lexiscope.store.common.names import BANK_SET, CONTROL_SET, split_name
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.tables import DESCRIPTORS
from lexiscope.store.vectors import TEXT_AXIS

USUAL_SHOTS: list[Shots] = [0, 1, 2, 3, 5, 10, 15, 20, "all"]
_COMPARED_SHOTS = ("1", "5", "10", "20", "all")
_FIRST_METHODS = ("selection", "discriminant", "sparse")

_SIZES = (2, 5, 10, 20, 30)
_MAX_TO_LEAVE_OUT = 1000  # its time grows with the square of the set's size


def reported_ablations(study: Study, reporter: Reporter) -> dict[str, Digest]:
    """By design; fitted on the whole training split or, with none, at zero shots."""
    shots: Shots = "all" if len(study.train) else 0
    total = len(study.task.sides)
    sizes = [size for size in _SIZES if len(study.task.classes) <= size < total]
    wanted = [AblationOptions(design="single", shots=shots)]
    if 1 < total <= _MAX_TO_LEAVE_OUT:
        wanted.append(AblationOptions(design="leave-one-out", shots=shots))
    if sizes:
        wanted.append(AblationOptions(design="subsets", shots=shots, sizes=sizes))
    if len(study.train):
        wanted.append(AblationOptions(design="forward", shots=shots))
    if total <= embedded_size(study, CONTROL_SET):
        wanted.append(AblationOptions(design="control", shots=shots))
    else:
        reporter.note(
            f"Left out the control of {study.task.name}: it needs an embedded set "
            f"{CONTROL_SET!r} at least as large, such as builtin:{CONTROL_SET}"
        )
    return {own.design: digests(ablate_studies([study], own, reporter))[0] for own in wanted}


def embedded_size(study: Study, name: str) -> int:
    """0 for a set that is absent, or awaits `embed`."""
    keys = study.snapshot.read(DESCRIPTORS).filter(pc.field("set_name") == name)["text_key"]
    distinct = set(keys.to_pylist())
    embedded = TEXT_AXIS.embedded_keys(study.snapshot, study.model.model)
    return len(distinct) if distinct.issubset(embedded.tolist()) else 0


@dataclass(frozen=True)
class RocCurve:
    shots: Shots
    false_positive_rate: list[float]
    true_positive_rate: list[float]


def roc_curve(study: Study, shots: Shots, runs: int) -> RocCurve:
    """The draws' curves, averaged vertically. The area under it is their mean AUC."""
    positive = study.test.labels == 0
    steps = (
        _steps(fitted.scores(study.test_features)[0], positive)
        for fitted in study.fits(shots, runs)
    )
    total, count = next(steps), 1
    for other in steps:
        total, count = total + other, count + 1
    negatives = len(total)
    across = np.repeat(np.arange(negatives + 1) / negatives, 2)
    return RocCurve(shots, across.tolist(), [0.0, *(total / count).ravel().tolist(), 1.0])


def _steps(scores: Floats, positive: Flags) -> Floats:
    """The curve's height where each negative, the highest first, begins and ends.

    Tied scores make a slope, of which each tied negative takes an equal part.
    """
    positives, negatives = np.sort(-scores[positive]), np.sort(-scores[~positive])
    above, tied_too = (np.searchsorted(positives, negatives, side) for side in ("left", "right"))
    first, after = (np.searchsorted(negatives, negatives, side) for side in ("left", "right"))
    along = (np.arange(len(negatives)) - first + np.array([[0], [1]])) / (after - first)
    heights: Floats = (above + along * (tied_too - above)).T / len(positives)
    return heights


@dataclass(frozen=True)
class Comparison:
    evaluation: pa.Table  # of every method
    differences: pa.Table  # from selection
    shots: str  # the most that were drawn
    phrases: list[pa.Table]  # what each method that picks them picked in the first such draw


@dataclass
class Classification:
    """What does not apply is None or empty."""

    classes: list[str]
    evaluation: pa.Table | None = None
    roc: list[RocCurve] = field(default_factory=list)
    weights: pa.Table | None = None
    comparison: Comparison | None = None
    ablations: dict[str, Digest] = field(default_factory=dict)


def reported_methods() -> list[str]:
    return list(dict.fromkeys([*_FIRST_METHODS, *method_names()]))


def classify(
    datasets: Datasets,
    options: StudyOptions,
    classes: set[str],
    trial_options: TrialOptions,
    reporter: Reporter,
) -> Classification:
    """`options` name one set, or several to pool. `classes` are folded."""

    def applies(split: str, usual: str) -> bool:
        """What the user asked for by name is attempted, so that a mistake gets its error."""
        return split != usual or not datasets.fitted.labels(split_name(split)) < classes

    shots, runs = trial_options.shot_counts, trial_options.runs
    train = applies(options.train_split, StudyOptions.train_split) or shots not in (None, [0])
    train = train or options.required_rate is not None
    if shots == [0] and options.tests_on_training_split:
        train = False  # zero-shot figures may be of any split, but nothing may be fitted on it
    test = applies(options.test_split, StudyOptions.test_split)
    test = test or shots is not None or options.is_transfer
    selecting = replace(options, method="selection", phrases=None)
    (study,) = load_studies(datasets, selecting, train=train, test=test, reporter=reporter)
    for applied, what, split in (
        (train, "selection", "training"),
        (test, "the test figures", "test"),
    ):
        if not applied:
            reporter.note(f"Left out {what} of {study.task.name}: no {split} split has every class")

    found = Classification(study.task.classes)
    if train:
        found.weights = _own_descriptors(selection_table(study, fit_once(study, "all"), "all"))
    if test:
        chosen = study.applicable(shots or study.possible(USUAL_SHOTS, runs, reporter.note))
        trials = run_trials(
            [study], TrialOptions.taken_from(trial_options, shots=chosen or [0]), reporter
        )
        found.evaluation = evaluation(trials)
        most = max((count for count in chosen if count != "all"), default=0)
        if study.task.is_binary:
            found.roc = [roc_curve(study, n, runs) for n in chosen if n in (0, most, "all")]
        compared = [n for n in chosen if n != 0 and (shots or str(n) in _COMPARED_SHOTS)]
        if compared:
            repeats = TrialOptions.taken_from(trial_options, shots=compared)
            found.comparison = _compare(datasets, study, trials, options, repeats, reporter)
        found.ablations = reported_ablations(study, reporter)
    return found


def _own_descriptors(selection: pa.Table) -> pa.Table:
    """With several classes, each rule also lists the descriptors of the rest."""
    is_binary = pc.field("positive").is_valid()
    return selection.filter(is_binary | (pc.field("class") == pc.field("scored_class")))


def _compare(
    datasets: Datasets,
    baseline: Study,
    selected: list[Trial],
    options: StudyOptions,
    trial_options: TrialOptions,
    reporter: Reporter,
) -> Comparison:
    """The methods that pick phrases take them from the bank, if the store has it."""
    shots = trial_options.shot_counts or []
    positive = baseline.task.classes[0] if baseline.task.is_binary else None
    others = replace(options, method=options.method[1:], positive=positive)
    if embedded_size(baseline, BANK_SET):
        others = replace(others, set=BANK_SET)
    _, *studies = paired([baseline, *load_studies(datasets, others, train=True, test=True)])
    trials = [t for t in selected if t.heading["shots"] in map(str, shots)]
    trials += run_trials(studies, trial_options, reporter)
    drawn = [count for count in shots if count != "all"]
    most: Shots = max(drawn) if drawn else "all"
    phrases = [selection_table(s, fit_once(s, most), most) for s in studies if s.phrases]
    return Comparison(evaluation(trials), differences(trials), str(most), phrases)
