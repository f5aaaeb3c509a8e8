"""A store that format 2 wrote, with DICOM patients, an erased id, masks and a copy."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import lexiscope
from lexiscope import LexiscopeError
from lexiscope.store.upkeep import migration
from support.files import noise, rows, value, write
from support.nights import assert_sound, image_ids, write_config
from support.pictures import dicom

FIXTURE = Path(__file__).with_name("format-2-with-files")
GROUPS = "SELECT group_id FROM images WHERE dataset = '{}' AND image_id < '3' ORDER BY image_id"


@pytest.fixture
def files(tmp_path):
    return shutil.copytree(FIXTURE / "files", tmp_path / "files")


@pytest.fixture
def old(tmp_path, keys, models):
    return lexiscope.open(shutil.copytree(FIXTURE / "store", tmp_path / "old"))


def find_files(store, files):
    for name in ("clinic", "lesions"):
        store.add(name, files / name, prune=True)


def test_the_first_commit_moves_the_key_out_and_patients_still_match(old, files, keys, capsys):
    key, groups = (old.path / "patient.key").read_bytes(), rows(old, GROUPS.format("clinic"))
    with pytest.raises(LexiscopeError, match="holds no images"):
        old.add("nothing", write(files / "empty/notes.md", "").parent)
    assert (old.path / "patient.key").exists()
    old.add("again", files / "clinic")
    assert not (old.path / "patient.key").exists()
    assert key in [path.read_bytes() for path in keys.iterdir()]
    assert "patient.key moves to" in capsys.readouterr().err
    assert rows(old, GROUPS.format("again")) == groups
    assert_sound(old)


def test_a_key_that_was_lost_before_is_refused_until_it_is_put_back(old, files, tmp_path):
    backup = (old.path / "patient.key").rename(tmp_path / "backup")
    old.pin("migrated")
    with pytest.raises(LexiscopeError, match="one patient would be counted as two"):
        old.add("again", files / "clinic")
    backup.rename(old.path / "patient.key")
    old.add("again", files / "clinic")
    assert rows(old, GROUPS.format("again")) == rows(old, GROUPS.format("clinic"))


def test_datasets_of_two_keys_are_not_taken_for_different_patients(store, models, tmp_path):
    for name, key in (("first", "aaaaaa"), ("second", "bbbbbb")):
        lines = ["path,label,split,patient"]
        for number in range(2):
            write(tmp_path / f"{name}{number}.dcm", dicom(noise((name, number))))
            lines.append(f"{name}{number}.dcm,{number},train,{key}-{number:020d}")
        store.add(name, write(tmp_path / f"{name}.csv", "\n".join(lines)))
    store.embed(workers=1)
    with pytest.raises(LexiscopeError, match="hashed with different keys"):
        store.evaluate(
            "first", method="discriminant", shots="all", test_dataset="second", test_split="train"
        )


def test_an_erased_id_is_keyed_and_stays_out(old, files):
    guess = hashlib.sha256(b"3.dcm").hexdigest()
    assert value(old, "SELECT name FROM removals") == guess
    find_files(old, files)
    old.compact(keep_days=0)
    assert guess not in str([rows(old, f"FROM '{path}'") for path in old.path.rglob("*.parquet")])
    assert "3.dcm" not in image_ids(old)
    old.remove("images", "clinic", ["3.dcm"], undo=True)
    old.add("clinic", files / "clinic")
    assert "3.dcm" in image_ids(old)


def test_it_keeps_its_framing_and_only_what_may_be_misread_is_embedded_again(old, files, models):
    assert old.embed(workers=1)["images"].to_pylist() == [0]  # its files are not where they were
    query = "SELECT image_id, vector FROM image_vectors"
    before = dict(rows(old, query))
    find_files(old, files)
    assert [old.embed(workers=1)["images"][0].as_py() for _ in range(2)] == [4, 0]
    changed = {name for name, vector in rows(old, query) if vector != before[name]}
    assert changed == {"0.dcm", "1.dcm", "2.dcm", "train/sick/0.png"}  # the last has a JPEG mask
    assert not value(old, "SELECT bool_or(pad) FROM images")
    assert_sound(old)


def test_its_figures_stay_until_embed_has_searched_it_for_copies(old, files, capsys):
    def leaked():
        return old.evaluate("lesions", "signs", shots="all")["leaked_images"][0].as_py()

    assert leaked() == 0
    assert "not yet searched for copies" in capsys.readouterr().err
    find_files(old, files)
    old.embed(workers=1)
    assert leaked() == 1
    assert "not yet searched for copies" not in capsys.readouterr().err


def test_large_files_get_their_crcs_but_not_in_a_dry_run(old, keys, monkeypatch, tmp_path):
    monkeypatch.setattr(migration, "MIN_BYTES_FOR_CRC_FILE", 0)
    before = sorted(old.path.rglob("*"))
    old.run(write_config(tmp_path, base=""), dry_run=True)
    assert (sorted(old.path.rglob("*")), keys.exists()) == (before, False)
    old.pin("migrated")
    files = list(old.path.glob("tables/similarities/*.parquet"))
    assert [path.with_suffix(".crc").exists() for path in files] == [True]


def test_a_version_1_classifier_is_marked_by_its_snapshot_while_that_lasts(old, files, tmp_path):
    old.select("lesions", "signs", save=(path := tmp_path / "classifier.json"))
    saved = json.loads(path.read_text())
    del saved["padded"], saved["training_images"]
    write(path, json.dumps(saved | {"version": 1}))
    (files / "lesions/train").rename(files / "lesions/valid")
    find_files(old, files)
    marked = old.predict("lesions", path).to_pydict()
    assert marked["in_training"] == [split == "valid" for split in marked["split"]]
    old.compact(keep_days=0)
    assert old.predict("lesions", path)["in_training"].null_count == 6
