"""Test-split figures for each set and number of shots."""

from typing import Any

import numpy as np
import pyarrow as pa

from lexiscope.queries.draws import Shots, check_runs
from lexiscope.queries.metrics import measure
from lexiscope.queries.study import Study, StudyOptions, load_studies
from lexiscope.store.errors import listing
from lexiscope.store.reporting import Reporter
from lexiscope.store.snapshot import Snapshot

DEFAULT_SHOTS: list[Shots] = [0, 1, 10, 20, "all"]


def evaluate(
    snapshot: Snapshot,
    options: StudyOptions,
    shots: list[Shots] | None,
    runs: int,
    reporter: Reporter,
) -> pa.Table:
    """With no `shots`, use those of the usual ones that the training split allows."""
    check_runs(runs)
    train: bool | None = shots != [0]
    if shots is None and options.train_split == StudyOptions.train_split:
        train = None
    studies = load_studies(snapshot, options, train=train, test=True)
    return pa.concat_tables(
        evaluate_study(study, shots or _usual_shots(study, reporter), runs, reporter)
        for study in studies
    )


def evaluate_study(study: Study, shots: list[Shots], runs: int, reporter: Reporter) -> pa.Table:
    for count in shots:
        study.check_shots(count)
    table = pa.Table.from_pylist([_evaluate(study, count, runs, reporter) for count in shots])
    # A spread has no value where there is one run, and must still be a column of numbers.
    fields = [f.with_type(pa.float64()) if f.name.endswith("_sd") else f for f in table.schema]
    return table.cast(pa.schema(fields))


def _usual_shots(study: Study, reporter: Reporter) -> list[Shots]:
    possible = study.possible(DEFAULT_SHOTS)
    if possible != DEFAULT_SHOTS:
        reporter.note(
            f"Left out shots {listing(str(s) for s in DEFAULT_SHOTS if s not in possible)}: the "
            f"smaller class has {study.most_shots} training images"
        )
    return possible


def _evaluate(study: Study, shots: Shots, runs: int, reporter: Reporter) -> dict[str, Any]:
    for_positive = study.classes.for_positive
    results = []
    activity = f"Evaluating {study.classes.name} at {shots} shots"
    with reporter.progress(activity, 1 if shots in (0, "all") else runs) as advance:
        for fitted, cutoff in study.fits(shots, runs):
            results.append(
                measure(fitted.score(study.test_similarities), study.test.positive, cutoff)
                | {
                    "kept_positive": fitted.kept[for_positive].sum(),
                    "kept_negative": fitted.kept[~for_positive].sum(),
                }
            )
            advance(1)

    row: dict[str, Any] = {
        "set_name": study.classes.name,
        "method": "selection",
        "shots": str(shots),
        "runs": len(results),
    }
    for name in results[0]:
        values = np.array([result[name] for result in results], np.float64)
        row[name] = float(values.mean())
        row[f"{name}_sd"] = float(values.std(ddof=1)) if len(values) > 1 else None
    row["fallback_runs"] = sum(not (r["kept_positive"] and r["kept_negative"]) for r in results)
    return row | study.provenance(shots)
