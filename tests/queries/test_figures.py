"""Each figure against scikit-learn, and each interval against a known truth."""

import os
import warnings
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit, softmax
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

import lexiscope
from lexiscope.queries.classify import testing
from lexiscope.queries.classify.classifier import Classifier, DecisionFunction
from lexiscope.queries.classify.options import FigureOptions, TrialOptions
from lexiscope.queries.data.cohorts import Cohort
from lexiscope.queries.evaluate import evaluation_table
from lexiscope.queries.stats import ranking
from lexiscope.queries.stats.calibration import Calibration, confidence_bins
from lexiscope.queries.stats.few_errors import Proportion
from lexiscope.queries.stats.figures import CLINICAL_METRICS, METRICS, Measure, Outcomes
from support.figures import figures_of
from support.simulated import import_patients, patients, plain_figures


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("wide", [1, 50])
def test_a_weighted_image_counts_as_that_many_images(classes, wide, monkeypatch):
    monkeypatch.setattr(ranking, "_WIDE", wide)
    random, labels = np.random.default_rng(classes), np.arange(40) % classes
    scores = random.integers(0, 5, (1 if classes == 2 else classes, 40)).astype(float)
    chances = softmax(random.normal(size=(classes, 40)), axis=0)
    said = Outcomes(scores, random.integers(0, classes, 40), chances)
    weights = random.integers(0, 4, (40, 2))
    measure = Measure(classes, clinical=True)
    found = figures_of(measure, said, labels, weights)
    for at, counts in enumerate([np.ones(40), *weights.T]):
        rows = np.repeat(np.arange(40), counts.astype(int))
        expected = plain_figures(labels[rows], *said.take(rows))
        del expected["calibration_error"]  # a resample keeps the bins of the test images
        assert {name: found[name, None][at] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("images", [0, 3])
def test_what_needs_an_absent_class_has_no_value(images):
    said = Outcomes(np.arange(images, dtype=float)[None], np.arange(images) % 2)
    with warnings.catch_warnings(action="error"):
        found = figures_of(Measure(2, True), said, np.zeros(images, int))
    known = {name for (name, _), (value,) in found.items() if not np.isnan(value)}
    assert known == ({"accuracy", "sensitivity"} if images else set())


def test_equal_confidences_share_a_bin():
    assert confidence_bins(np.array([9, 1, 2, 3, 4, 5, 6])).tolist() == [4, 0, 0, 1, 1, 2, 3]
    assert set(confidence_bins(np.full(20, 0.5))) == {0}


def test_two_classes_get_the_line_of_logistic_regression():
    random = np.random.default_rng(0)
    margins = random.normal(size=4000)
    labels = 1 * (random.random(4000) > expit(2 * margins - 1))
    plain = LogisticRegression(C=1e9, class_weight="balanced").fit(margins[:, None], labels == 0)
    fitted = Calibration.fit(margins[None], labels, np.bincount(labels) / 4000)
    assert (*fitted.slopes, *fitted.intercepts) == pytest.approx(
        (*plain.coef_[0], *plain.intercept_), abs=0.01
    )
    assert fitted.probabilities(margins[None])[0] == pytest.approx(expit(2 * margins - 1), abs=0.03)


def test_more_classes_get_their_temperature():
    random = np.random.default_rng(0)
    margins = random.normal(size=(4, 4000))
    labels = (1.5 * margins + random.gumbel(size=margins.shape)).argmax(axis=0)
    fitted = Calibration.fit(margins, labels, np.full(4, 0.25))
    assert (fitted.slopes, fitted.intercepts) == (pytest.approx(1.5, abs=0.08), pytest.approx(0))


@pytest.mark.parametrize(("sign", "chance"), [(1, 11 / 12), (-1, 0.5)])
def test_margins_give_no_certainty_and_are_never_turned_round(sign, chance):
    labels = np.arange(10) % 2
    fitted = Calibration.fit(sign * (1.0 - 2 * labels)[None], labels, np.full(2, 0.5))
    assert fitted.probabilities(np.ones((1, 1)))[0, 0] == pytest.approx(chance, abs=1e-4)


@pytest.mark.parametrize("right", [0, 1, 14])
def test_the_limits_of_a_share_are_wilsons(right):
    expected = binomtest(right, 14).proportion_ci(method="wilson")
    assert Proportion(right / 14, 14).wilson() == pytest.approx(tuple(expected), abs=1e-6)


def test_the_limits_of_a_gap_are_newcombes():
    """With none wrong of n, Wilson's lower limit is 3.84 / (n + 3.84) below 1."""
    low = 1 - np.hypot(3.8415 / 13.8415, 3.8415 / 23.8415)
    assert Proportion(1, 10).newcombe(Proportion(0, 20)) == pytest.approx((low, 1), abs=1e-4)


def simulated_row(random, patients, classes, slope, bootstrap):
    """A fixed classifier's figures on new patients, whose images are alike."""
    cases = np.repeat(np.arange(patients), random.integers(1, 6, patients))
    labels = random.integers(0, classes, patients)[cases]
    scores = 0.8 * random.normal(size=(classes, patients))[:, cases]
    scores += 0.6 * random.normal(size=scores.shape) + np.eye(classes)[:, labels]
    scores = scores[:1] - scores[1:] if classes == 2 else scores
    zeros = np.zeros(len(scores))
    calibration = Calibration(zeros + slope, zeros, np.full(classes, 1 / classes))
    fitted = Classifier([DecisionFunction()] * len(scores), zeros, zeros + 1, calibration)
    test = Cohort(pa.table({"image_key": cases}), labels, cases)
    options, names = TrialOptions(bootstrap=bootstrap), list("abc"[:classes])
    bench = testing.Testing(None, [test], names, options, 0, "image", FigureOptions())
    return evaluation_table(list(bench.trials(1, [[(fitted, scores)]], {}, {}))).to_pylist()[0]


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "slope"), [(2, 2.5), (3, 1)])
def test_intervals_hold_the_truth_about_95_times_in_100(classes, slope):
    """The slope 1 is the true one, so its calibration error is 0."""
    random = np.random.default_rng(0)
    truth = simulated_row(random, 100_000, classes, slope, bootstrap=0)
    truth["calibration_error"] *= slope != 1
    rows = [simulated_row(random, 150, classes, slope, bootstrap=400) for _ in range(400)]
    held = {
        name: np.mean([row[f"{name}_low"] <= truth[name] <= row[f"{name}_high"] for row in rows])
        for name in (*METRICS, *CLINICAL_METRICS)
        if truth[name] is not None
    }
    assert held.pop("calibration_error") >= 0.92  # its lower limit errs on the safe side
    assert {name: share for name, share in held.items() if not 0.92 <= share <= 0.98} == {}


@pytest.mark.slow
@pytest.mark.skipif(os.environ.get("LEXISCOPE_TEST_FULL") != "1", reason="LEXISCOPE_TEST_FULL=1")
@pytest.mark.parametrize("separation", [1, 2])
def test_intervals_of_folds_and_gaps_hold_the_truth(tmp_path, separation):
    """The truth is the mean over all the studies. For the gap between two centres it is 0."""
    found = defaultdict(list)
    for seed in range(1000, 1250):
        (tmp_path / str(seed)).mkdir()
        store = lexiscope.open(tmp_path / f"{seed}/store", quiet=True)
        import_patients(
            store, "simulated", patients(150, seed=seed, separation=separation, random_labels=True)
        )
        options = {"folds": 5, "shots": [8, "all"], "runs": 10, "bootstrap": 200, "by": "centre"}
        for row in store.evaluate("simulated", **options).to_pylist():
            names = {
                None: ("auc", "accuracy", "sensitivity", "ppv", "brier"),
                "north": ["accuracy_gap"],
            }
            for name in names.get(row["subgroup"], ()):
                found[row["shots"], name].append([row[name + end] for end in ("", "_low", "_high")])
    held = {}
    for (shots, name), figures_and_limits in found.items():
        values, low, high = np.transpose(figures_and_limits)
        truth = 0 if name.endswith("_gap") else values.mean()
        held[shots, name] = float(np.mean((low <= truth) & (truth <= high)))
    assert all(held[key] >= 0.92 for key in held if key[1] != "brier"), held
    assert all(held[key] <= 0.98 for key in held if key[1] in ("accuracy", "ppv")), held
    assert min(held.values()) >= 0.88, held
