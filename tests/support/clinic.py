"""Three simulated datasets, and the figures that scikit-learn gives the rows of `predict`."""

import numpy as np
import pytest

from support.simulated import patients, plain_figures

DATA = {
    "two": patients(90),
    "three": patients(120, 3, seed=1, prefix="t"),
    "abroad": patients(40, seed=2, prefix="a"),
}


ONE_DRAW = {"shots": 8, "runs": 1, "bootstrap": 0}


def as_arrays(predictions, classes):
    rows = predictions.to_pylist(maps_as_pydicts="strict")
    labels, predicted = (
        np.array([classes.index(r[c]) for r in rows]) for c in ("label", "prediction")
    )
    scores, chances = (
        np.array([list(r[c].values()) for r in rows]).T for c in ("margins", "probabilities")
    )
    return labels, scores, predicted, chances


def assert_agrees(row, predictions, weights=None):
    expected = plain_figures(*as_arrays(predictions, row["classes"]), weights)
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def column_of(dataset, name, predictions):
    by_id = dict(zip(DATA[dataset]["id"], DATA[dataset][name], strict=True))
    return np.array([by_id[one] for one in predictions["image_id"].to_pylist()])
