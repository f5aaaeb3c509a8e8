"""The descriptors that a method keeps, with their weights and the cut-off."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lexiscope.queries.classifier import Classifier, Rule
from lexiscope.queries.draws import Shots
from lexiscope.queries.metrics import NO_CLASS
from lexiscope.queries.result_rows import Row, result_table
from lexiscope.queries.study import Study
from lexiscope.queries.study_loading import load_studies
from lexiscope.queries.study_options import StudyOptions
from lexiscope.queries.tasks import Task
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot

_NO_DESCRIPTOR = dict.fromkeys(("class", "descriptor", "score", "kept", "weight"))


def select(snapshot: Snapshot, options: StudyOptions, shots: Shots, reporter: Reporter) -> pa.Table:
    studies = load_studies(snapshot, options, train=shots != 0, test=False, reporter=reporter)
    return pa.concat_tables(selection_table(s, fit_once(s, shots), shots) for s in studies)


def fit_once(study: Study, shots: Shots) -> Classifier:
    """On the first of the draws that `evaluate` makes with the same seed."""
    study.check_shots(shots, runs=1)
    if shots == 0 and not study.has_zero_shot:
        raise UsageError(f"set {study.task.name!r} has no classes, so it needs --shots 1 or more")
    return next(study.fits(shots, runs=1))


def selection_table(study: Study, fitted: Classifier, shots: Shots) -> pa.Table:
    provenance = study.provenance(shots)
    del provenance["test_images"]
    rows = []
    for target, rule in enumerate(fitted.rules):
        of_rule = {
            "scored_class": study.task.classes[target],
            "cutoff": float(fitted.cutoffs[target]),
            "scale": float(fitted.scales[target]),
        }
        rows += [
            study.heading(shots) | descriptor | of_rule | provenance
            for descriptor in list(descriptor_rows(study.task, rule, target)) or [_NO_DESCRIPTOR]
        ]
    return result_table(rows)


def descriptor_rows(task: Task, rule: Rule, target: int) -> Iterator[Row]:
    """The class's own descriptors first, and the strongest first."""
    strength = np.abs(rule.weights) if rule.relevance is None else rule.relevance
    for at in np.lexsort((-strength, ~rule.for_class)):
        column = rule.columns[at]
        side = task.sides[column]
        if side == NO_CLASS and (rule.for_class[at] or task.is_binary):
            side = target if rule.for_class[at] else 1
        yield {
            "class": None if side == NO_CLASS else task.classes[side],
            "descriptor": task.descriptors[column],
            "score": None if rule.relevance is None else float(rule.relevance[at]),
            "kept": bool(rule.kept[at]),
            "weight": float(rule.weights[at]),
        }
