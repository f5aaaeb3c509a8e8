import os
import shutil
import threading
from concurrent.futures import wait

import numpy as np
import pytest

from lexiscope import LexiscopeError
from lexiscope.jobs.embed import commits, engine, failures
from lexiscope.jobs.images import loader
from lexiscope.store.folder import StoreFolder
from support.encoder import image_vector
from support.files import noise, rows, save, value, write, write_descriptors

STATUSES = "SELECT status, count(*) FROM images GROUP BY 1 ORDER BY 1"


def counts(store, *names, **options):
    (row,) = store.embed(workers=1, **options).to_pylist()
    return tuple(row[name] for name in names or ("images", "descriptors", "similarities"))


def test_each_vector_is_filed_under_its_own_image(store, models, tmp_path):
    pictures = {f"{number}.png": noise(number, (8, 8)) for number in range(70)}
    for name, pixels in pictures.items():
        save(tmp_path / "flat" / name, pixels)
    write(tmp_path / "flat/33-bad.png", "no image")
    store.add("d", tmp_path / "flat")
    store.embed(workers=2)
    stored = dict(rows(store, "SELECT image_id, vector FROM image_vectors"))
    assert stored.keys() == pictures.keys()
    for name, pixels in pictures.items():
        np.testing.assert_array_equal(stored[name], image_vector("tiny/a", pixels))


def test_a_second_run_loads_no_model_and_opens_no_image(embedded, models, monkeypatch):
    monkeypatch.setattr(loader.Loader, "read", lambda _, path: pytest.fail(f"{path} was opened"))
    assert counts(embedded) == (0, 0, 0)
    assert (models.loads, models.images, models.texts) == ([], [], [])


def test_one_new_image_costs_one(embedded, models, scans):
    save(scans / "test/WELL/new.png")
    embedded.add("scans", scans)
    assert counts(embedded) == (1, 0, 7)
    assert (len(models.images), models.texts) == (1, [])


def test_one_new_descriptor_costs_one_even_with_the_images_gone(embedded, models, scans, tmp_path):
    shutil.rmtree(scans)
    classes = {"a": ["hazy patch", "brand new"], "b": ["brand new"]}
    embedded.import_descriptors(write_descriptors(tmp_path / "more.json", classes))
    assert counts(embedded) == (0, 1, 27)
    assert (models.images, models.texts) == ([], ["brand new"])
    assert rows(embedded, STATUSES) == [("embedded", 27)]


def test_renaming_copying_relabelling_and_touching_cost_nothing(embedded, models, scans):
    (scans / "train/SICK").rename(scans / "train/ILL")
    shutil.copy(scans / "test/SICK/00.png", scans / "test/WELL/copy.png")
    (scans / "test/WELL/00.png").touch()
    embedded.add("scans", scans)
    embedded.add("again", scans)
    assert rows(embedded, STATUSES) == [("embedded", 56)]
    assert counts(embedded) == (0, 0, 0)
    assert models.loads == []


def test_copies_share_one_pass_through_the_model(store, models, tmp_path):
    for name in ("x/a.png", "y/b.png"):
        save(tmp_path / "twins" / name, noise(1))
    store.add("d", tmp_path / "twins")
    store.embed()
    assert (len(models.images), value(store, "SELECT count(*) FROM image_vectors")) == (1, 2)


def test_a_changed_file_is_embedded_again_even_at_the_same_size_and_time(store, models, tmp_path):
    path = save(tmp_path / "flat/a.bmp", noise(1, (8, 8)))
    store.add("d", path.parent)
    store.embed()
    before = path.stat()
    save(path, noise(2, (8, 8)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert counts(store, "images") == (1,)
    expected = image_vector("tiny/a", noise(2, (8, 8)))
    np.testing.assert_array_equal(value(store, "SELECT vector FROM image_vectors"), expected)


def test_a_new_mask_or_margin_is_embedded_again(store, models, tmp_path):
    save(tmp_path / "a.png", noise(1, (40, 40)))
    mask = np.zeros((40, 40), bool)
    mask[10:14, 20:24] = True
    save(tmp_path / "m.png", mask)
    manifest = write(tmp_path / "m.csv", "path,mask\na.png,m.png\n")
    store.add("d", manifest, margin=2)
    store.embed()
    np.testing.assert_array_equal(models.images[-1][0], noise(1, (40, 40))[8:16, 18:26])
    save(tmp_path / "m.png", mask.T.copy())
    store.embed()
    np.testing.assert_array_equal(models.images[-1][0], noise(1, (40, 40))[18:26, 8:16])
    store.add("d", manifest, margin=3)
    assert counts(store, "images") == (1,)
    store.add("d", manifest, margin=2)
    assert counts(store, "images") == (0,)


def test_a_bad_file_is_a_row_and_is_retried_only_when_something_changes(
    embedded, models, scans, monkeypatch
):
    tried, decode_all = [], engine.Decoders.decode_all

    def recording(decoders, tasks):
        tried.append(list(tasks))
        return decode_all(decoders, tried[-1])

    monkeypatch.setattr(engine.Decoders, "decode_all", recording)
    bad = write(scans / "test/SICK/bad.png", "")
    embedded.add("scans", scans)
    assert counts(embedded, "failed", "new_failures") == (1, 1)
    assert rows(embedded, "SELECT dataset, path, reason FROM failures") == [
        ("scans", str(bad), "empty file")
    ]
    assert counts(embedded, "failed", "new_failures") == (1, 0)
    assert len(tried) == 1
    monkeypatch.setattr(failures, "_DECODER", "a later release")
    assert counts(embedded, "failed", "new_failures") == (1, 0)
    assert [len(tasks) for tasks in tried] == [1, 1]
    assert models.loads == []
    save(bad)
    assert counts(embedded, "images", "failed") == (1, 0)
    assert rows(embedded, "FROM failures") == []


def test_a_transient_fault_is_retried(embedded, scans, tmp_path):
    (scans / "test/SICK/link.png").symlink_to(tmp_path / "later.png")
    os.mkfifo(scans / "test/SICK/pipe.png")
    embedded.add("scans", scans)
    assert counts(embedded, "new_failures") == (2,)
    assert rows(embedded, "SELECT reason FROM failures ORDER BY 1") == [
        ("broken link",),
        ("cannot be read: not a regular file",),
    ]
    save(tmp_path / "later.png")
    assert counts(embedded, "images", "failed", "new_failures") == (1, 1, 0)
    assert rows(embedded, STATUSES) == [("embedded", 28), ("failed", 1)]


def test_a_missing_mask_names_both_files(store, models, tmp_path):
    save(tmp_path / "a.png")
    store.add("d", write(tmp_path / "m.csv", "id,path,mask\n1,a.png,\n2,a.png,gone.png\n"))
    store.embed()
    reason = f"mask {tmp_path}/gone.png of {tmp_path}/a.png: file not found"
    assert rows(store, "SELECT image_id, reason FROM failures") == [("2", reason)]


def test_a_changed_image_never_keeps_its_old_vector_for_want_of_a_mask(store, models, tmp_path):
    image, mask, _ = (save(tmp_path / "flat" / name) for name in ("a.png", "a_mask.png", "b.png"))
    store.add("d", image.parent)
    store.embed()
    save(image, noise("other"))
    mask.unlink()
    assert counts(store, "new_failures") == (1,)
    assert rows(store, "SELECT image_id FROM image_vectors") == [("b.png",)]


def test_an_unmounted_source_stays_pending_instead_of_failing(catalogued, models, scans, tmp_path):
    catalogued.add("other", save(tmp_path / "other/a.png").parent)
    scans.rename(tmp_path / "away")
    with pytest.raises(LexiscopeError, match=f"no file of {scans} can be read"):
        catalogued.embed()
    assert rows(catalogued, STATUSES) == [("embedded", 1), ("pending", 27)]
    (tmp_path / "away").rename(scans)
    assert counts(catalogued, "images", "failed") == (27, 0)


def test_a_vector_that_is_not_finite_fails_its_image(catalogued, models):
    models.spoil = lambda vectors: np.vstack([vectors[:1] * np.nan, vectors[1:]])
    assert counts(catalogued, "images", "failed") == (20, 7)
    assert value(catalogued, "SELECT bool_and(isfinite(similarity)) FROM similarities")
    models.spoil = lambda vectors: vectors
    assert counts(catalogued, "images", "failed") == (7, 0)


def test_other_weights_under_a_used_name_are_refused(embedded, models, tmp_path):
    embedded.import_descriptors(write_descriptors(tmp_path / "more.json", ["new"]))
    models.weights_hash = "retrained"
    with pytest.raises(LexiscopeError, match="weights_hash is retrained, not original"):
        embedded.embed()
    assert models.texts == []


def test_a_bare_embed_updates_every_model(embedded, scans):
    embedded.embed("tiny/b")
    save(scans / "test/WELL/new.png")
    embedded.add("scans", scans)
    assert embedded.embed().select(["model", "images"]).to_pydict() == {
        "model": ["tiny/a", "tiny/b"],
        "images": [1, 1],
    }


def test_long_text_is_embedded_marked_and_reported(embedded, tmp_path, capsys):
    embedded.import_descriptors(write_descriptors(tmp_path / "long.json", ["word " * 11 + "end"]))
    assert counts(embedded, "descriptors", "truncated") == (1, 1)
    assert "Truncated" in capsys.readouterr().err
    assert rows(embedded, "SELECT set_name FROM descriptors WHERE truncated") == [("long",)]


def test_a_disk_that_is_too_small_is_reported_before_any_work(catalogued, models, monkeypatch):
    monkeypatch.setattr(StoreFolder, "free_bytes", lambda self: 1000)
    with pytest.raises(LexiscopeError, match="189 new similarities"):
        catalogued.embed()
    assert (models.images, models.texts, rows(catalogued, "FROM models")) == ([], [], [])


def test_work_is_committed_as_it_goes(catalogued, models, monkeypatch):
    seen, started = [], []

    class Watched(commits.ThreadPoolExecutor):
        def submit(self, *arguments):
            started.append(super().submit(*arguments))
            return started[-1]

    def peek(vectors):
        wait(started)
        seen.append(value(catalogued, "SELECT count(*) FROM image_vectors"))
        return vectors

    monkeypatch.setattr(commits, "ThreadPoolExecutor", Watched)
    monkeypatch.setattr(commits, "FIRST_COMMIT_SECONDS", 0)
    models.spoil = peek
    catalogued.embed()
    assert seen[-7:] == [0, 4, 8, 12, 16, 20, 24]


def test_a_slow_commit_does_not_hold_up_the_model(catalogued, models, monkeypatch):
    all_embedded, append, waits = threading.Event(), commits.append_vectors, []

    def slow_append(*arguments, **columns):
        waits.append(all_embedded.wait(timeout=10))
        append(*arguments, **columns)

    def count(vectors):
        if len(models.images) == 27:
            all_embedded.set()
        return vectors

    monkeypatch.setattr(commits, "append_vectors", slow_append)
    monkeypatch.setattr(commits, "FIRST_COMMIT_SECONDS", 0)
    models.spoil = count
    catalogued.embed()
    assert all(waits)
    assert rows(catalogued, STATUSES) == [("embedded", 27)]


def test_ctrl_c_keeps_what_is_done(catalogued, models):
    def interrupt(vectors):
        if len(models.images) > 8:
            raise KeyboardInterrupt
        return vectors

    models.spoil = interrupt
    with pytest.raises(KeyboardInterrupt):
        catalogued.embed()
    assert rows(catalogued, STATUSES) == [("embedded", 8), ("pending", 19)]


def test_each_job_leaves_a_run(embedded):
    query = "SELECT job, target, counts['new'], counts['images'] FROM runs ORDER BY started_at"
    assert rows(embedded, query) == [("add", "scans", 27, None), ("embed", "tiny/a", None, 27)]
