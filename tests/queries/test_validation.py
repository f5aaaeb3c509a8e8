"""Where the test images come from: other datasets, a saved classifier, or folds."""

import numpy as np
import pytest

from lexiscope import LexiscopeError
from lexiscope.queries.classify.options import StudyOptions
from lexiscope.queries.classify.study_loading import load_studies, open_datasets
from lexiscope.store.folder import StoreFolder
from support.clinic import DATA, ONE_DRAW
from support.simulated import import_patients, patients


@pytest.fixture
def path(tmp_path):
    return tmp_path / "classifier.json"


@pytest.mark.slow
def test_several_test_datasets_each_get_their_rows(clinic, path):
    both = clinic.evaluate("two", test_dataset=["two", "abroad"], **ONE_DRAW).to_pylist()
    assert both == [
        clinic.evaluate("two", test_dataset=name, **ONE_DRAW).to_pylist()[0]
        for name in ("two", "abroad")
    ]
    compared = clinic.compare(
        "two", method=["probe", "discriminant"], test_dataset=["two", "abroad"], **ONE_DRAW
    )
    aucs = [row["baseline_value"] for row in compared.to_pylist() if row["metric"] == "auc"]
    assert aucs == [row["auc"] for row in both]
    clinic.select("two", shots=8, save=path)
    for splits in ({"splits": "test"}, {"test_split": "test"}):
        saved = clinic.evaluate("two", classifier=path, test_dataset=["two", "abroad"], **splits)
        assert saved["auc"].to_pylist() == pytest.approx(aucs)
    assert clinic.evaluate("abroad", classifier=path)["test_images"][0].as_py() == len(
        DATA["abroad"]["id"]
    )
    with pytest.raises(LexiscopeError, match="was fitted on all these images of 'two'"):
        clinic.evaluate("two", classifier=path, splits="train")


def test_a_frozen_classifier_says_what_it_could_not_check_and_allows_an_absent_class(
    clinic, store, path, capsys
):
    clinic.select("three", save=path)
    import_patients(store, "far", patients(30, seed=5))
    overall, *rows = store.evaluate("far", classifier=path, per_class=True).to_pylist()
    assert overall["unchecked_images"] == overall["test_images"]
    said = capsys.readouterr().err
    assert "could not be looked for" in said
    assert "No test image is class 2" in said
    assert [row["auc"] is None for row in (overall, *rows)] == [True, False, False, True]


@pytest.mark.slow
def test_folds_keep_patients_together_and_give_the_mean(store):
    columns = patients(48)
    columns["label"][::7] = [None] * len(columns["label"][::7])
    import_patients(store, "d", columns)
    options = StudyOptions("d", method=["probe", "discriminant"])
    datasets = open_datasets(StoreFolder(store.path).latest(), options)
    studies = list(load_studies(datasets, options, train=True, test=True, folds=3))
    tested = [[part.test.rows["image_id"].to_pylist() for part in s.parts()] for s in studies]
    assert tested[0] == tested[1]
    assert sorted(one for fold in tested[0] for one in fold) == [
        i for i, label in zip(columns["id"], columns["label"], strict=True) if label
    ]
    aucs = []
    for fold, part in enumerate(studies[0].parts()):
        groups = set(part.test.rows["group_id"].to_pylist())
        assert groups.isdisjoint(part.train.rows["group_id"].to_pylist())
        import_patients(
            store,
            f"f{fold}",
            columns
            | {"split": ["test" if group in groups else "train" for group in columns["group"]]},
        )
        aucs += store.evaluate(f"f{fold}", shots=4, runs=3, bootstrap=0)["auc"].to_pylist()
    (row,) = store.evaluate("d", folds=3, shots=4, runs=3).to_pylist()
    assert row["auc"] == pytest.approx(np.mean(aucs))
    assert row["auc_low"] < row["auc"] < row["auc_high"]
    assert (row["folds"], row["test_images"]) == (3, sum(map(len, tested[0])))
    assert store.evaluate("d", folds=3, shots=4, runs=3, seed=1)["auc"][0].as_py() != row["auc"]
    assert (
        store.evaluate("d", folds=3, shots=2, runs=1, splits="train")["test_images"][0].as_py()
        < row["test_images"]
    )
