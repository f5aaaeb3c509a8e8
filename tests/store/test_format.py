"""A store as format version 1 wrote it, and what its views held. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import pytest

import lexiscope
from lexiscope.store.shape_phrases import SHAPE_PHRASES
from support.files import value, write_descriptors

FIXTURE = Path(__file__).with_name("format-1")
VIEWS = json.loads((FIXTURE / "views.json").read_text())


@pytest.fixture
def old(tmp_path):
    return lexiscope.open(shutil.copytree(FIXTURE / "store", tmp_path / "old"))


@pytest.mark.parametrize("view", VIEWS)
def test_it_opens_whole(old, view):
    columns = ", ".join(f'"{name}"::VARCHAR AS "{name}"' for name in VIEWS[view])
    query = f"SET TimeZone = 'UTC'; SELECT {columns} FROM {view} ORDER BY ALL"
    assert old.sql(query, model="tiny/a").to_pydict() == VIEWS[view]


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
