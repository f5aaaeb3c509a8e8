import numpy as np
import pytest

from lexiscope.jobs.embed import job
from lexiscope.store import index
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tables import INDEX_CODES
from support.files import DESCRIPTORS, noise, rows, save, value, write_descriptors

pytestmark = pytest.mark.slow

TEXTS = [text for texts in DESCRIPTORS.values() for text in texts]


@pytest.fixture
def grow(store, models, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "INDEXED_ABOVE", 400)
    monkeypatch.setattr(index, "_VECTORS_PER_FILE", 300)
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


def code_files(store):
    return {file.path for file in StoreFolder(store.path).latest().files_of(INDEX_CODES)}


def test_embed_keeps_the_index_up_once_there_are_enough_images(store, grow):
    state = "SELECT vectors, trained_on FROM indexes"
    grow(400)
    assert rows(store, state) == []
    assert store.neighbours("many", "0")["exact"][0].as_py()
    grow(500)
    first = code_files(store)
    grow(500)
    assert (rows(store, state), code_files(store)) == ([(500, 500)], first)
    grow(600)
    assert rows(store, state) == [(600, 500)]
    assert code_files(store) > first
    grow(1000)
    assert rows(store, state) == [(1000, 1000)]
    assert not code_files(store) & first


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


def test_an_index_that_is_too_poor_is_not_used(store, grow, monkeypatch, capsys):
    monkeypatch.setattr(index, "_SHORTLISTS", (5,))
    grow(500)
    assert "too low" in capsys.readouterr().err
    assert value(store, "SELECT greatest(image_recall, text_recall) FROM indexes") <= 0.5
    assert store.search("many", TEXTS[0])["exact"][0].as_py()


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
    for path in code_files(store):
        (store.path / path).write_text("damaged")
    assert "is damaged" in cli("neighbours", "many", "0").err
    models.forget()
    assert cli("embed", "--reindex").status == 0
    assert (ids(store.neighbours("many", "0")), models.loads) == (expected, [])
