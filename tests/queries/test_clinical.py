"""`evaluate`'s clinical figures, against scikit-learn on the rows of `predict`."""

import json
from collections import defaultdict

import numpy as np
import pytest
from sklearn import metrics

import lexiscope
from lexiscope import LexiscopeError, UsageError
from lexiscope.queries.classify import frozen, trials
from support.clinic import DATA, ONE_DRAW, as_arrays, assert_agrees, column_of
from support.simulated import import_patients, patients, plain_figures


@pytest.fixture
def path(tmp_path):
    return tmp_path / "classifier.json"


@pytest.mark.parametrize("method", ["selection", "discriminant", "probe", "sparse", "propagated"])
def test_every_method_agrees_with_its_predictions(three_classes, path, method):
    study = {"set": "trio", "method": method, "shots": 4}
    (row,) = three_classes.evaluate("three", runs=1, bootstrap=0, **study).to_pylist()
    three_classes.select("three", save=path, **study)
    predictions = three_classes.predict("three", path, splits="test")
    labels, scores, predicted, chances = as_arrays(predictions, row["classes"])
    expected = plain_figures(labels, scores, predicted, chances)
    if np.ptp(chances) < 1e-9:  # noise may get no slope, and then all confidences are one bin
        del expected["calibration_error"]
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("dataset", "unit"),
    [("two", "image"), ("three", "image"), ("two", "group"), ("three", "group")],
)
def test_fitted_and_frozen_figures_are_those_of_predict(clinic, path, dataset, unit):
    clinic.select(dataset, shots=8, save=path)
    predictions = clinic.predict(dataset, path, splits="test", unit=unit)
    (fitted,) = clinic.evaluate(dataset, unit=unit, **ONE_DRAW).to_pylist()
    (saved,) = clinic.evaluate(dataset, classifier=path, unit=unit).to_pylist()
    for row in (fitted, saved):
        assert_agrees(row, predictions)
        assert row["predictions"] == len(predictions)
    assert set(fitted) <= set(saved)
    assert saved["leaked_images"] == fitted["train_images"] == DATA[dataset]["split"].count("train")
    first = predictions.to_pylist(maps_as_pydicts="strict")[0]
    assert first["probability"] == first["probabilities"][first["scored_class"]]


def test_a_groups_score_is_the_mean_of_its_images(clinic, path, monkeypatch):
    monkeypatch.setattr(frozen, "_VALUES_PER_BATCH", 500)
    clinic.select("two", save=path)
    images, by_group = clinic.predict("two", path), defaultdict(list)
    for group, score in zip(
        column_of("two", "group", images), images["score"].to_numpy(), strict=True
    ):
        by_group[group].append(score)
    groups = clinic.predict("two", path, unit="group").to_pylist()
    assert {row["group_id"]: row["score"] for row in groups} == pytest.approx(
        {group: np.mean(scores) for group, scores in by_group.items()}
    )
    assert all(row["in_training"] == (row["split"] == "train") for row in groups)
    assert all(len(row["image_ids"]) == len(by_group[row["group_id"]]) for row in groups)


def test_a_group_needs_one_label(store, path):
    columns = patients(20)
    import_patients(
        store,
        "mixed",
        columns
        | {
            "group": [*columns["group"][:-8], *["Ann"] * 8],
            "split": [*columns["split"][:-8], *["test"] * 8],
        },
    )
    with pytest.raises(LexiscopeError, match="labels are mixed in 1 group: Ann"):
        store.evaluate("mixed", unit="group")
    del columns["group"]
    import_patients(store, "single", columns)
    with pytest.raises(LexiscopeError, match="--unit group needs groups"):
        store.evaluate("single", unit="group")


def test_a_perfect_specificity_leaves_a_rare_diseases_ppv_in_doubt(store):
    import_patients(store, "d", patients(60, separation=9))
    (row,) = store.evaluate("d", shots="all", prevalence=0.01, unit="group").to_pylist()
    assert (row["ppv"], row["specificity"]) == (1, 1)
    assert row["specificity_low"] == pytest.approx(20 / (20 + 3.8415), abs=1e-4)
    assert row["ppv_low"] < 0.1


@pytest.mark.parametrize("dataset", ["two", "three"])
def test_each_class_has_its_figures_and_counts(clinic, path, dataset):
    clinic.select(dataset, shots=8, save=path)
    overall, *rows = clinic.evaluate(dataset, per_class=True, **ONE_DRAW).to_pylist(
        maps_as_pydicts="strict"
    )
    assert [row["class"] for row in (overall, *rows)] == [None, *overall["classes"]]
    labels, scores, predicted, chances = as_arrays(
        clinic.predict(dataset, path, splits="test"), overall["classes"]
    )
    assert [list(row["predicted_as"].values()) for row in rows] == metrics.confusion_matrix(
        labels, predicted
    ).tolist()
    for at, (row, own) in enumerate(zip(rows, [*scores, -scores[0]], strict=False)):
        truth, said = labels != at, predicted != at
        expected = plain_figures(
            1 * truth, own[None], 1 * said, np.array([chances[at], 1 - chances[at]])
        )
        for name in (
            "auc",
            "average_precision",
            "sensitivity",
            "specificity",
            "ppv",
            "npv",
            "brier",
        ):
            assert row[name] == pytest.approx(expected[name])
        counts = [
            row[n]
            for n in ("true_positives", "false_negatives", "false_positives", "true_negatives")
        ]
        assert counts == metrics.confusion_matrix(truth, said).ravel().tolist()


@pytest.mark.parametrize(
    ("dataset", "given", "shares"),
    [
        ("two", 0.1, [0.1, 0.9]),
        ("two", "CLASS 0=0.8", [0.2, 0.8]),
        ("three", {"class 0": 0.7, "class 2": 0.1}, [0.7, 0.2, 0.1]),
    ],
)
def test_a_prevalence_moves_probabilities_and_predictive_values(
    clinic, path, dataset, given, shares
):
    clinic.select(dataset, shots=8, save=path)
    (row,) = clinic.evaluate(dataset, prevalence=given, **ONE_DRAW).to_pylist()
    usual, moved = (
        clinic.predict(dataset, path, splits="test", prevalence=p) for p in (None, given)
    )
    labels, *_, chances = as_arrays(usual, row["classes"])
    by_bayes = chances * np.array(shares)[:, None]
    assert as_arrays(moved, row["classes"])[3] == pytest.approx(by_bayes / by_bayes.sum(axis=0))
    assert_agrees(row, moved, (shares / np.bincount(labels))[labels])
    assert [share for _, share in row["class_shares"]] == pytest.approx(shares)
    assert usual["class_shares"][0].as_py()[0][1] == pytest.approx(1 / len(shares))


def test_the_whole_split_assumes_its_own_prevalence_and_one_shot_has_no_probability(
    clinic, path, monkeypatch
):
    monkeypatch.setattr(trials, "CALIBRATED_RUNS", 2)
    one, some, whole = clinic.evaluate("two", shots=[1, 8, "all"], runs=4).to_pylist()
    trained = [
        label
        for label, split in zip(DATA["two"]["label"], DATA["two"]["split"], strict=True)
        if split == "train"
    ]
    assert (some["prevalence"], whole["prevalence"]) == (
        0.5,
        trained.count("class 1") / len(trained),
    )
    assert (one["brier"], one["calibrated_runs"], some["calibrated_runs"]) == (None, 0, 2)
    assert some["brier"] == clinic.evaluate("two", shots=8, runs=2)["brier"][0].as_py()
    assert some["brier_low"] < some["brier"] < some["brier_high"]
    clinic.select("two", shots=1, save=path)
    assert set(clinic.predict("two", path)["probability"].to_pylist()) == {None}
    with pytest.raises(
        LexiscopeError, match="--prevalence has no effect, as the classifier gives no"
    ):
        clinic.predict("two", path, prevalence=0.1)


@pytest.mark.parametrize(
    "options", [{}, {"sensitivity": 0.8, "positive": "class 1"}, {"target": "age:50"}]
)
@pytest.mark.slow
def test_test_images_change_nothing_that_is_fitted(tmp_path, options):
    columns, saved = patients(60), []
    tested = columns["split"].index("test")
    other = {
        name: [*columns[name][:tested], *columns[name][: tested - 1 : -1]]
        for name in ("label", "age")
    }
    other["vector"] = [
        *columns["vector"][:tested],
        *(np.array(columns["vector"][tested:]) + 1).tolist(),
    ]
    for name, version in {"a": columns, "b": columns | other}.items():
        (tmp_path / name).mkdir()
        store = lexiscope.open(tmp_path / name / "store")
        import_patients(store, "d", version)
        store.select("d", save=tmp_path / f"{name}.json", **options)
        saved.append(json.loads((tmp_path / f"{name}.json").read_text()))
    assert saved[0]["calibration"]["slopes"]
    for part in ("rules", "calibration", "features"):
        assert saved[0][part] == saved[1][part]


def test_a_target_is_classified_as_a_label_would_be(clinic, store, path):
    labels = [centre or None for centre in DATA["two"]["centre"]]
    import_patients(store, "two", DATA["two"] | {"label": labels})
    (plain,) = store.evaluate("two", **ONE_DRAW).to_pylist()
    (row,) = clinic.evaluate("two", target="centre", **ONE_DRAW).to_pylist()
    assert row | {"snapshot": 0} == plain | {"target": "centre", "snapshot": 0}
    clinic.select("two", target="centre", shots=8, save=path)
    assert clinic.predict("two", path)["label"].to_pylist() == labels
    assert clinic.evaluate("two", classifier=path)["auc"][0].as_py() == pytest.approx(row["auc"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 50}, "50 folds are too many, as each needs every class"),
        ({"folds": 5, "shots": 60}, "the training part of a fold has only"),
        ({"folds": 5, "test_split": "test"}, "--test-split has no effect with --folds"),
        ({"splits": "test"}, "--split is for --folds or a saved classifier"),
        ({"classifier": "c.json", "shots": 5}, "--shots has no effect with --classifier"),
        ({"classifier": "c.json", "join": "m"}, "--join has no effect with --classifier"),
        ({"by": "sex"}, "unknown column 'sex'; choose from: age, centre"),
        ({"target": "age"}, "say where to cut it into classes, as in age:"),
        ({"prevalence": 10}, "takes a share above 0 and below 1"),
        ({"prevalence": "flu=0.1"}, "unknown class 'flu'"),
        ({"prevalence": ["class 0=0.5", "class 1=0.1"]}, "shares that add up to 1"),
    ],
)
def test_a_mistake_is_named(clinic, options, message):
    with pytest.raises(LexiscopeError, match=message):
        clinic.evaluate("two", **options)


def test_more_classes_need_a_share_each(clinic):
    with pytest.raises(UsageError, match="CLASS=SHARE for each of: class 0, class 1, class 2"):
        clinic.evaluate("three", prevalence=0.1)


def test_the_summary_says_what_is_assumed(store, cli, path):
    import_patients(store, "two", DATA["two"])

    def shown(*words):
        outcome = cli(*words)
        assert outcome.status == 0, outcome.err
        return outcome.out

    text = shown("evaluate", "two", "--shots", 4, "--runs", 2, "--by", "centre", "--per-class")
    assert "Probabilities assume 50% class 1" in text
    assert "centre = (missing)" in text
    store.select("two", save=path)
    assert "seen in training" in shown("evaluate", "two", "--classifier", path, "--unit", "group")
    assert "probability" in shown("predict", "two", "--classifier", path, "--unit", "group")
