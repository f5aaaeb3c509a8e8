import os
import random
import shutil

import pytest

import lexiscope
from lexiscope.jobs.images.loader import ImageInput, Loader, is_plainly_unchanged
from lexiscope.jobs.ingest.catalogue import update
from lexiscope.jobs.ingest.catalogue.source_state import SourceState
from support.files import manifest_of, noise, rows, save, write, write_tar


@pytest.fixture
def readings(monkeypatch):
    sources, read_source = [], update.read_source
    monkeypatch.setattr(
        update, "read_source", lambda *a, **k: sources.append(a[0]) or read_source(*a, **k)
    )
    return sources


@pytest.mark.parametrize("is_manifest", [False, True])
@pytest.mark.slow
def test_a_source_is_read_again_exactly_when_something_changed(
    store, scans, tmp_path, readings, monkeypatch, is_manifest
):
    thorough, generator = lexiscope.open(tmp_path / "thorough"), random.Random(0)
    options = {
        "concepts": write(tmp_path / "concepts.csv", "ID,CUIs\ntrain/SICK/00,a"),
        "metadata": write(tmp_path / "metadata.csv", "ID,age\ntrain/SICK/00,1"),
    }
    source = manifest_of(scans) if is_manifest else scans

    def some_image():
        return generator.choice(sorted(scans.glob("test/*/*.png")))

    def edit_and_hide_it(step):
        path = some_image()
        before = path.stat()
        os.utime(save(path, noise(step)), ns=(before.st_atime_ns, before.st_mtime_ns))

    def relisted(change):
        return lambda step: (change(step), is_manifest and manifest_of(scans))

    changes = [
        edit_and_hide_it,
        relisted(lambda step: save(scans / f"test/WELL/new{step}.png")),
        relisted(lambda step: some_image().unlink()),
        relisted(lambda step: some_image().rename(scans / f"test/SICK/moved{step}.png")),
        lambda step: write(options["concepts"], f"ID,CUIs\ntrain/SICK/00,c{step}"),
        lambda step: write(options["metadata"], f"ID,age\ntrain/SICK/00,{step}"),
        lambda step: options.update(relabel={"sick": f"ill{step}"}),
    ] * 2
    generator.shuffle(changes)
    for step, change in enumerate(changes, start=2):
        change(step)
        readings.clear()
        assert store.add("scans", source, **options) == store.add("scans", source)
        assert len(readings) == 1
        with monkeypatch.context() as patch:
            patch.setattr(SourceState, "unchanged_images", lambda _: 0)
            thorough.add("scans", source, **options)
        for view in ("FROM images ORDER BY ALL", "FROM concepts"):
            assert rows(store, view) == rows(thorough, view)


def test_a_missing_file_is_looked_for_every_time(store, scans, tmp_path):
    manifest = manifest_of(scans)
    (scans / "test/SICK/00.png").rename(tmp_path / "away.png")
    store.add("scans", manifest)
    (tmp_path / "away.png").rename(scans / "test/SICK/00.png")
    store.add("scans", manifest)
    assert rows(store, "FROM images WHERE content_hash IS NULL") == []


def test_a_shard_that_had_no_images_is_watched_too(store, tmp_path):
    pictures = [save(tmp_path / f"{name}.png").read_bytes() for name in "ab"]
    write_tar(tmp_path / "shards/0.tar", {"a.png": pictures[0]})
    for members, count in (({}, 1), ({"b.png": pictures[1]}, 2)):
        write_tar(tmp_path / "shards/1.tar", members)
        assert store.add("shards", tmp_path / "shards")["images"].to_pylist() == [count]


def test_a_removed_images_name_can_be_taken_by_another(store, scans):
    store.add("scans", scans)
    store.remove("images", "scans", ["test/SICK/00.png"])
    renamed = (scans / "test/SICK/00.png").rename(scans / "test/SICK/renamed.png")
    assert sum(store.add("scans", scans)["images"].to_pylist()) == 26
    save(renamed)
    assert sum(store.add("scans", scans)["images"].to_pylist()) == 27


def test_an_unchanged_source_still_takes_the_place_of_one_that_has_gone(store, tmp_path):
    for name in ("old", "new"):
        save(tmp_path / f"{name}/{name}.png", noise(0))
        store.add("moved", tmp_path / name)
    shutil.rmtree(tmp_path / "old")
    store.add("moved", tmp_path / "new", prune=True)
    assert rows(store, "SELECT image_id FROM images") == [("new.png",)]


def test_the_quick_look_at_a_file_agrees_with_its_fingerprint(tmp_path):
    path = str(save(tmp_path / "a.png"))
    fingerprint = Loader().settled_fingerprint(ImageInput(path, (), 0))
    assert is_plainly_unchanged(path, fingerprint)
    save(tmp_path / "a.png", noise(1))
    assert not is_plainly_unchanged(path, fingerprint)
