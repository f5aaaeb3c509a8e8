import json
import shutil

import pytest

import lexiscope
from lexiscope.store.folder import StoreFolder
from lexiscope.store.writer import writing
from support.files import make_figures, rows, save, value, write, write_descriptors
from support.nights import CONFIG, contents, outcomes, write_config

OUTPUTS = """
[[predictions]]
dataset = "scans"
classifier = "classifier.json"
output = "out/predictions.csv"
[[reports]]
dataset = "scans"
output = "out/report.html"
shots = [0]
bootstrap = 0
"""
GENERATION = """
[[generations]]
name = "gpt"
subject = "scans"
classes = ["sick", "well"]
sets = 2
count = 2
"""


@pytest.fixture
def config(scans, models, tmp_path):
    write_descriptors(tmp_path / "signs.json")
    return write_config(tmp_path)


def done(steps):
    assert "failed" not in steps["outcome"].to_pylist(), steps["detail"]
    return [step for step, outcome in outcomes(steps) if outcome == "done" and step != "compact"]


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_run_gives_what_the_commands_do_from_any_folder(config, embedded, tmp_path, monkeypatch):
    monkeypatch.chdir("/")
    nightly = lexiscope.open()
    assert done(nightly.run(write_config(tmp_path, base=CONFIG.replace('"store"', '"night"'))))
    assert nightly.path == tmp_path / "night"
    assert contents(nightly) == contents(embedded)


@pytest.mark.slow
def test_each_night_does_only_what_is_new(config, store, models, llm, scans, tmp_path):
    llm.classes = ("sick", "well")
    assert done(store.run(write_config(tmp_path, GENERATION))) == [
        "add",
        "import",
        "generate",
        "embed",
    ]
    store.select("scans", "signs", save=tmp_path / "classifier.json")
    write_config(tmp_path, GENERATION + OUTPUTS)
    assert done(store.run(config)) == ["predict", "report", "check"]
    models.forget()
    assert (done(store.run(config)), models.loads, len(llm.requests)) == ([], [], 2)

    (tmp_path / "out/predictions.csv").write_text("spoilt")
    assert done(store.run(config)) == ["predict"]
    store.select("scans", "signs", shots=2, save=tmp_path / "classifier.json")
    assert done(store.run(config)) == ["predict", "check"]
    save(scans / "test/SICK/new.png")
    assert done(store.run(config)) == ["add", "embed", "predict", "report", "check"]
    assert len(models.images) == 1
    assert "test/SICK/new.png" in (tmp_path / "out/predictions.csv").read_text()


@pytest.mark.slow
def test_concepts_are_predicted_into_a_submission(store, models, tmp_path):
    make_figures(tmp_path / "figures")
    text = """
    [[datasets]]
    name = "figures"
    source = "figures"
    concepts = ["train.csv", "test.csv"]
    [[predictions]]
    dataset = "figures"
    method = "knn"
    output = "submission.csv"
    """
    config = write_config(tmp_path, base=text)
    assert done(store.run(config)) == ["add", "embed", "predict"]
    scored = store.concepts.score(tmp_path / "submission.csv", tmp_path / "test.csv")
    assert scored["f1"][0].as_py() > 0.7
    assert done(store.run(config)) == []
    store.remove("dataset", "figures")
    store.remove("dataset", "figures", undo=True)
    assert done(store.run(config)) == ["add", "predict"]
    assert value(store, "SELECT count(DISTINCT image_id) FROM predictions") == 16


@pytest.mark.parametrize("cause", ["unmounted", "set", "model"])
def test_a_report_is_skipped_where_it_would_mislead(embedded, models, scans, tmp_path, cause):
    config = write_config(tmp_path, '[[reports]]\ndataset="scans"\nset="s*"\noutput="r.html"')
    if cause == "unmounted":
        scans.rename(tmp_path / "away")
    else:
        embedded.remove(cause, {"set": "signs", "model": "tiny/a"}[cause])
    steps = dict(outcomes(embedded.run(config)))
    assert (steps["report"], steps["embed"] == "failed", models.loads) == ("skipped", False, [])


def test_a_failed_step_costs_no_other_and_shows_in_the_status(config, cli, store, tmp_path):
    write_config(tmp_path, '[[datasets]]\nname = "gone"\nsource = "unmounted"')
    outcome = cli("run", config, "--format", "json")
    assert outcome.status == 1
    assert [row["outcome"] for row in json.loads(outcome.out)][:4] == [
        "done",
        "failed",
        "done",
        "done",
    ]
    assert value(store, "SELECT count(*) FROM similarities") == 27 * 7
    (run,) = store.sql("FROM runs WHERE job = 'run'").to_pylist()
    assert (run["outcome"], dict(run["counts"])["embed images"]) == ("failed", 27)
    assert "unmounted does not exist" in run["problem"]
    assert {"add scans", "import signs", "embed", "compact"} <= dict(run["stage_seconds"]).keys()
    assert "\r" not in outcome.err
    assert "\x1b" not in outcome.err


def test_a_new_bad_file_shows_once_in_the_status(config, cli, scans):
    write(scans / "test/SICK/bad.png", "no image")
    assert [cli("run", config).status for _ in range(2)] == [3, 0]


def test_an_option_that_leaves_the_file_is_dropped(config, store, scans, tmp_path):
    store.add("scans", scans, pad=True)
    state = "SELECT count(DISTINCT label), bool_and(pad) FROM images"
    with_option = CONFIG.replace('source = "scans"', 'source = "scans"\nignore_labels = ["well"]')
    store.run(write_config(tmp_path, base=with_option))
    assert rows(store, state) == [(1, True)]
    store.run(write_config(tmp_path))
    assert rows(store, state) == [(2, True)]


def test_a_dry_run_foretells_the_night_and_changes_nothing(config, store, models, scans, tmp_path):
    def rehearsed():
        models.forget()
        before = files_in(tmp_path)
        steps = {row["step"]: row for row in store.run(config, dry_run=True).to_pylist()}
        assert (files_in(tmp_path), models.loads) == (before, [])
        return steps

    for images in (27, 1):
        foretold = rehearsed()["embed"]
        real = store.run(config).to_pylist()[2]
        assert (foretold["outcome"], foretold["counts"]) == ("to do", real["counts"])
        assert foretold["disk_bytes"] >= images * 7 * 4
        assert rehearsed()["embed"]["outcome"] == "up to date"
        save(scans / "test/SICK/new.png")


def test_a_dry_run_asks_no_llm_and_fails_where_the_disk_is_too_small(
    config, cli, llm, tmp_path, monkeypatch
):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    outcome = cli("run", write_config(tmp_path, GENERATION), "--dry-run", "--format", "json")
    steps = {row["step"]: row["outcome"] for row in json.loads(outcome.out)}
    assert (outcome.status, steps["generate"], steps["disk"]) == (1, "to do", "failed")
    assert not llm.requests


def test_a_second_writer_is_told_who_has_the_lock(config, cli, store):
    with writing(StoreFolder(store.path)):
        outcome = cli("run", config)
        assert cli("run", config, "--dry-run").status == 0
    assert outcome.status == 1
    assert "process " in outcome.err
    assert "since" in outcome.err
