"""The scikit-learn estimator, and a store in a notebook."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import (
    GridSearchCV,
    StratifiedGroupKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import lexiscope
from lexiscope import DescriptorClassifier, LexiscopeError
from support.files import rows
from support.simulated import import_patients, patients


def labelled(store, split):
    query = f"""SELECT image_id, label FROM images
        WHERE split = '{split}' AND status = 'embedded' ORDER BY 1 DESC"""
    return map(np.array, zip(*rows(store, query), strict=True))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """One patient is in both splits."""
    store = lexiscope.open(tmp_path_factory.mktemp("estimator") / "store", quiet=True)
    columns = patients(60, separation=1)
    columns["group"][-1] = columns["group"][0]
    import_patients(store, "people", columns)
    return store


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "shots", "fixture", "dataset", "set_name"),
    [
        ("selection", "all", "embedded", "scans", "signs"),
        ("sparse", 3, "embedded", "scans", "signs"),
        ("discriminant", 3, "three_classes", "three", "trio"),
        ("propagated", 3, "three_classes", "three", "trio"),
        ("probe", 3, "embedded", "scans", None),
    ],
)
def test_it_gives_the_figures_of_evaluate(request, method, shots, fixture, dataset, set_name):
    store, options = request.getfixturevalue(fixture), {"method": method, "shots": shots, "seed": 3}
    (row,) = store.evaluate(dataset, set_name, runs=1, bootstrap=0, **options).to_pylist()
    model = DescriptorClassifier(store, dataset, set=set_name, **options)
    model.fit(*labelled(store, "train"))
    X, y = labelled(store, "test")
    margins = model.decision_function(X).reshape(len(X), -1)
    scored = model.classes_[-margins.shape[1] :]
    aucs = [metrics.roc_auc_score(y == c, own) for c, own in zip(scored, margins.T, strict=True)]
    figures = model.score(X, y), np.mean(aucs), metrics.brier_score_loss(y, model.predict_proba(X))
    assert figures == pytest.approx((row["accuracy"], row["auc"], row["brier"]))


def test_a_held_out_patient_is_left_out_as_in_evaluate(study):
    (row,) = study.evaluate("people", shots="all", bootstrap=0).to_pylist()
    model = DescriptorClassifier(study.path, "people").fit(*labelled(study, "train"))
    X, y = labelled(study, "test")
    with pytest.warns(UserWarning, match=f"without {row['leaked_images']} training image"):
        brier = metrics.brier_score_loss(y, model.predict_proba(X))
    assert brier == pytest.approx(row["brier"])


@pytest.mark.slow
def test_a_held_out_image_is_not_seen_even_without_its_label(study):
    (X, y), (others, _) = labelled(study, "train"), labelled(study, "test")
    asked = others[1:9]
    apart = others[
        ~np.isin(
            (model := DescriptorClassifier(study, "people")).groups(others), model.groups(asked)
        )
    ]
    scores = [
        model.set_params(unlabelled=ids).fit(X[:30], y[:30]).decision_function(asked)
        for ids in (others, apart, None)
    ]
    assert scores[0] == pytest.approx(scores[1])
    assert scores[0] != pytest.approx(scores[2])


@pytest.mark.slow
def test_it_uses_the_given_labels_in_the_order_of_scikit_learn(study):
    X, y = labelled(study, "train")
    model = DescriptorClassifier(study, "people")
    usual = model.fit(X, y).decision_function(X)
    for changes in ({}, {"positive": False}):
        model.set_params(**changes).fit(pd.DataFrame({"id": X}), pd.Series(y == "class 0"))
        assert model.classes_.tolist() == [False, True]
        assert model.decision_function(list(X)) == pytest.approx(-usual, abs=1e-4)
        assert (model.predict(pd.Series(X)) == (usual < 0)).all()
        assert metrics.roc_auc_score(usual < 0, model.predict_proba(X[:, None])[:, 1]) == 1


@pytest.mark.slow
def test_numbers_stand_for_the_classes_of_a_set(embedded):
    X, y = labelled(embedded, "train")
    model = DescriptorClassifier(embedded, "scans", set="signs")
    by_name = model.fit(X, y).decision_function(X)
    assert model.fit(X, (y == "WELL") * 1).decision_function(X) == pytest.approx(by_name)
    assert model.fit(X, (y == "SICK") * 1).decision_function(X) == pytest.approx(-by_name)


@pytest.mark.slow
def test_the_tools_of_scikit_learn_work(study):
    X, y = labelled(study, "train")
    model = DescriptorClassifier(study, "people")
    folds = {"groups": model.groups(X), "cv": StratifiedGroupKFold(2)}
    with warnings.catch_warnings(action="error", category=UserWarning):
        aucs = cross_val_score(model, X, y, scoring="roc_auc", **folds)
        assert cross_val_predict(model, X, y, method="predict_proba", **folds).shape == (len(X), 2)
        named = clone(model).set_params(positive="class 0", sensitivity=0.8)
        assert len(cross_val_predict(named, X, y, method="predict_proba", **folds)) == len(X)
    assert aucs == pytest.approx(cross_val_score(model, X, y, scoring="roc_auc", n_jobs=2, **folds))
    pipeline = make_pipeline(FunctionTransformer(), clone(model))
    grid = {"descriptorclassifier__method": ["probe", "discriminant"]}
    search = GridSearchCV(pipeline, grid, cv=folds["cv"]).fit(X, y, groups=folds["groups"])
    copied = pickle.loads(pickle.dumps(search))
    assert (copied.decision_function(X) == search.decision_function(X)).all()


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (["p0000", "nobody"], "ab", "has no image 'nobody'"),
        ([["p0000", "p0001"]], "a", "one column"),
        (["p0000", "p0001"], ["a", None], "y lacks some labels"),
        (["p0000", "p0001"], ["a", pd.NA], "y lacks some labels"),
        (["p0000", "p0001"], "aa", "two or more classes"),
        (["p0000", "p0001"], "aA", "one spelling"),
    ],
)
def test_wrong_input_is_refused(study, X, y, message):
    model = DescriptorClassifier(study, "people")
    with pytest.raises(LexiscopeError, match=message):
        model.fit(X, list(y))
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.slow
def test_importing_the_package_does_not_import_scikit_learn():
    code = "import sys, lexiscope; lexiscope.open(); sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_notebook_shows_the_status_as_text(tmp_path, capsys):
    store = lexiscope.open(tmp_path / "<i>")
    assert "there is no store" in store._repr_html_()
    assert not store.path.exists()
    import_patients(store, "<b>&", patients(4))
    capsys.readouterr()
    shown = store._repr_html_()
    assert "<td>&lt;b&gt;&amp;</td>" in shown
    assert "<i>" not in shown
    assert capsys.readouterr() == ("", "")
