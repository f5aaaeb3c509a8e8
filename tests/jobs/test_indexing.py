import re

import numpy as np
import pytest

import lexiscope
from lexiscope.jobs.embed import job
from lexiscope.store import index
from support.files import DESCRIPTORS, noise, rows, save, value, write_descriptors
from support.nights import assert_sound

pytestmark = pytest.mark.slow

TEXTS = [text for texts in DESCRIPTORS.values() for text in texts]


@pytest.fixture
def grow(store, models, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "INDEXED_ABOVE", 400)
    store.import_descriptors(write_descriptors(tmp_path / "signs.json"))

    def to(count):
        for number in range(count):
            if not (path := tmp_path / f"many/{number}.png").exists():
                save(path, noise(number, (8, 8)))
        store.add("many", tmp_path / "many")
        store.embed(workers=1)

    return to


def ids(table):
    return table["image_id"].to_pylist()


def files(store):
    return dict(rows(store, "SELECT vectors, path FROM index_files"))


def test_new_images_get_a_small_file_until_it_is_worth_merging(store, grow):
    grow(400)
    assert (files(store), rows(store, "FROM indexes")) == ({}, [])
    assert store.neighbours("many", "0")["exact"][0].as_py()
    grow(500)
    first = files(store)
    grow(500)
    assert files(store) == first
    for count, sizes in ((560, {500, 60}), (561, {500, 60, 1}), (580, {500, 80})):
        grow(count)
        assert (set(files(store)), files(store)[500]) == (sizes, first[500])
        assert value(store, "SELECT vectors FROM indexes") == count
        found, exact = (store.neighbours("many", "559", top=999, exact=e) for e in (False, True))
        assert found == exact
    store.pin("kept")
    grow(640)
    assert set(files(store)) == {640}
    store.compact(keep_days=0)
    assert len(list(store.path.rglob("*.faiss"))) == 3
    assert (
        not lexiscope.open(store.path, snapshot="kept").neighbours("many", "0")["exact"][0].as_py()
    )
    assert_sound(store)


def test_compaction_indexes_again_only_from_the_file_that_lost_vectors(store, grow):
    grow(500)
    grow(600)
    first = files(store)[500]
    store.remove("images", "many", [str(number) for number in range(500, 590)])
    assert len(store.neighbours("many", "0", top=999)) == 509
    store.compact(keep_days=0)
    assert (set(files(store)), files(store)[500]) == ({500, 10}, first)
    assert_sound(store)


def test_a_small_selection_is_searched_exactly(store, grow, tmp_path):
    grow(500)
    for number in range(0, 500, 20):
        save(tmp_path / f"few/{number}.png", noise(number, (8, 8)))
    store.add("few", tmp_path / "few")
    found, exact = (store.neighbours("many", "1", among="few", exact=e) for e in (False, True))
    assert found == exact


def test_the_guides_example_finds_what_search_does(store, grow, repository, tmp_path, monkeypatch):
    grow(500)
    grow(520)
    page = (repository / "docs/how-to/search-images.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.setenv("LEXISCOPE_STORE", str(store.path))
    exec(code.replace("chest", "many").replace("hazy shadowing", TEXTS[0]), names := {})
    assert names["found"] == ids(store.search("many", TEXTS[0], exact=True))


def test_its_recall_is_measured_and_holds_with_true_similarities(store, grow):
    grow(1000)
    assert value(store, "SELECT least(image_recall, text_recall) FROM indexes") >= 0.95
    hits = []
    searches = [(store.neighbours, str(n)) for n in range(8)] + [(store.search, t) for t in TEXTS]
    for verb, query in searches:
        rough, exact = (verb("many", query, exact=choice).to_pylist() for choice in (False, True))
        assert (rough[0]["exact"], exact[0]["exact"]) == (False, True)
        true = {row["image_id"]: row["similarity"] for row in exact}
        hits += [true.get(row["image_id"]) == row["similarity"] for row in rough]
    assert np.mean(hits) >= 0.95
    assert len(store.neighbours("many", "0", top=5000)) == 999


def test_texts_are_compared_exactly_until_the_index_is_tuned_on_some(store, grow, tmp_path):
    store.remove("set", "signs")
    grow(500)
    before = files(store)
    assert value(store, "SELECT text_recall FROM indexes") is None
    assert store.search("many", "new")["exact"][0].as_py()
    store.import_descriptors(write_descriptors(tmp_path / "more.json"))
    store.embed(workers=1)
    assert (value(store, "SELECT text_recall >= 0.98 FROM indexes"), files(store)) == (True, before)


def test_it_returns_no_stale_image_and_misses_none_that_it_lacks(
    store, grow, tmp_path, monkeypatch
):
    grow(500)
    removed, changed, *_ = ids(store.neighbours("many", "0"))
    (tmp_path / "many" / removed).unlink()
    save(tmp_path / "many" / changed, 255 - noise(0, (8, 8)))
    save(tmp_path / "many/twin.png", noise(0, (8, 8)) | 1)
    store.add("many", tmp_path / "many")
    monkeypatch.setattr(
        job, "maintain_index", lambda *_, **__: None
    )  # as if stopped just before it
    store.embed(workers=1)
    table = store.neighbours("many", "0")
    assert (ids(table)[0], table["exact"][0].as_py()) == ("twin.png", False)
    assert not {removed, changed} & set(ids(table))


def test_a_lost_index_is_rebuilt_from_the_vectors(cli, store, grow, models):
    grow(500)
    expected = ids(store.neighbours("many", "0"))
    (store.path / files(store)[500]).write_text("damaged")
    assert "is damaged" in cli("neighbours", "many", "0").err
    assert cli("neighbours", "many", "0", "--exact").status == 0
    models.forget()
    assert cli("embed", "--reindex").status == 0
    assert (ids(store.neighbours("many", "0")), models.loads) == (expected, [])
