"""`evaluate --by`: the figures of each subgroup, and their gaps."""

import numpy as np
import pytest

from support.clinic import as_arrays, assert_agrees, column_of
from support.simulated import import_patients, patients, plain_figures


@pytest.fixture
def path(tmp_path):
    return tmp_path / "classifier.json"


def test_subgroups_share_one_fit_and_know_their_gap(clinic, path):
    clinic.select("two", shots=8, save=path)
    predictions = clinic.predict("two", path, splits="test")
    everyone, *rows = clinic.evaluate("two", by=["Centre", "age:50"], shots=8, runs=1).to_pylist()
    assert (everyone["subgroup"], everyone["auc_gap"]) == (None, None)
    centres, ages = (column_of("two", name, predictions) for name in ("centre", "age"))
    members = {
        "north": centres == "north",
        "south": centres == "south",
        "(missing)": centres == "",
        "under 50": ages < 50,
        "50 or more": ages >= 50,
    }
    assert [row["subgroup"] for row in rows] == list(members)
    for row, own in zip(rows, members.values(), strict=True):
        assert_agrees(row, predictions.filter(own))
        rest = plain_figures(*as_arrays(predictions.filter(~own), row["classes"]))
        assert {n: row[n] - row[f"{n}_gap"] for n in rest} == pytest.approx(rest, abs=1e-6)
        assert row["accuracy_gap_low"] < row["accuracy_gap"] < row["accuracy_gap_high"]
        assert row["test_images"] == own.sum()


def test_a_subgroup_that_lacks_a_class_has_no_auc_and_a_tiny_one_no_interval(clinic):
    everyone, negative, positive = clinic.evaluate("two", by="label", shots=8, runs=3).to_pylist()
    assert (positive["auc"], positive["ppv"], positive["specificity"], positive["auc_low"]) == (
        None,
    ) * 4
    for name, row in {"sensitivity": positive, "specificity": negative}.items():
        assert (row[name], row[f"{name}_low"]) == pytest.approx(
            (everyone[name], everyone[f"{name}_low"])
        )
    _, *rows = clinic.evaluate("two", by="age:each", shots=8, runs=1).to_pylist()
    assert all(row["accuracy"] is not None and row["accuracy_low"] is None for row in rows)


@pytest.mark.slow
def test_subgroups_with_few_errors_do_not_differ_by_chance(store, path):
    columns, random = patients(600, separation=4), np.random.default_rng(0)
    sites = {f"site{n}": random.choice(list("abcdefgh"), len(columns["id"])) for n in range(3)}
    import_patients(store, "d", columns | sites)
    store.select("d", save=path)
    _, *rows = store.evaluate("d", classifier=path, by=list(sites), bootstrap=200).to_pylist()
    assert any(row["sensitivity"] == 1 for row in rows)
    for name in ("sensitivity", "npv", "auc", "average_precision", "balanced_accuracy"):
        assert all(row[f"{name}_low"] < row[f"{name}_high"] for row in rows)
        assert sum(not row[f"{name}_gap_low"] < 0 < row[f"{name}_gap_high"] for row in rows) <= 2


def test_a_subgroups_rates_over_the_folds_are_those_of_its_counts(clinic):
    rows = clinic.evaluate("two", folds=10, shots="all", by="age", per_class=True, bootstrap=0)
    for row in rows.to_pylist():
        if row["class"]:
            right = row["true_positives"]
            assert row["ppv"] == pytest.approx(right / (right + row["false_positives"]))
            assert row["sensitivity"] == pytest.approx(right / (right + row["false_negatives"]))
