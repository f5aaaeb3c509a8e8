"""`evaluate`'s clinical figures, against scikit-learn on the rows of `predict`."""

import json
from collections import defaultdict

import numpy as np
import pytest
from sklearn import metrics

import lexiscope
from lexiscope import LexiscopeError, UsageError
from lexiscope.queries.classify import frozen, trials
from lexiscope.queries.classify.options import StudyOptions
from lexiscope.queries.classify.study_loading import load_studies, open_datasets
from lexiscope.store.folder import StoreFolder
from support.simulated import import_patients, patients, plain_figures

DATA = {
    "two": patients(90),
    "three": patients(120, 3, seed=1, prefix="t"),
    "abroad": patients(40, seed=2, prefix="a"),
}
ONE_DRAW = {"shots": 8, "runs": 1, "bootstrap": 0}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    store = lexiscope.open(tmp_path_factory.mktemp("clinic") / "store", quiet=True)
    for name, columns in DATA.items():
        import_patients(store, name, columns)
    return store


@pytest.fixture
def path(tmp_path):
    return tmp_path / "classifier.json"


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


def test_a_perfect_specificity_leaves_a_rare_diseases_ppv_in_doubt(store):
    import_patients(store, "d", patients(60, separation=9))
    (row,) = store.evaluate("d", shots="all", prevalence=0.01, unit="group").to_pylist()
    assert (row["ppv"], row["specificity"]) == (1, 1)
    assert row["specificity_low"] == pytest.approx(20 / (20 + 3.8415), abs=1e-4)
    assert row["ppv_low"] < 0.1


def test_a_subgroups_rates_over_the_folds_are_those_of_its_counts(clinic):
    rows = clinic.evaluate("two", folds=10, shots="all", by="age", per_class=True, bootstrap=0)
    for row in rows.to_pylist():
        if row["class"]:
            right = row["true_positives"]
            assert row["ppv"] == pytest.approx(right / (right + row["false_positives"]))
            assert row["sensitivity"] == pytest.approx(right / (right + row["false_negatives"]))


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
