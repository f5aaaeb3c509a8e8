"""Test figures for each method, set and number of shots."""

from dataclasses import dataclass

import pyarrow as pa

from lexiscope.queries.classify.options import StudyOptions, TrialOptions
from lexiscope.queries.classify.trials import Trial, run_trials, studies_for
from lexiscope.queries.data.result_rows import Row, result_table
from lexiscope.queries.stats.bootstrap import interval
from lexiscope.queries.stats.metrics import METRICS, standard_deviation
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot


@dataclass(frozen=True)
class EvaluateOptions(TrialOptions, StudyOptions):
    """It has no options beyond those of a study and its trials."""


def evaluate(snapshot: Snapshot, options: EvaluateOptions, reporter: Reporter) -> pa.Table:
    """Fit classifiers on a few training images of each class, and measure them on the test split.

    The default shots are 0, 1, 10, 20 and all. A method with no zero-shot form has no row for 0.

    Returns
    -------
    set_name, method, shots, runs
        There is one row for each set, method and number of shots.
    accuracy, balanced_accuracy, auc, sensitivity, specificity
        The mean over the draws. Each also has _sd, and _low and _high for its 95% interval.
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
    studies = studies_for(snapshot, options, options.shot_counts, reporter)
    return evaluation_table(run_trials(studies, options, reporter))


def evaluation_table(trials: list[Trial]) -> pa.Table:
    return result_table([_row(trial) for trial in trials])


def _row(trial: Trial) -> Row:
    row = dict(trial.heading)
    for name in (*METRICS, "kept_positive", "kept_negative"):
        values = trial.by_run.get(name)
        row[name] = None if values is None else float(values.mean())
        row[f"{name}_sd"] = standard_deviation(values)
        if name in METRICS:
            row[f"{name}_low"], row[f"{name}_high"] = interval(trial.resampled.get(name))
    row["fallback_runs"] = int(sum(trial.by_run.get("fallback", ())))
    return row | trial.provenance
