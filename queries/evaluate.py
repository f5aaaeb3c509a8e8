"""Test figures for each method, set and number of shots, or for a saved classifier."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa

from lexiscope.queries.classify.options import (
    OF_FITTING,
    FigureOptions,
    StudyOptions,
    ValidationOptions,
)
from lexiscope.queries.classify.testing import GAP, Trial, Watcher
from lexiscope.queries.classify.trials import run_trials, studies_for
from lexiscope.queries.data.result_rows import Row, result_table
from lexiscope.queries.stats.bootstrap import interval
from lexiscope.queries.stats.figures import CALIBRATION_FLOOR, CLINICAL_METRICS, METRICS
from lexiscope.queries.stats.metrics import standard_deviation
from lexiscope.store.catalogue import check_dataset
from lexiscope.store.common.options import Option, PathLike
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(FigureOptions, ValidationOptions, StudyOptions):
    classifier: Annotated[
        PathLike | None,
        Option("Fit nothing, and measure this file that select --save wrote.", "FILE"),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_frozen:
            self.refuse_given("--classifier", "set", "pool", "join", "folds", *OF_FITTING)

    @property
    def is_frozen(self) -> bool:
        return self.classifier is not None


def evaluate(snapshot: Snapshot, options: EvaluateOptions, reporter: Reporter) -> pa.Table:
    """Fit classifiers on a few training images of each class, and measure them on the test split.

    The default shots are 0, 1, 10, 20 and all. A method with no zero-shot form has no row for 0.

    With --classifier, every labelled image is a test image, unless the classifier was fitted on it,
    its patient or a copy of it.

    Returns
    -------
    set_name, method, shots, runs
        There is one row for each set, method, number of shots and test dataset.
    by, subgroup, class
        These are empty in that row. --by and --per-class add rows in which they are filled.
    accuracy, balanced_accuracy, auc, sensitivity, specificity
        The mean over the draws. Each also has _sd, and _low and _high for its 95% interval. With
        --by it has _gap, which is a subgroup's figure less that of the other images.
    ppv, npv, average_precision, brier, calibration_error
        These have the same further columns. The last two need two shots or more.
    true_positives, false_negatives, false_positives, true_negatives, predicted_as
        With --per-class, the mean counts for a class, and what its images were predicted as.
    kept_positive, kept_negative
        The mean number of descriptors that were kept for each class.
    features
        Whether the method used the vector alone, or the layer features too.
    train_images, test_images, leaked_images, failed_images, model, seed, snapshot
        These and the other columns say what the figures were computed from.

    Examples
    --------
    >>> figures = store.evaluate("chest", "chest-xray", shots=[0, 5], runs=10)
    >>> figures["shots"].to_pylist()
    ['0', '5']
    """
    return watched_evaluation(snapshot, options, reporter, None)


def watched_evaluation(
    snapshot: Snapshot, options: EvaluateOptions, reporter: Reporter, watch: Watcher | None
) -> pa.Table:
    trials: list[Trial] = []
    if options.classifier is not None:
        from lexiscope.queries.classify.external import external_trials  # slow to import
        from lexiscope.queries.classify.frozen import Frozen

        check_dataset(snapshot, options.dataset)
        for dataset in options.tested_datasets:
            frozen = Frozen(snapshot, options.classifier, dataset, options.model)
            trials += external_trials(frozen, options, options, reporter, watch)
    else:
        for one in options.for_each_test_dataset():
            studies = studies_for(snapshot, one, options, reporter)
            trials += run_trials(
                studies, options, reporter, unit=options.unit, wanted=options, watch=watch
            )
    return evaluation_table(trials)


def evaluation_table(trials: list[Trial]) -> pa.Table:
    has_gaps = any(trial.heading["by"] for trial in trials)
    return result_table([_row(trial, has_gaps) for trial in trials])


def _row(trial: Trial, has_gaps: bool) -> Row:
    row, metrics = dict(trial.heading), (*METRICS, *CLINICAL_METRICS)
    gaps = [name + GAP for name in metrics] if has_gaps else []
    for name in (*metrics, *gaps, "kept_positive", "kept_negative"):
        values = trial.by_run.get(name, np.empty(0))
        values = values[~np.isnan(values)]
        row[name] = float(values.mean()) if len(values) else None
        row[f"{name}_sd"] = standard_deviation(values)
        if name in metrics or name in gaps:
            limits = _limits(trial, name) if len(values) else (None, None)
            row[f"{name}_low"], row[f"{name}_high"] = limits
    row["fallback_runs"] = int(sum(trial.by_run.get("fallback", ())))
    return row | trial.provenance | trial.counts


def _limits(trial: Trial, name: str) -> tuple[float | None, float | None]:
    low, high = interval(trial.resampled.get(name))
    if name == "calibration_error":
        low, _ = interval(trial.resampled.get(CALIBRATION_FLOOR))
    if low is None or high is None:
        return None, None
    least_low, least_high = trial.least_limits.get(name, (low, high))
    low, high = min(low, least_low), max(high, least_high)
    if name.endswith(GAP):
        return low, high
    return max(0.0, low), min(high, 2.0 if name == "brier" else 1.0)
