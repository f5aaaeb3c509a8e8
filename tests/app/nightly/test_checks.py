"""A night's row in `nights`, and its alarm."""

import shutil

import numpy as np
import pytest

import lexiscope
from lexiscope.nightly.steps import Steps
from lexiscope.queries.data.training_images import TrainingRecord
from support.files import noise, rows, save, value, write
from support.nights import assert_sound, outcomes
from support.simulated import import_patients, patients

pytestmark = pytest.mark.slow

EVALUATION = '[[evaluations]]\ndataset = "people"\nclassifier = "c.json"\n'
PREDICTION = '[[predictions]]\ndataset = "people"\nclassifier = "c.json"\noutput = "p.csv"\n'


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    store = lexiscope.open(folder / "store", quiet=True)
    import_patients(store, "people", patients(200, separation=4))
    store.select("people", save=folder / "c.json")
    return folder


@pytest.fixture
def night(fitted, cli, tmp_path):
    """Runs this file, and gives the exit status and the lines of its checks."""
    shutil.copytree(fitted, tmp_path, dirs_exist_ok=True)

    def run(text=EVALUATION, *options):
        outcome = cli("run", write(tmp_path / "lexiscope.toml", text), *options)
        return outcome.status, [line for line in outcome.out.splitlines() if line[:5] == "check"]

    return run


def add(store, count, prefix, *, strange=False, dataset="people", **changes):
    columns = patients(count, seed=ord(prefix), prefix=prefix, separation=4)
    columns["split"] = ["test"] * len(columns["id"])
    if strange:
        columns["vector"] = (np.array(columns["vector"]) - 4).tolist()
    columns |= {name: list(map(change, columns[name])) for name, change in changes.items()}
    import_patients(store, dataset, columns)
    return len(columns["id"])


def test_each_night_with_something_new_has_one_row_with_the_figures_of_evaluate(
    night, store, tmp_path
):
    text = PREDICTION + EVALUATION + 'output = "e.csv"\nfloor = {auc = 0.8}'
    assert "to do" in night(text, "--dry-run")[1][0]
    assert night(text)[0] == 0
    count = add(store, 20, "q")
    assert night(text)[0] == 0
    idle = outcomes(store.run(tmp_path / "lexiscope.toml"))
    assert {(step, "up to date") for step in ("predict", "evaluate", "check")} <= set(idle)
    first, second = store.sql("FROM nights ORDER BY checked_at").to_pylist()
    assert (first["new_images"], second["new_images"], second["new_cases"]) == (0, count, 20)
    assert sum(dict(second["predicted"]).values()) == count
    (row,) = store.evaluate("people", classifier=tmp_path / "c.json").to_pylist()
    assert dict(second["figures"]).items() <= row.items()
    assert (second["auc"], second["drifted"]) == (row["auc"], False)


def test_drift_is_an_alarm_once_even_on_the_first_night_and_beside_a_failed_step(night, store):
    add(store, 10, "q", strange=True, dataset="elsewhere")  # so that their vectors are not new
    add(store, 10, "q", strange=True, label=lambda _: "benign")
    status, (line,) = night(EVALUATION + 'output = "e.csv"')
    assert status == 4
    assert "10 of 10 new cases are unlike the training images" in line
    assert night(EVALUATION + 'ignore_labels = ["benign"]')[0] == 0
    add(store, 10, "r")
    assert night(EVALUATION + 'ignore_labels = ["benign"]')[0] == 0
    assert value(store, "SELECT count(new_figures['auc']) FROM nights") == 1


def test_a_prediction_is_checked_unless_that_is_turned_off(night, store):
    add(store, 10, "q", strange=True)
    assert night(PREDICTION + "drift = false")[0] == 0
    add(store, 10, "r", strange=True)
    assert night(PREDICTION)[0] == 4


def test_nights_that_are_too_small_are_compared_together(night, store):
    add(store, 1, "q", strange=True)
    status, (line,) = night()
    assert (status, "too few" in line) == (0, True)
    add(store, 1, "r", strange=True)
    assert night()[0] == 4


def test_one_bad_night_is_below_the_floor_though_the_whole_is_not(night, store):
    add(store, 16, "q", label={"class 0": "class 1", "class 1": "class 0"}.get)
    status, (line,) = night(EVALUATION + "floor = {accuracy = 0.7}")
    assert (status, "accuracy on the new images is 0." in line) == (4, True)
    assert value(store, "SELECT accuracy FROM nights") > 0.7
    assert night(EVALUATION + "floor = {accuracy = 0.99}")[0] == 4


def test_a_few_cases_of_one_class_do_not_hide_the_errors_on_another(night, store):
    add(store, 12, "q", label={"class 0": "class 1", "class 1": "class 0"}.get)  # 8 and 4 cases
    status, (line,) = night(EVALUATION + "floor = {sensitivity = 0.6}")
    assert (status, "sensitivity on the new images is 0." in line) == (4, True)


def test_the_images_of_a_night_that_failed_are_measured_when_it_is_mended(night, store):
    floor = EVALUATION + "floor = {accuracy = 0.7}\n"
    add(store, 16, "q", label={"class 0": "class 1", "class 1": "class 0"}.get)
    add(store, 1, "r", label=lambda _: "misspelt")
    assert night(floor)[0] == 1
    assert night(floor + 'ignore_labels = ["misspelt", "not there yet"]')[0] == 4


def test_strange_images_never_become_the_reference(night, store, monkeypatch):
    monkeypatch.setattr(TrainingRecord, "stored_rows", lambda _: None)
    for prefix in "qr":
        add(store, 30, prefix, strange=True)
        status, (line,) = night()
        assert (status, "unlike the earlier images" in line) == (4, True)


def test_a_floor_that_cannot_be_measured_is_a_failure(night, store):
    add(store, 5, "q", label=lambda _: "misspelt")
    for cause in ("misspelt", "still missing"):
        status, (line,) = night(PREDICTION + "floor = {auc = 0.7}")
        assert (status, cause in line) == (1, True)
    assert value(store, "SELECT count(*) FROM nights") == 1


def test_the_alarm_of_a_stopped_night_is_raised_on_the_next(night, store, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    add(store, 10, "q", strange=True)
    with monkeypatch.context() as patch:
        patch.setattr(Steps, "compact", stop)
        assert night()[0] == 130
    assert [night()[0], night()[0]] == [4, 0]
    assert rows(store, "SELECT alarm, unreported FROM nights") == [(True, False)]


def test_phrases_are_named_and_the_rows_follow_the_store(embedded, scans, tmp_path):
    embedded.select("scans", "signs", save=tmp_path / "c.json")
    save(scans / "test/SICK/new.png", noise(999))
    embedded.add("scans", scans)
    text = EVALUATION.replace("people", "scans") + "floor = {specificity = 1, sensitivity = 1}"
    steps = embedded.run(write(tmp_path / "lexiscope.toml", text)).to_pylist()
    (detail,) = (step["detail"] for step in steps if step["outcome"] == "alarm")
    phrases = dict(value(embedded, "SELECT phrases FROM nights"))
    assert phrases
    assert all(repr(phrase) in detail for phrase in phrases)
    embedded.remove("images", "scans", ["test/SICK/new.png"])
    embedded.compact(erase=True)
    assert rows(embedded, "SELECT new_images, phrases, predicted FROM nights") == [(1, None, None)]
    embedded.remove("dataset", "scans")
    assert rows(embedded, "FROM nights") == []
    assert_sound(embedded)
