"""The descriptors that selection keeps, with their weights and the cut-off."""

import numpy as np
import pyarrow as pa

from lexiscope.queries.draws import Shots
from lexiscope.queries.study import Study, StudyOptions, load_studies
from lexiscope.store.snapshot import Snapshot


def select(snapshot: Snapshot, options: StudyOptions, shots: Shots) -> pa.Table:
    """Fit once, on the first of the draws that `evaluate` makes with the same seed."""
    studies = load_studies(snapshot, options, train=shots != 0, test=False)
    return pa.concat_tables(select_study(study, shots) for study in studies)


def select_study(study: Study, shots: Shots) -> pa.Table:
    rows = []
    study.check_shots(shots)
    fitted, cutoff = next(study.fits(shots, runs=1))
    classes = study.classes
    strength = np.abs(fitted.weights) if fitted.relevance is None else fitted.relevance
    provenance = study.provenance(shots)
    del provenance["test_images"]
    for at in np.lexsort((-strength, ~classes.for_positive)):
        rows.append(
            {
                "set_name": classes.name,
                "class": classes.positive if classes.for_positive[at] else classes.negative,
                "descriptor": classes.descriptors[at],
                "score": None if fitted.relevance is None else float(fitted.relevance[at]),
                "kept": bool(fitted.kept[at]),
                "weight": float(fitted.weights[at]),
                "cutoff": cutoff,
                "method": "selection",
                "shots": str(shots),
            }
            | provenance
        )
    table = pa.Table.from_pylist(rows)
    score = table.column_names.index("score")
    return table.set_column(score, "score", table["score"].cast(pa.float64()))
