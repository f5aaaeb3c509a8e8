"""A model with no text encoder: what it serves, what it refuses, and that nothing awaits it."""

import pytest

from support.encoder import IMAGE_ONLY
from support.files import make_figures, rows, value, write_descriptors
from support.nights import assert_sound, outcomes, write_config

pytestmark = pytest.mark.usefixtures("decoding_in_process")


@pytest.fixture
def store(store, models, scans, tmp_path):
    store.add("scans", scans)
    store.import_descriptors(write_descriptors(tmp_path / "signs.json"))
    store.embed(IMAGE_ONLY, workers=1)
    return store


def test_no_descriptor_awaits_it(store, models, tmp_path):
    store.import_descriptors(write_descriptors(tmp_path / "later.json", {"a": ["new words"]}))
    models.forget()
    assert store.embed()["descriptors"].to_pylist() == [0]
    assert not models.loads
    assert store.status().select(["kind", "pending"]).to_pylist() == [
        {"kind": "dataset", "pending": 0}
    ]
    assert rows(store, "SELECT DISTINCT status FROM descriptors") == [("unused",)]
    assert value(store, "SELECT count(*) FROM similarities") == 0
    store.compact()
    assert_sound(store)


def test_a_store_holds_both_kinds(store):
    store.embed("tiny/a", workers=1)
    assert rows(store, "SELECT DISTINCT status FROM descriptors") == [("embedded",)]
    assert rows(store, "SELECT model, count(*) FROM all_similarities GROUP BY ALL") == [
        ("tiny/a", 27 * 7)
    ]
    assert store.status()["pending"].to_pylist() == [0, 0, 0]
    assert len(store.evaluate("scans", "signs", shots=0, model="tiny/a")) == 1
    assert_sound(store)


def test_a_night_has_nothing_to_do(store, tmp_path):
    config = write_config(
        tmp_path,
    )
    store.import_descriptors(write_descriptors(tmp_path / "later.json", {"a": ["new words"]}))
    for dry_run in (True, False):
        assert ("embed", "up to date") in outcomes(store.run(config, dry_run=dry_run))


@pytest.mark.slow
def test_what_needs_no_text_works(store, cli, tmp_path):
    saved, page = tmp_path / "saved.json", tmp_path / "report.html"
    store.add("figures", tmp_path / "figures", concepts=make_figures(tmp_path / "figures"))
    store.embed(workers=1)
    for command in (
        "evaluate scans --shots 4 --runs 2",
        "evaluate scans --method discriminant --shots 4 --runs 2 --set signs",
        f"select scans --shots 4 --save {saved}",
        f"predict scans --classifier {saved}",
        "neighbours scans test/SICK/00.png",
        "audit scans",
        "concepts evaluate figures",
        f"export {tmp_path / 'parquet'}",
        f"export {tmp_path / 'npy'} --format npy",
        f"report scans --output {page}",
    ):
        outcome = cli(*command.split())
        assert outcome.status == 0, (command, outcome.err)
    assert IMAGE_ONLY in page.read_text()


def test_what_needs_text_is_refused(store, models, cli, tmp_path):
    models.forget()
    for command in (
        "evaluate scans --set signs",
        "evaluate scans --set signs --method sparse --shots 4",
        "search scans round",
        "neighbours --descriptor round",
        "neighbours scans test/SICK/00.png --set signs",
        "tsne scans --set signs",
        "variability scans --set signs",
        f"export {tmp_path / 'out'} --only similarities",
        f"report scans --set signs --output {tmp_path / 'report.html'}",
        "sql FROM/**/class_scores('scans','signs')",
    ):
        outcome = cli(*command.split())
        assert outcome.status == 1, (command, outcome.err)
        assert "image-only model" in outcome.err, command
    assert not models.loads
