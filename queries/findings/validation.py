"""The report's one classifier, which is the best method or a saved file, in clinical detail."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lexiscope.queries.classify.methods import find_method
from lexiscope.queries.classify.options import EVERY_SPLIT
from lexiscope.queries.classify.prevalence import class_shares
from lexiscope.queries.classify.testing import Scored
from lexiscope.queries.compare import CompareOptions, compare
from lexiscope.queries.data.cohorts import NO_IMAGES, Cohort
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import embedded_size
from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.evaluate import EvaluateOptions, watched_evaluation
from lexiscope.queries.findings.classification import Candidate, can_hold_control
from lexiscope.queries.findings.journal import Journal
from lexiscope.queries.findings.options import FindingsOptions
from lexiscope.queries.predict import PredictOptions
from lexiscope.queries.select import SelectOptions
from lexiscope.queries.stats.calibration import for_every_class
from lexiscope.queries.stats.curves import THRESHOLDS, calibration_sums, net_benefits
from lexiscope.queries.stats.figures import Measure, Outcomes
from lexiscope.queries.stats.metrics import Floats
from lexiscope.store.common.names import CONTROL_SET
from lexiscope.store.snapshot import Snapshot

_SECTION = "The classifier in detail"
_SAVED_AS = "report-classifier.json"
_WORST_ERRORS = 12
_MAX_DECISION_CURVES = 9

_Run = tuple[Cohort, Scored, Outcomes]


class DecisionCurve(NamedTuple):
    """Net benefits, for one class against the rest."""

    scored_class: str
    thresholds: list[float]
    classifier: list[float]
    everyone: list[float]


class Mistake(NamedTuple):
    image_id: str
    label: str
    prediction: str
    probability: float | None  # of its label


@dataclass
class Validation:
    """What does not apply is None or empty."""

    evaluation: pa.Table  # for everyone, each subgroup and each class
    test: Cohort
    errors: list[Mistake]  # the worst of the first draw
    calibration: list[tuple[float, float]] = field(default_factory=list)  # stated, and observed
    decisions: list[DecisionCurve] = field(default_factory=list)
    train: Cohort = NO_IMAGES
    rivals: int = 0  # how many classifiers it was picked from
    control: Row | None = None  # its difference in AUC from the control strings

    @property
    def overall(self) -> Row:
        row: Row = self.evaluation.slice(0, 1).to_pylist()[0]
        return row


def of_saved_classifier(snapshot: Snapshot, asked: FindingsOptions, journal: Journal) -> Validation:
    options = EvaluateOptions.taken_from(asked, set=(), per_class=True)
    found = _validation(snapshot, options, journal)
    _record_prediction(found, options, journal)
    return found


def of_best_method(
    images: DatasetImages, candidates: list[Candidate], asked: FindingsOptions, journal: Journal
) -> Validation:
    """The highest test AUC at the most shots. Of equals, the first."""
    best = max(candidates, key=lambda one: (np.inf if one.shots == "all" else one.shots, one.auc))
    options = replace(best.options, per_class=True, by=asked.by, prevalence=asked.prevalence)
    found = _validation(images.snapshot, options, journal)
    found.train = best.train if best.shots else NO_IMAGES
    found.rivals = len({(*one.options.methods, *one.options.set) for one in candidates})
    saving = SelectOptions.taken_from(
        options, shots=best.shots, save=_SAVED_AS, test_dataset=asked.test_dataset
    )
    journal.record(_SECTION, "select", saving)
    _record_prediction(found, options, journal)
    if not embedded_size(images.snapshot, images.model.model, CONTROL_SET):
        if not images.model.image_only:
            journal.note(
                "Left out the comparison with meaningless strings; run `lexiscope descriptors "
                f"import builtin:{CONTROL_SET}` and `lexiscope embed`"
            )
    elif best.shots and not options.pool and CONTROL_SET not in options.set:
        # A method that reads no words is compared with selection on the control strings.
        (method,), size = options.methods, len(found.train) + len(found.test)
        of_control = "selection" if find_method(method).descriptors == "none" else method
        if of_control != "selection" or can_hold_control(images, size, journal):
            with journal.optional("the comparison with meaningless strings"):
                found.control = _against_control(images.snapshot, options, of_control, journal)
    return found


def _record_prediction(found: Validation, options: EvaluateOptions, journal: Journal) -> None:
    row = found.overall
    predicting = PredictOptions(
        row["test_dataset"],
        options.classifier or _SAVED_AS,
        splits=() if row["test_split"] == EVERY_SPLIT else row["test_split"],
        prevalence=options.prevalence if row["calibrated_runs"] else None,
        model=options.model,
    )
    journal.record(_SECTION, "predict", predicting)


def _against_control(
    snapshot: Snapshot, best: EvaluateOptions, of_control: str, journal: Journal
) -> Row:
    methods = list(dict.fromkeys([of_control, *best.methods]))
    options = CompareOptions.taken_from(best, set=[CONTROL_SET, *best.set], method=methods)
    rows: list[Row] = compare(snapshot, options, journal).to_pylist()
    journal.record("Against meaningless strings", "compare", options)
    return next(row for row in rows if row["metric"] == "auc")


def _validation(snapshot: Snapshot, options: EvaluateOptions, journal: Journal) -> Validation:
    runs: list[_Run] = []

    def keep(test: Cohort, fitted: Scored, said: Outcomes) -> None:
        if not runs or said.probabilities is not None:  # only a few draws are calibrated
            runs.append((test, fitted, said))

    evaluation = watched_evaluation(snapshot, options, journal, keep)
    journal.record(_SECTION, "evaluate", options)
    classes, test = evaluation["classes"][0].as_py(), runs[0][0]
    found = Validation(evaluation, test, _worst_errors(runs[0], classes))
    measure = Measure(len(classes), prevalence=class_shares(options.prevalence, classes))
    sizes = np.bincount(test.labels, minlength=len(classes)).astype(np.float64)
    weights = measure.class_weights(sizes)[test.labels]
    by_run = [said.probabilities for *_, said in runs if said.probabilities is not None]
    if by_run and not np.isnan(weights).any():
        found.calibration = _calibration(by_run, test, weights)
        found.decisions = _decision_curves(by_run, test, weights, classes)
    return found


def _calibration(by_run: list[Floats], test: Cohort, weights: Floats) -> list[tuple[float, float]]:
    """Of the positive class's probability or, with more classes, of the highest."""

    def sums(chances: Floats) -> Floats:
        if len(chances) == 2:
            return calibration_sums(chances[0], test.labels == 0, weights)
        return calibration_sums(chances.max(axis=0), chances.argmax(axis=0) == test.labels, weights)

    bins = np.sum([sums(chances) for chances in by_run], axis=0).T.tolist()
    return [(stated / size, happened / size) for size, stated, happened in bins if size]


def _decision_curves(
    by_run: list[Floats], test: Cohort, weights: Floats, classes: list[str]
) -> list[DecisionCurve]:
    """For the positive class, or for the commonest of several."""
    sizes = np.bincount(test.labels, minlength=len(classes))
    commonest = sorted(np.argsort(-sizes, kind="stable")[:_MAX_DECISION_CURVES])
    curves = []
    for label in [0] if len(classes) == 2 else commonest:
        if 0 < sizes[label] < len(test):
            own = test.labels == label
            mean = np.mean([net_benefits(one[label], own, weights) for one in by_run], axis=0)
            everyone = net_benefits(np.ones(len(test)), own, weights)
            lines = (line.tolist() for line in (THRESHOLDS, mean, everyone))
            curves.append(DecisionCurve(classes[label], *lines))
    return curves


def _worst_errors(run: _Run, classes: list[str]) -> list[Mistake]:
    """By how far the margin of the label is below that of the prediction."""
    test, [(classifier, _)], said = run
    margins = for_every_class(classifier.margins(said.scores))
    wrong = np.flatnonzero(said.predicted != test.labels)
    gaps = margins[test.labels[wrong], wrong] - margins[said.predicted[wrong], wrong]
    return [
        Mistake(
            test.rows["image_id"][at].as_py(),
            classes[test.labels[at]],
            classes[said.predicted[at]],
            None if said.probabilities is None else float(said.probabilities[test.labels[at], at]),
        )
        for at in wrong[np.argsort(gaps, kind="stable")[:_WORST_ERRORS]].tolist()
    ]
