import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lexiscope.queries.classify.options import StudyOptions
from lexiscope.queries.classify.study_loading import load_studies, open_datasets
from lexiscope.queries.findings.classification import roc_curves
from lexiscope.queries.stats.metrics import auc, roc_heights
from lexiscope.store.folder import StoreFolder


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), max_size=20))
def test_a_curve_rises_and_has_the_auc_under_it_ties_included(cases):
    scores, positive = map(np.array, zip(*cases, (2, True), (2, False), strict=True))
    heights = roc_heights(scores.astype(float), positive)
    assert (np.diff(heights.ravel()) >= -1e-12).all()
    assert heights.mean() == pytest.approx(auc(scores, positive))


@pytest.mark.parametrize("shots", [0, 3, "all"])
def test_the_area_is_the_auc_that_evaluate_gives(embedded, shots):
    snapshot = StoreFolder(embedded.path).latest()
    options = StudyOptions("scans", ["signs"])
    (study,) = load_studies(open_datasets(snapshot, options), options, train=True, test=True)
    (curve,) = roc_curves(study, shots, runs=7)
    assert np.trapezoid(curve.true_positive_rate, curve.false_positive_rate) == pytest.approx(
        embedded.evaluate("scans", "signs", shots=shots, runs=7)["auc"][0].as_py()
    )


def test_each_of_three_classes_has_a_curve(three_classes):
    snapshot = StoreFolder(three_classes.path).latest()
    options = StudyOptions("three", ["trio"])
    (study,) = load_studies(open_datasets(snapshot, options), options, train=True, test=True)
    curves = list(roc_curves(study, 3, runs=4))
    areas = [np.trapezoid(one.true_positive_rate, one.false_positive_rate) for one in curves]
    assert [one.scored_class for one in curves] == ["sick", "well", "odd"]
    assert [one.auc for one in curves] == pytest.approx(areas)
    evaluated = three_classes.evaluate("three", "trio", shots=3, runs=4)
    assert np.mean(areas) == pytest.approx(evaluated["auc"][0].as_py())
