import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lexiscope import LexiscopeError
from lexiscope.queries.stats.cutoffs import RequiredRate
from lexiscope.queries.stats.folds import stratified_folds
from support.files import manifest_of, write_descriptors, write_table

METHODS = "selection,discriminant,sparse,propagated,probe"


@pytest.fixture
def wide(store, tmp_path):
    """Far more dimensions than shots, where any rule separates the images that it is fitted on."""

    def imported(images_per_patient=1, patients=1600):
        generator = np.random.default_rng(0)
        count = patients * images_per_patient
        patient = np.arange(count) // images_per_patient
        sick = patient % 2 == 0
        vectors = generator.normal(size=(count, 96))[patient]
        vectors += 0.1 * generator.normal(size=vectors.shape)
        vectors[sick, :4] += 0.7
        columns = (
            [f"{number:05d}" for number in range(count)],
            np.where(sick, "sick", "well").tolist(),
            np.where(np.arange(count) < count // 2, "train", "test").tolist(),
            [f"p{number}" for number in patient],
            vectors.tolist(),
        )
        header = ("id", "label", "split", "patient", "vector")
        path = write_table(tmp_path / "v.parquet", [header, *zip(*columns, strict=True)])
        phrases = {f"phrase {n}": generator.normal(size=96).tolist() for n in range(120)}
        texts = write_table(tmp_path / "t.parquet", [("descriptor", "vector"), *phrases.items()])
        store.import_vectors("wide", path, model="external:wide", texts=texts)
        store.import_descriptors(write_descriptors(tmp_path / "phrases.json", list(phrases)))
        return store

    return imported


@pytest.mark.parametrize("rate", ["sensitivity", "specificity"])
@pytest.mark.parametrize(("images_per_patient", "replace"), [(1, False), (1, True), (8, False)])
@pytest.mark.slow
def test_new_images_reach_the_rate(wide, rate, images_per_patient, replace):
    result = wide(images_per_patient).evaluate(
        "wide",
        method="discriminant",
        shots=20,
        bootstrap=0,
        positive="sick",
        replace=replace,
        **{rate: 0.9},
    )
    assert 0.87 <= result[rate][0].as_py() <= 0.97


@pytest.mark.slow
def test_every_method_reaches_the_rate(wide):
    options = {"shots": 20, "bootstrap": 0, "positive": "sick", "sensitivity": 0.9}
    result = wide(patients=4000).evaluate("wide", "phrases", method=METHODS, **options)
    assert result["sensitivity"].to_pylist() == [pytest.approx(0.92, abs=0.05)] * 5


def test_only_the_cutoff_changes(embedded):
    usual, required = (
        embedded.evaluate("scans", "signs", method=METHODS, shots=5, runs=3, **options)
        for options in ({}, {"sensitivity": 0.8})
    )
    assert usual["auc"] == required["auc"]
    assert usual["sensitivity"] != required["sensitivity"]


@given(st.integers(1, 99), st.integers(0, 500))
def test_the_rank_is_exact(percent, images):
    required = RequiredRate("sensitivity", percent / 100)
    assert required.rank(images) == (images + 1) * (100 - percent) // 100
    assert (required.rank(images) > 0) == (images >= required.min_images)


@pytest.mark.parametrize(("name", "second_worst"), [("sensitivity", 101), ("specificity", -83)])
def test_the_cutoff_is_at_the_kth_score_whatever_the_scale_of_a_fold(name, second_worst):
    """Each rule is the same but for its offset and its unit."""
    positive, rows = np.arange(38) < 19, np.arange(38)
    scores = np.where(positive, 100.0, -100.0) + rows % 19
    cutoff = RequiredRate(name, 0.9).cutoff(
        lambda fitted: scores * fitted.argmin() + scores + 1000 * fitted.argmin(),
        scores,
        rows,
        positive,
        stratified_folds(rows, positive),
    )
    assert cutoff == pytest.approx(second_worst, abs=0.9)


@given(st.lists(st.tuples(st.integers(0, 12), st.booleans())))
def test_folds_keep_units_together(images):
    units, positive = map(np.array, zip((0, True), (1, False), *images, strict=True))
    folds = stratified_folds(units, positive)
    assert len(set(zip(units, folds, strict=True))) == len(set(units))


def test_folds_are_stratified():
    positive = np.random.default_rng(0).permutation(50) < 10
    folds = stratified_folds(np.arange(50), positive)
    assert np.bincount(folds, positive).tolist() == [2] * 5
    assert np.bincount(folds).tolist() == [10] * 5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shots": 5, "sensitivity": 0.95}, "needs 19 shots or more"),
        ({"shots": 0, "sensitivity": 0.8}, "needs 4 shots or more"),
        ({"shots": 1, "sensitivity": 0.5}, "needs 2 shots or more"),
        ({"specificity": 0.9}, "needs 9 shots or more.* only 7 images of class 'well'"),
        ({"shots": 50, "replace": True, "specificity": 0.9}, "only 7 images"),
        ({"sensitivity": 1}, "below 1"),
    ],
)
@pytest.mark.parametrize("verb", ["evaluate", "select", "report"])
def test_too_few_shots_are_refused(embedded, tmp_path, monkeypatch, verb, options, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LexiscopeError, match=cause):
        getattr(embedded, verb)("scans", set="signs", **options)


@pytest.mark.slow
def test_default_shots_that_are_too_few_are_left_out(embedded, capsys, tmp_path):
    assert embedded.evaluate("scans", "signs", sensitivity=0.9)["shots"].to_pylist() == ["all"]
    assert "Left out shots 0, 1: --sensitivity 0.9 needs 9 shots" in capsys.readouterr().err
    embedded.report("scans", tmp_path / "r.html", sensitivity=0.8, runs=2, bootstrap=0)
    assert "Left out shots 0, 1, 2, 3: " in capsys.readouterr().err
    assert "zero-shot" not in (tmp_path / "r.html").read_text()


def test_a_class_from_one_patient_cannot_be_held_out(embedded, scans):
    def one_patient(records):
        return [[*r[:3], "p" if r[1:3] == ["SICK", "train"] else r[0]] for r in records]

    embedded.add("grouped", manifest_of(scans, one_patient))
    with pytest.raises(LexiscopeError, match=r"two or more groups.*'sick'"):
        embedded.select("grouped", "signs", sensitivity=0.8)
