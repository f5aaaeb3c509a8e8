import hashlib
import shutil

import pytest

import lexiscope
from lexiscope import LexiscopeError
from support.files import noise, rows, write
from support.nights import image_ids, write_config
from support.pictures import dicom


def clinic(root):
    for number in range(4):
        write(root / f"{number}.dcm", dicom(noise((root.name, number)), PatientID=f"P{number}"))
    return root


def groups(store, dataset):
    return rows(store, f"SELECT group_id FROM images WHERE dataset = '{dataset}' ORDER BY image_id")


def test_the_key_lies_outside_the_store_and_a_moved_store_finds_it(store, keys, tmp_path, capsys):
    store.add("first", clinic(tmp_path / "first"))
    (key,) = keys.iterdir()
    assert f"back up {key}" in capsys.readouterr().err
    assert key.stat().st_mode & 0o077 == keys.stat().st_mode & 0o077 == 0
    files = [path for path in store.path.rglob("*") if path.is_file()]
    assert not any(key.read_bytes().strip() in path.read_bytes() for path in files)
    moved = lexiscope.open(shutil.move(store.path, tmp_path / "moved"))
    moved.add("second", clinic(tmp_path / "second"))
    assert groups(moved, "first") == groups(moved, "second")


def test_with_the_key_lost_no_dataset_gets_a_new_one(store, keys, scans, tmp_path):
    store.add("first", clinic(tmp_path / "first"))
    kept = next(keys.iterdir()).rename(tmp_path / "backup")
    with pytest.raises(LexiscopeError, match="one patient would be counted as two"):
        store.add("second", clinic(tmp_path / "second"))
    assert list(keys.iterdir()) == []
    store.add("needs-no-key", scans)
    kept.rename(keys / "any name.key")
    store.add("second", tmp_path / "second")
    assert groups(store, "first") == groups(store, "second")


def test_an_erased_id_cannot_be_guessed_and_stays_out(catalogued, keys, scans):
    gone = "test/WELL/00.png"
    catalogued.remove("images", "scans", [gone])
    catalogued.compact(erase=True)
    tables = [rows(catalogued, f"FROM '{path}'") for path in catalogued.path.rglob("*.parquet")]
    assert hashlib.sha256(gone.encode()).hexdigest() not in str(tables)
    catalogued.add("scans", scans)
    assert gone not in image_ids(catalogued)
    shutil.rmtree(keys)
    with pytest.raises(LexiscopeError, match="removed images could be added again"):
        catalogued.add("scans", scans)


def test_a_dry_run_leaves_no_key(store, keys, models, tmp_path):
    clinic(tmp_path / "first")
    config = write_config(tmp_path, base='[[datasets]]\nname = "d"\nsource = "first"\n')
    assert "failed" not in store.run(config, dry_run=True)["outcome"].to_pylist()
    assert not keys.exists()


def test_a_folder_that_cannot_hold_the_key_is_named(store, keys, tmp_path):
    write(keys, "a file")
    with pytest.raises(LexiscopeError, match="set LEXISCOPE_KEYS"):
        store.add("first", clinic(tmp_path / "first"))
