import pytest

import lexiscope
from lexiscope import LexiscopeError
from lexiscope.jobs.ingest.catalogue import update
from lexiscope.store.folder import StoreFolder
from lexiscope.store.writer import writing
from support.files import manifest_of, noise, save, write
from support.pictures import dicom


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("options", [{}, {"test_fraction": 0.3}])
def test_it_counts_as_the_real_add_and_writes_nothing(store, keys, tmp_path, capsys, options):
    for number in range(6):
        write(tmp_path / f"d/{number}.dcm", dicom(noise(number), PatientID=f"P{number // 2}"))
    before = contents(tmp_path)
    counts = store.add("d", tmp_path / "d", dry_run=True, **options)
    assert contents(tmp_path) == before
    notes = capsys.readouterr().err
    assert "Groups: 3" in notes
    assert "secret key" not in notes
    assert counts == store.add("d", tmp_path / "d", **options)


def test_it_needs_no_lock_and_refuses_what_the_real_add_would(store, scans):
    store.add("d", scans)
    for path in scans.glob("test/*/*.png"):
        path.unlink()
    with writing(StoreFolder(store.path)):
        before = contents(store.path)
        with pytest.raises(
            LexiscopeError, match=f"missing.* --prune --dry-run --store {store.path}$"
        ):
            store.add("d", scans, dry_run=True)
        assert sum(store.add("d", scans, dry_run=True, prune=True)["images"].to_pylist()) == 16
        assert contents(store.path) == before


def test_it_reads_no_image_of_a_new_dataset_but_misses_none(store, scans, tmp_path, monkeypatch):
    monkeypatch.setattr(update, "identify", None)
    assert sum(store.add("d", manifest_of(scans), dry_run=True)["images"].to_pylist()) == 27
    with pytest.raises(LexiscopeError, match="none of the images"):
        store.add("d", write(tmp_path / "empty/m.csv", "path\na.png"), dry_run=True)


@pytest.mark.slow
def test_it_draws_a_preview_that_is_asked_for(store, tmp_path):
    save(tmp_path / "d/a.png")
    store.add("d", tmp_path / "d", dry_run=True, preview=tmp_path / "dry.png")
    assert not store.path.exists()
    store.add("d", tmp_path / "d", preview=tmp_path / "real.png")
    assert (tmp_path / "dry.png").read_bytes() == (tmp_path / "real.png").read_bytes()


@pytest.mark.slow
def test_the_nightly_file_has_it_too(scans, tmp_path, models):
    text = '[[datasets]]\nname = "d"\nsource = "scans"\ndry_run = true'
    store = lexiscope.open(tmp_path / "store")
    step = store.run(write(tmp_path / "lexiscope.toml", text)).to_pylist()[0]
    assert (step["outcome"], dict(step["counts"])["images"]) == ("to do", 27)
    assert not store.sql("FROM images")
