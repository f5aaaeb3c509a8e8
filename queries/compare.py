"""Paired differences between methods, sets and models, on the same draws and resamples."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated

import numpy as np
import pyarrow as pa

from lexiscope.queries.classify.options import Join, Methods, Sets, StudyOptions, ValidationOptions
from lexiscope.queries.classify.study import Study
from lexiscope.queries.classify.testing import Trial
from lexiscope.queries.classify.trials import run_trials, studies_for
from lexiscope.queries.data.cohorts import Cohort
from lexiscope.queries.data.result_rows import Row, result_table
from lexiscope.queries.stats.bootstrap import interval, p_value
from lexiscope.queries.stats.figures import METRICS
from lexiscope.queries.stats.metrics import NO_CLASS, standard_deviation
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.names import fold
from lexiscope.store.common.options import Names, Option, Pool
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot

_DECIMALS = 12  # equal figures can differ by rounding, which must not count as a win


@dataclass(frozen=True)
class CompareOptions(ValidationOptions):
    set: Sets = ()
    _: KW_ONLY
    method: Methods = StudyOptions.method
    model: Annotated[Names, Option("A model of the store.", "NAME")] = ()
    join: Join = ()
    pool: Pool = False


def compare(snapshot: Snapshot, options: CompareOptions, reporter: Reporter) -> pa.Table:
    """Compare methods, sets or models with the first of them, on the same draws and resamples.

    Returns
    -------
    set_name, method, model, shots, metric
        There is one row for each of these, apart from the baseline.
    baseline_set, baseline_method, baseline_model, baseline_features
        The baseline, which is the first of each that you named.
    value, baseline_value, difference, difference_low, difference_high, p_value
        The two means, and their difference with its 95% interval and p value.
    wins, losses
        The number of draws that were better, and worse, than the baseline.

    Examples
    --------
    >>> rows = store.compare("chest", "chest-xray", method=["selection", "sparse"], shots=5, runs=3)
    >>> set(rows["baseline_method"].to_pylist())
    {'selection'}
    """
    by_model = [options.for_each_test_dataset(model=name or None) for name in options.model or [""]]
    trials = []
    for of_dataset in zip(*by_model, strict=True):
        studies = (s for one in of_dataset for s in studies_for(snapshot, one, options, reporter))
        trials += run_trials(paired(studies), options, reporter, unit=options.unit)
    table = differences(trials)
    if not len(table):
        raise UsageError(
            "compare needs two or more methods, sets or models that apply at the same shots"
        )
    return table


def paired(studies: Iterable[Study]) -> Iterator[Study]:
    """The distinct studies, each checked to have the classes and images of the first."""
    first, seen = None, set()
    for study in studies:
        first = first or study
        _check_pairing(first, study)
        if study.method.descriptors == "none":
            study = replace(study, task=replace(study.task, name=None))
        if (key := (study.model, study.method_name, study.task.name)) not in seen:
            seen.add(key)
            yield study


def differences(trials: list[Trial]) -> pa.Table:
    by_shots = defaultdict(list)
    for trial in trials:
        by_shots[trial.provenance["test_dataset"], trial.heading["shots"]].append(trial)
    return result_table(
        [
            _difference(trial, baseline, metric)
            for baseline, *others in by_shots.values()
            for trial in others
            for metric in METRICS
            if metric in trial.by_run
        ]
    )


def _difference(trial: Trial, baseline: Trial, metric: str) -> Row:
    by_run = np.round(trial.by_run[metric] - baseline.by_run[metric], _DECIMALS)
    resampled = None
    if metric in trial.resampled:
        resampled = np.round(trial.resampled[metric] - baseline.resampled[metric], _DECIMALS)
    low, high = interval(resampled)
    figures = {
        "metric": metric,
        "value": float(trial.by_run[metric].mean()),
        "baseline_value": float(baseline.by_run[metric].mean()),
        "difference": float(by_run.mean()),
        "difference_sd": standard_deviation(by_run),
        "difference_low": low,
        "difference_high": high,
        "p_value": None if resampled is None else p_value(resampled),
        "wins": int((by_run > 0).sum()),
        "losses": int((by_run < 0).sum()),
        "baseline_set": baseline.heading["set_name"],
        "baseline_method": baseline.heading["method"],
        "baseline_model": baseline.provenance["model"],
        "baseline_features": baseline.provenance["features"],
    }
    return trial.heading | figures | trial.provenance


def _check_pairing(first: Study, other: Study) -> None:
    ours, theirs = (list(map(fold, study.task.classes)) for study in (first, other))
    names = f"{first.task.name!r} and {other.task.name!r}"
    if set(ours) != set(theirs):
        raise LexiscopeError(f"the sets {names} have different classes, and cannot be compared")
    if first.task.is_binary and ours != theirs:
        raise LexiscopeError(
            f"the sets {names} have different positive classes; choose with --positive: "
            f"{listing(first.task.classes)}"
        )
    if not (_same_images(first.train, other.train) and _same_images(first.test, other.test)):
        raise LexiscopeError(
            f"{first.model} and {other.model} failed on different images, so their "
            "figures cannot be paired; the view `failures` lists them"
        )


def _same_images(first: Cohort, other: Cohort) -> bool:
    ours, theirs = (cohort.image_keys[cohort.labels != NO_CLASS] for cohort in (first, other))
    return np.array_equal(ours, theirs)
