"""The report's figures for selection, and for the other methods beside it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.ablate import ablate_studies
from lexiscope.queries.ablation.options import AblationOptions
from lexiscope.queries.ablation.summary import AblationSummary, summarise
from lexiscope.queries.classify.methods import method_names
from lexiscope.queries.classify.options import StudyOptions, TrialOptions
from lexiscope.queries.classify.study import Study
from lexiscope.queries.classify.study_loading import Datasets, load_studies
from lexiscope.queries.classify.testing import Trial
from lexiscope.queries.classify.trials import run_trials
from lexiscope.queries.compare import differences, paired
from lexiscope.queries.data.descriptor_sets import embedded_size
from lexiscope.queries.evaluate import evaluation_table
from lexiscope.queries.select import selection_table
from lexiscope.queries.stats.metrics import roc_heights
from lexiscope.queries.stats.sampling import Shots
from lexiscope.store.common.names import BANK_SET, CONTROL_SET, WIDER_BANK_SET, split_name
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.layers import whole_layer_parts

_REPORT_SHOTS: list[Shots] = [0, 1, 2, 3, 5, 10, 15, 20, "all"]
_COMPARED_SHOTS = ("1", "5", "10", "20", "all")
_FIRST_METHODS = ("selection", "discriminant", "probe", "sparse")

_SIZES = (2, 5, 10, 20, 30)
_MAX_TO_LEAVE_OUT = 1000  # its time grows with the square of the set's size


def reported_ablations(study: Study, reporter: Reporter) -> dict[str, AblationSummary]:
    """By design; fitted on the whole training split or, with none, at zero shots."""
    shots: Shots = "all" if len(study.train) else 0
    total = study.task.size
    sizes = [size for size in _SIZES if len(study.task.classes) <= size < total]
    wanted = [AblationOptions(design="single", shots=shots)]
    if 1 < total <= _MAX_TO_LEAVE_OUT:
        wanted.append(AblationOptions(design="leave-one-out", shots=shots))
    if sizes:
        wanted.append(AblationOptions(design="subsets", shots=shots, sizes=sizes))
    if len(study.train):
        wanted.append(AblationOptions(design="forward", shots=shots))
    if total <= embedded_size(study.dataset.snapshot, study.model, CONTROL_SET):
        wanted.append(AblationOptions(design="control", shots=shots))
    else:
        reporter.note(
            f"Left out the control of {study.task.name}: it needs an embedded set "
            f"{CONTROL_SET!r} at least as large, such as builtin:{CONTROL_SET}"
        )
    return {one.design: summarise(ablate_studies([study], one, reporter))[0] for one in wanted}


@dataclass(frozen=True)
class RocCurve:
    shots: Shots
    scored_class: str
    auc: float
    false_positive_rate: list[float]
    true_positive_rate: list[float]


def roc_curves(study: Study, shots: Shots, runs: int) -> Iterator[RocCurve]:
    """For each scored class, the draws' curves averaged vertically, over their mean AUC."""
    sides = [study.test.labels == target for target in study.task.targets]
    totals, count = [np.zeros(((~positive).sum(), 2)) for positive in sides], 0
    for fitted in study.fits(shots, runs):
        count += 1
        for total, scores, positive in zip(
            totals, fitted.scores(study.test_features), sides, strict=True
        ):
            total += roc_heights(scores, positive)
    for name, total in zip(study.task.classes, totals, strict=False):
        rates, heights = np.repeat(np.arange(len(total) + 1) / len(total), 2), total.ravel() / count
        yield RocCurve(
            shots, name, float(heights.mean()), rates.tolist(), [0.0, *heights.tolist(), 1.0]
        )


@dataclass(frozen=True)
class Comparison:
    evaluation: pa.Table  # of every method
    differences: pa.Table  # from selection
    shots: str  # the largest number that was drawn
    phrases: list[pa.Table]  # what each method that picks them picked in the first such draw


@dataclass
class Classification:
    """What does not apply is None or empty."""

    classes: list[str]
    evaluation: pa.Table | None = None
    roc: list[RocCurve] = field(default_factory=list)
    weights: pa.Table | None = None
    comparison: Comparison | None = None
    ablations: dict[str, AblationSummary] = field(default_factory=dict)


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

    def applies(split: str, default: str) -> bool:
        """What the user asked for by name is attempted, so that a mistake gets its error."""
        return split != default or not datasets.train.labels(split_name(split)) < classes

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
        found.weights = _of_scored_classes(selection_table(study, study.first_fit("all"), "all"))
    if test:
        chosen = study.applicable_shots(
            shots or study.feasible_shots(_REPORT_SHOTS, runs, reporter.note)
        )
        trials = run_trials(
            [study], TrialOptions.taken_from(trial_options, shots=chosen or [0]), reporter
        )
        found.evaluation = evaluation_table(trials)
        largest = max((count for count in chosen if count != "all"), default=0)
        curved = [n for n in chosen if n in (0, largest, "all")]
        if not study.task.is_binary and curved:  # the classes' curves fill the figure
            curved = ["all" if "all" in curved else largest]
        for n in curved:
            found.roc += roc_curves(study, n, runs)
        compared = [n for n in chosen if n != 0 and (shots or str(n) in _COMPARED_SHOTS)]
        if compared:
            repeats = TrialOptions.taken_from(trial_options, shots=compared)
            found.comparison = _compare(datasets, study, trials, options, repeats, reporter)
        found.ablations = reported_ablations(study, reporter)
    return found


def _of_scored_classes(selection: pa.Table) -> pa.Table:
    """With several classes, each class's score also lists the descriptors of the rest."""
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
    """The methods that pick phrases take them from the widest bank that the store has, if any."""
    shots = trial_options.shot_counts or []
    positive = baseline.task.classes[0] if baseline.task.is_binary else None
    others = replace(options, method=options.methods[1:], positive=positive)
    for bank in (BANK_SET, WIDER_BANK_SET):
        if embedded_size(baseline.dataset.snapshot, baseline.model, bank):
            others = replace(others, set=bank)
    _, *studies = paired([baseline, *load_studies(datasets, others, train=True, test=True)])
    studies = [study for study in studies if _can_score_test_images(study, reporter)]
    trials = [t for t in selected if t.heading["shots"] in map(str, shots)]
    trials += run_trials(studies, trial_options, reporter)
    drawn = [count for count in shots if count != "all"]
    largest: Shots = max(drawn) if drawn else "all"
    phrases = [selection_table(s, s.first_fit(largest), largest) for s in studies if s.phrases]
    return Comparison(evaluation_table(trials), differences(trials), str(largest), phrases)


def _can_score_test_images(study: Study, reporter: Reporter) -> bool:
    if study.phrases or not study.layer_parts:  # phrases are scored from the vector alone
        return True
    if whole_layer_parts(study.dataset.snapshot, study.model, study.test.image_keys):
        return True
    reporter.note(f"Left out {study.method_name}: imported test images have no layer features")
    return False
