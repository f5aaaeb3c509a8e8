"""Stores as each format version wrote them, and what their views held. Never regenerate them."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import lexiscope
from lexiscope.store import index
from lexiscope.store.descriptor_sets import SHAPE_PHRASES
from lexiscope.store.snapshot import FORMAT_VERSION
from support.files import value, write_descriptors
from support.nights import assert_sound

FIXTURE = Path(__file__).with_name("format-1")
VIEWS = json.loads((FIXTURE / "views.json").read_text())
SECOND = FIXTURE.with_name("format-2")
THIRD = FIXTURE.with_name("format-3")
FOURTH = FIXTURE.with_name("format-4")
FIFTH = FIXTURE.with_name("format-5")


def as_text(store, view, names):
    columns = ", ".join(f'"{name}"::VARCHAR AS "{name}"' for name in names)
    query = f"SET TimeZone = 'UTC'; SELECT {columns} FROM {view} ORDER BY ALL"
    return store.sql(query, model="tiny/a").to_pydict()


@pytest.fixture
def old(tmp_path):
    return lexiscope.open(shutil.copytree(FIXTURE / "store", tmp_path / "old"))


@pytest.mark.parametrize("view", VIEWS)
def test_it_opens_whole(old, view):
    assert as_text(old, view, VIEWS[view]) == VIEWS[view]


def test_it_can_be_extended_and_analysed(old, models, tmp_path):
    old.import_descriptors(write_descriptors(tmp_path / "more.json", ["hazy patch", "new"]))
    old.embed()
    shape_phrases = [text for texts in SHAPE_PHRASES.values() for text in texts]
    assert (models.images, models.texts) == ([], ["new", *shape_phrases] * 2)
    assert value(old, "SELECT count(*) FROM all_similarities") == 2 * 7 * (4 + 7)
    (row,) = old.evaluate("example", "signs", shots="all", model="tiny/b").to_pylist()
    assert (row["train_images"], row["test_images"], row["failed_images"]) == (5, 2, 1)


def test_a_version_1_classifier_scores_as_it_did(old):
    table = old.predict("example", FIXTURE.with_name("classifier-1.json"), splits="test")
    assert table["score"].to_pylist() == pytest.approx([-0.148215, 0.151281], abs=1e-6)
    assert table["in_training"].to_pylist() == [False, False]


@pytest.fixture
def second(tmp_path):
    """It has every table, a pin, merged tiles and an index."""
    return lexiscope.open(shutil.copytree(SECOND / "store", tmp_path / "second"))


@pytest.mark.parametrize("snapshot", [None, "paper"])
@pytest.mark.parametrize("fixture", [SECOND, THIRD, FOURTH, FIFTH], ids=["2", "3", "4", "5"])
def test_later_versions_open_whole(fixture, snapshot):
    store = lexiscope.open(fixture / "store", snapshot=snapshot)
    views = json.loads((fixture / "views.json").read_text())[snapshot or "newest"]
    for view, expected in views.items():
        columns = expected["columns"].split()
        held = as_text(store, view, columns)
        checksum = hashlib.sha256(json.dumps(held).encode()).hexdigest()
        assert (len(held[columns[0]]), checksum) == (expected["rows"], expected["sha256"]), view
    assert_sound(store)


def test_version_2_holds_the_same_after_its_migration(second):
    views = json.loads((SECOND / "views.json").read_text())["newest"]
    del views["removals"]  # its hashes get a key
    del views["indexes"]
    before = {view: as_text(second, view, own["columns"].split()) for view, own in views.items()}
    second.pin("migrated")
    assert {view: as_text(second, view, held) for view, held in before.items()} == before


def test_an_index_of_product_codes_gives_way_to_a_faiss_file(second, models, monkeypatch, capsys):
    monkeypatch.setattr(index, "INDEXED_ABOVE", 100)
    found = ["image_id", "similarity"]
    before = second.neighbours("many", "0").select(found)
    assert "`lexiscope compact` adds them" in capsys.readouterr().err
    second.pin("paper", remove=True)
    assert (len(second.sql("FROM indexes")), len(second.sql("FROM index_files"))) == (0, 0)
    second.compact(keep_days=0)
    assert not list(second.path.glob("tables/index_codes/*"))
    assert (len(second.sql("FROM index_files")), models.loads) == (1, [])
    assert second.neighbours("many", "0", top=999).select(found)[:10] == before
    assert_sound(second)


def test_version_3_finds_its_keys_and_a_version_2_classifier_scores_as_it_did(tmp_path, keys):
    shutil.copytree(THIRD / "keys", keys)
    store = lexiscope.open(shutil.copytree(THIRD / "store", tmp_path / "third"))
    table = store.predict("lesions", FIXTURE.with_name("classifier-2.json"))
    assert table["score"].to_pylist()[:3] == pytest.approx([0.723505, 0.467232, 0.695663], abs=1e-6)
    assert table["in_training"].to_pylist() == [False, False, False, True, False, True]
    store.add("clinic", FIXTURE.with_name("format-2-with-files") / "files/clinic", prune=True)
    assert value(store, "SELECT count(group_id) FROM images") == 3


def test_version_3_holds_the_same_after_its_migration(tmp_path):
    store = lexiscope.open(shutil.copytree(THIRD / "store", tmp_path / "third"))
    views = json.loads((THIRD / "views.json").read_text())["newest"]
    before = {view: as_text(store, view, own["columns"].split()) for view, own in views.items()}
    store.pin("migrated")
    assert {view: as_text(store, view, held) for view, held in before.items()} == before
    assert value(store, "SELECT count(volume) + count(slice) FROM images") == 0


def test_version_2_can_be_searched_extended_and_erased(second, models, tmp_path):
    assert len(second.neighbours("many", "0")) == 10
    second.import_descriptors(write_descriptors(tmp_path / "more.json", ["new"]))
    assert second.embed()["descriptors"].to_pylist() == [1]
    assert second.compact(erase=True)["ended_pins"].to_pylist() == [["paper"]]
    assert_sound(second)


def test_each_version_can_be_compacted_and_has_a_fixture(old):
    before = as_text(old, "similarities", VIEWS["similarities"])
    old.compact(keep_days=0)
    assert as_text(old, "similarities", VIEWS["similarities"]) == before
    assert_sound(old)
    assert FIXTURE.with_name(f"format-{FORMAT_VERSION}").is_dir()
