"""The report's figures for one method, and for the others beside it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.ablate import AblateOptions, ablate_studies
from lexiscope.queries.ablation.options import AblationOptions
from lexiscope.queries.ablation.summary import AblationSummary, summarise
from lexiscope.queries.classify.methods import find_method
from lexiscope.queries.classify.options import StudyOptions, TrialOptions, parse_shots
from lexiscope.queries.classify.study import Study
from lexiscope.queries.classify.study_loading import Datasets, load_studies
from lexiscope.queries.classify.testing import Trial
from lexiscope.queries.classify.trials import run_trials
from lexiscope.queries.compare import CompareOptions, differences, paired
from lexiscope.queries.data.cohorts import Cohort
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import embedded_size
from lexiscope.queries.data.image_vectors import HeldVectors, holding
from lexiscope.queries.evaluate import EvaluateOptions, evaluation_table
from lexiscope.queries.findings.journal import Journal
from lexiscope.queries.findings.options import FEW_RUNS, MANY_TEST_IMAGES, FindingsOptions
from lexiscope.queries.select import SelectOptions, selection_table
from lexiscope.queries.stats.metrics import roc_heights
from lexiscope.queries.stats.sampling import Shots
from lexiscope.store.common.names import BANK_SET, CONTROL_SET, WIDER_BANK_SET, split_name
from lexiscope.store.common.options import Options
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.layers import whole_layer_parts

_REPORT_SHOTS: list[Shots] = [0, 1, 2, 3, 5, 10, 15, 20, "all"]
_COMPARED_SHOTS = ("1", "5", "10", "20", "all")

_Command = TypeVar("_Command", bound=Options)

_SIZES = (2, 5, 10, 20, 30)
_MAX_TO_LEAVE_OUT = 1000  # its time grows with the square of the set's size
_FEW_SUBSETS, _MANY_IMAGES = 100, 200_000
_MAX_CONTROL_SIMILARITIES = 120_000_000  # an ablation holds them all


def _as_command(model: type[_Command], study: StudyOptions, **given: Any) -> _Command:
    """A command that draws nothing refuses --replace."""
    draws = set(parse_shots(given["shots"])) - {0, "all"}
    return model.taken_from(study, replace=study.replace and bool(draws), **given)


def can_hold_control(dataset: DatasetImages, images: int, reporter: Reporter) -> bool:
    """Whether selection can use the control strings on this many images."""
    pairs = images * embedded_size(dataset.snapshot, dataset.model.model, CONTROL_SET)
    if pairs > _MAX_CONTROL_SIMILARITIES:
        reporter.note(
            f"Left out selection from the set {CONTROL_SET!r}, as it has {pairs:,} similarities "
            "with these images; `ablate --design control` and `compare` can still try it"
        )
    return pairs <= _MAX_CONTROL_SIMILARITIES


def _ablations(study: Study, journal: Journal, section: str) -> dict[str, AblationSummary]:
    """By design; fitted on the whole training split or, with none, at zero shots."""
    shots: Shots = "all" if len(study.train) else 0
    total = study.task.size
    sizes = [size for size in _SIZES if len(study.task.classes) <= size < total]
    images, subsets = len(study.train) + len(study.test), None
    if images > _MANY_IMAGES:
        subsets = _FEW_SUBSETS
        journal.note(f"Ablating only {subsets} subsets of each size, as there are many images")
    wanted = [AblationOptions(design="single", shots=shots)]
    if 1 < total <= _MAX_TO_LEAVE_OUT:
        wanted.append(AblationOptions(design="leave-one-out", shots=shots))
    if sizes:
        wanted.append(AblationOptions(design="subsets", shots=shots, sizes=sizes, subsets=subsets))
    if len(study.train):
        wanted.append(AblationOptions(design="forward", shots=shots))
    if total <= embedded_size(study.dataset.snapshot, study.model, CONTROL_SET):
        if can_hold_control(study.dataset, images, journal):
            wanted.append(AblationOptions(design="control", shots=shots, subsets=subsets))
    else:
        journal.note(
            f"Left out the control of {study.task.name}: it needs an embedded set "
            f"{CONTROL_SET!r} at least as large, such as builtin:{CONTROL_SET}"
        )
    for one in wanted:
        journal.record(section, "ablate", _as_command(AblateOptions, study.options, **vars(one)))
    return {one.design: summarise(ablate_studies([study], one, journal))[0] for one in wanted}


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
    differences: pa.Table  # from the first
    shots: str  # the largest number that was drawn


class Candidate(NamedTuple):
    """One method at the most shots, which may be the report's best."""

    options: EvaluateOptions
    shots: Shots
    auc: float
    train: Cohort


@dataclass
class Classification:
    """What does not apply is None or empty."""

    classes: list[str]
    evaluation: pa.Table | None = None  # of the first method
    roc: list[RocCurve] = field(default_factory=list)
    weights: pa.Table | None = None
    comparison: Comparison | None = None
    picks: list[pa.Table] = field(default_factory=list)  # each method's phrases in one draw
    ablations: dict[str, AblationSummary] = field(default_factory=dict)
    candidates: list[Candidate] = field(default_factory=list)


def widest_bank(images: DatasetImages) -> str | None:
    banks = (WIDER_BANK_SET, BANK_SET)
    return next((b for b in banks if embedded_size(images.snapshot, images.model.model, b)), None)


def classify(
    datasets: Datasets,
    options: StudyOptions,
    classes: set[str],
    asked: FindingsOptions,
    journal: Journal,
    section: str,
) -> Classification:
    """`options` name one set, several to pool, or none. `classes` are folded."""

    def applies(split: str, default: str) -> bool:
        """What the user asked for by name is attempted, so that a mistake gets its error."""
        is_whole = not datasets.train.labels(split_name(split)) < classes
        return split != default or is_whole or "selection" not in options.methods

    shots = asked.shot_counts
    train = applies(options.train_split, StudyOptions.train_split) or shots not in (None, [0])
    train = train or options.required_rate is not None
    if shots == [0] and options.tests_on_training_split:
        train = False  # zero-shot figures may be of any split, but nothing may be fitted on it
    test = applies(options.test_split, StudyOptions.test_split)
    test = test or shots is not None or options.is_transfer
    bank = None if asked.set and asked.method else widest_bank(datasets.train)

    cohorts: list[Cohort] = []

    def once(cohort: Cohort) -> Cohort:
        """Methods with the same images share their rows, and their resamples."""
        cohorts.append(next((one for one in cohorts if one.is_same(cohort)), cohort))
        return cohorts[-1]

    def load(method: str, positive: str | None) -> Study:
        one = replace(_of_method(options, method, bank), positive=positive)
        (study,) = load_studies(datasets, one, train=train, test=test, reporter=journal)
        return replace(study, train=once(study.train), test=once(study.test))

    first = load(options.methods[0], options.positive)
    positive = first.task.classes[0] if first.task.is_binary else None
    for applied, what, split in (
        (train, "selection", "training"),
        (test, "the test figures", "test"),
    ):
        if not applied:
            journal.note(f"Left out {what} of {first.task.name}: no {split} split has every class")

    found = Classification(first.task.classes)
    if test:
        others = (load(method, positive) for method in options.methods[1:])
        _test(found, first, others, asked, journal, section)
    if "selection" in options.methods:
        study = first if first.method_name == "selection" else load("selection", positive)
        if train:
            fitted = replace(study).first_fit("all")  # a copy, which takes its features with it
            found.weights = _of_scored_classes(selection_table(study, fitted, "all"))
            journal.record(
                section, "select", _as_command(SelectOptions, study.options, shots="all")
            )
        if test:
            found.ablations = _ablations(study, journal, section)
    return found


def _of_method(options: StudyOptions, name: str, bank: str | None) -> StudyOptions:
    method = find_method(name)
    one = replace(options, method=name, phrases=options.phrases if method.phrases else None)
    if method.descriptors == "none":
        return replace(one, set=(), pool=False)
    return replace(one, set=bank, pool=False) if method.descriptors == "pool" and bank else one


def _of_scored_classes(selection: pa.Table) -> pa.Table:
    """With several classes, each class's score also lists the descriptors of the rest."""
    is_binary = pc.field("positive").is_valid()
    return selection.filter(is_binary | (pc.field("class") == pc.field("scored_class")))


def _test(
    found: Classification,
    first: Study,
    others: Iterator[Study],
    asked: FindingsOptions,
    journal: Journal,
    section: str,
) -> None:
    """The first method at every number of shots, and the others at some."""
    shots, runs = asked.shot_counts, asked.runs or TrialOptions.runs
    if asked.runs is None and len(first.test) > MANY_TEST_IMAGES:
        runs = FEW_RUNS
        journal.note(f"Drawing only {runs} times, as there are many test images; see --runs")
    chosen = first.applicable_shots(
        shots or first.feasible_shots(_REPORT_SHOTS, runs, journal.note)
    )
    repeats = TrialOptions.taken_from(asked, shots=chosen or [0], runs=runs)
    # A study keeps what it reads, so each is used as a passing copy, and all share the vectors.
    held = _vectors_for_any_method(first)
    working = replace(first, vectors=held)
    trials = run_trials([working], repeats, journal)
    found.evaluation = evaluation_table(trials)
    journal.record(
        section, "evaluate", _as_command(EvaluateOptions, first.options, **vars(repeats))
    )
    largest = max((count for count in chosen if count != "all"), default=0)
    most: Shots = "all" if "all" in chosen else largest
    curved = [n for n in chosen if n in (0, largest, "all")]
    for n in curved if first.task.is_binary else [most]:  # the classes' curves fill the figure
        found.roc += roc_curves(working, n, runs)
    del working

    studies = [first]
    if compared := [n for n in chosen if n != 0 and (shots or str(n) in _COMPARED_SHOTS)]:
        studies = [s for s in paired([first, *others]) if _can_score_test_images(s, journal)]
        repeats = replace(repeats, shots=compared)
        shown: Shots = max((n for n in compared if n != "all"), default=0) or "all"
        if studies[1:]:
            trials = [t for t in trials if t.heading["shots"] in map(str, compared)]
            trials += run_trials((replace(s, vectors=held) for s in studies[1:]), repeats, journal)
            found.comparison = Comparison(evaluation_table(trials), differences(trials), str(shown))
            _record_comparison(studies, repeats, journal, section)
        for study in (one for one in studies if one.phrases):
            found.picks.append(_picks(replace(study, vectors=held), shown))
            journal.record(
                section, "select", _as_command(SelectOptions, study.options, shots=shown)
            )
    fullest = (trial for trial in trials if trial.heading["shots"] == str(most))
    found.candidates = [
        _candidate(study, trial, most, repeats)
        for study, trial in zip(studies, fullest, strict=False)
    ]


def _vectors_for_any_method(study: Study) -> HeldVectors:
    """Some methods also use the unlabelled training images."""
    is_training = pc.field("split") == split_name(study.options.train_split)
    rows = study.dataset.rows().filter(is_training & (pc.field("status") == "embedded"))
    keys = np.append(study.vectors.keys, rows["image_key"].to_numpy())
    return holding(study.dataset.snapshot, study.model, keys, None)


def _picks(study: Study, shots: Shots) -> pa.Table:
    return selection_table(study, study.first_fit(shots), shots)


def _candidate(study: Study, trial: Trial, shots: Shots, repeats: TrialOptions) -> Candidate:
    positive = study.task.provenance()["positive"]
    given = vars(repeats) | {"shots": shots, "positive": positive}
    if shots in (0, "all"):  # nothing is drawn
        given["runs"] = None
    options = _as_command(EvaluateOptions, study.options, **given)
    return Candidate(options, shots, float(trial.by_run["auc"].mean()), study.train)


def _record_comparison(
    studies: list[Study], repeats: TrialOptions, journal: Journal, section: str
) -> None:
    first, *others = (study.options for study in studies)
    by_set = defaultdict(list)
    for one in others:
        by_set[tuple(one.set or first.set)].append(one)
    for sets, own in by_set.items():
        methods = [one.methods[0] for one in own]
        given = vars(repeats) | {
            "phrases": next(filter(None, (o.phrases for o in (first, *own))), None),
            "method": methods,
        }
        if first.pool and list(sets) != first.set:  # one command would pool the bank too
            journal.record(section, "evaluate", _as_command(EvaluateOptions, own[0], **given))
        else:
            given |= {
                "method": [*first.methods, *methods],
                "set": list(dict.fromkeys([*first.set, *sets])),
            }
            given |= {"pool": first.pool or any(one.pool for one in own)}
            journal.record(section, "compare", _as_command(CompareOptions, first, **given))


def _can_score_test_images(study: Study, reporter: Reporter) -> bool:
    if study.phrases or not study.layer_parts:  # phrases are scored from the vector alone
        return True
    if whole_layer_parts(study.dataset.snapshot, study.model, study.test.image_keys):
        return True
    reporter.note(f"Left out {study.method_name}: imported test images have no layer features")
    return False
