"""Test figures for each method, set and number of shots."""

import pyarrow as pa

from lexiscope.queries.classify.options import StudyOptions
from lexiscope.queries.classify.trials import Effort, Trial, run_trials, studies_for
from lexiscope.queries.data.result_rows import Row, result_table
from lexiscope.queries.stats.bootstrap import interval
from lexiscope.queries.stats.metrics import METRICS, Floats
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot


def evaluate(
    snapshot: Snapshot, options: StudyOptions, effort: Effort, reporter: Reporter
) -> pa.Table:
    return evaluation(
        run_trials(studies_for(snapshot, options, effort, reporter), effort, reporter)
    )


def evaluation(trials: list[Trial]) -> pa.Table:
    return result_table([_row(trial) for trial in trials])


def spread(values: Floats | None) -> float | None:
    return None if values is None or len(values) < 2 else float(values.std(ddof=1))


def _row(trial: Trial) -> Row:
    row = dict(trial.heading)
    for name in (*METRICS, "kept_positive", "kept_negative"):
        values = trial.by_run.get(name)
        row[name] = None if values is None else float(values.mean())
        row[f"{name}_sd"] = spread(values)
        if name in METRICS:
            row[f"{name}_low"], row[f"{name}_high"] = interval(trial.resampled.get(name))
    row["fallback_runs"] = int(sum(trial.by_run.get("fallback", ())))
    return row | trial.provenance
