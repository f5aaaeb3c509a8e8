import gzip
import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lexiscope import LexiscopeError
from lexiscope.jobs.io import containers
from lexiscope.jobs.io.archives import Reader
from lexiscope.jobs.io.containers import parquet
from lexiscope.store.common.parquet import ParquetStream
from support.files import lesion_mask, noise, rows, save, value, vectors, write, write_tar
from support.pictures import dicom, encoded

DESCRIBED = "SELECT image_id, split, label, group_id FROM images WHERE dataset = 'd' ORDER BY 1"


def picture(seed):
    return encoded(noise(seed))


def test_webdataset_shards_are_read_in_place(store, models, tmp_path):
    for shard, split in (("train-000.tar", "train"), ("val-000.tar", "val")):
        members = {
            "000.png": picture(split),
            "000.cls": "1\n",
            "000.json": json.dumps({"patient_id": 17, "age": 54.0}),
            "000.txt": "a caption",
            "001.png": encoded(noise(1, (48, 48))),
            "001.mask.png": encoded(lesion_mask(1)),
            "001.cls": "0",
        }
        write_tar(tmp_path / "shards" / shard, members)
    save(tmp_path / "loose/a.png", noise("val"))
    save(tmp_path / "loose/b.png", noise(1, (48, 48)))
    save(tmp_path / "loose/b_mask.png", lesion_mask(1))
    store.add("d", tmp_path / "shards")
    assert rows(store, DESCRIBED) == [
        ("train-000.tar/000.png", "train", "1", "17"),
        ("train-000.tar/001.png", "train", "0", None),
        ("val-000.tar/000.png", "valid", "1", "17"),
        ("val-000.tar/001.png", "valid", "0", None),
    ]
    first = value(store, "SELECT metadata FROM images ORDER BY image_id LIMIT 1")
    assert dict(first) == {"age": "54", "txt": "a caption"}
    store.embed(workers=2)
    store.add("loose", tmp_path / "loose")
    assert store.embed()["images"].to_pylist() == [0]
    assert vectors(store, "loose")["b.png"] == vectors(store, "d")["val-000.tar/001.png"]
    assert len(list((tmp_path / "shards").iterdir())) == 2


def test_a_packed_tree_is_the_same_dataset_as_its_folder(store, scans, tmp_path):
    (scans / "test/SICK/hard.png").hardlink_to(scans / "test/SICK/00.png")
    (scans / "test/SICK/soft.png").symlink_to("../WELL/00.png")
    write(scans / "test/WELL/no ending", dicom(noise(1), PatientID="p"))
    write(scans / "test/WELL/._00.png", "clutter")
    with tarfile.open(tmp_path / "scans.tar", "w") as archive:
        archive.add(scans, ".")
    store.add("d", tmp_path / "scans.tar")
    store.add("folder", scans)
    query = "SELECT image_id, split, label, group_id, content_hash FROM images GROUP BY ALL"
    assert rows(store, f"{query} HAVING count(*) != 2") == []
    assert value(store, "SELECT count(content_hash) FROM images") == 2 * 30


def test_the_folder_that_was_packed_is_not_a_class(store, tmp_path):
    store.add("d", write_tar(tmp_path / "s.tar", {f"scans/{c}/a.png": picture(c) for c in "xy"}))
    assert [row[2] for row in rows(store, DESCRIBED)] == ["x", "y"]


def test_shards_take_their_splits_from_folders(store, tmp_path):
    for split in ("ood", "test"):
        write_tar(tmp_path / f"shards/{split}/0.tar", {"a.png": picture(split), "a.cls": "1"})
    store.add("d", tmp_path / "shards")
    assert [row[1:3] for row in rows(store, DESCRIBED)] == [("ood", "1"), ("test", "1")]


def test_a_tar_beside_loose_images_is_passed_over(store, scans, capsys):
    write_tar(scans / "download.tar", {"a.png": picture(0)})
    assert sum(store.add("d", scans)["images"].to_pylist()) == 27
    assert "Skipped 1 other file: .tar" in capsys.readouterr().err


def test_a_rewritten_shard_is_never_read_at_its_old_places(store, models, tmp_path):
    shard = write_tar(tmp_path / "s.tar", {"a.png": picture(0), "b.png": picture(1)})
    store.add("d", shard)
    store.embed(workers=1)
    before = vectors(store, "d")
    write_tar(shard, {"b.png": picture(1), "a.png": picture(2)})
    assert store.embed(workers=1)["images"].to_pylist() == [1]
    after = vectors(store, "d")
    assert (after["a.png"] == before["a.png"], after["b.png"] == before["b.png"]) == (False, True)


def test_a_manifest_can_name_members(store, tmp_path):
    shard = write_tar(tmp_path / "s.tar", {"../../x/a.png": picture(0)})
    (tmp_path / "folder.tar").mkdir()
    save(tmp_path / "folder.tar/a.png", noise(0))
    store.add("d", write(tmp_path / "m.csv", "path\ns.tar/x/a.png\nfolder.tar/a.png\n"))
    store.add("e", write(tmp_path / "n.csv", "path\nx\\a.png\n"), root=shard)
    assert rows(store, "SELECT count(content_hash) FROM images GROUP BY content_hash") == [(3,)]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:1200], "damaged"),
        (lambda data: data[:1024], "cut short or damaged after 1 members"),
        (lambda data: data[:1030] + b"junk" + data[1034:], "cut short or damaged after 1 members"),
        (gzip.compress, "compressed"),
    ],
)
def test_a_damaged_shard_is_not_taken_for_a_short_one(store, tmp_path, spoil, cause):
    shard = write_tar(tmp_path / "s.tar", {"a.png": picture(0), "b.png": picture(1)})
    with pytest.raises(LexiscopeError, match=cause):
        store.add("d", write(shard, spoil(shard.read_bytes())))


def test_too_many_members_are_refused(store, tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "MAX_MEMBERS", 2)
    with pytest.raises(LexiscopeError, match="more than the limit of 2 members"):
        store.add("d", write_tar(tmp_path / "s.tar", dict.fromkeys("abc", "")))


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("shape", [(16, 16), (16, 16, 3), (16, 16, 1)])
def test_medmnist_is_read_in_place(store, models, tmp_path, savez, shape):
    arrays = {}
    for split, count in (("train", 40), ("val", 1), ("test", 2)):
        arrays[f"{split}_images"] = noise(split, (count, *shape))
        arrays[f"{split}_labels"] = np.arange(count, dtype=np.uint8)[:, None] % 2
    savez(tmp_path / "breastmnist.npz", **arrays)
    counts = store.add("d", tmp_path / "breastmnist.npz", relabel={0: "malignant", 1: "benign"})
    assert counts["images"].to_pylist() == [1, 1, 20, 20, 1]
    assert rows(store, DESCRIBED)[-2:] == [
        ("train_images/0000039", "train", "benign", None),
        ("val_images/0000000", "valid", "malignant", None),
    ]
    store.add("png", save(tmp_path / "png/a.png", arrays["train_images"][37].squeeze()).parent)
    store.embed(workers=2)
    assert vectors(store, "d")["train_images/0000037"] == vectors(store, "png")["a.png"]


def test_an_arrays_items_can_be_read_in_any_order(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", images=(images := noise(0, (9, 16, 16))))
    with Reader() as reader:
        for index in (8, 0, 4, 4, 3):
            assert reader.read(f"{tmp_path}/a.npz/images/{index}").endswith(images[index].tobytes())
        with pytest.raises(FileNotFoundError):
            reader.read(f"{tmp_path}/a.npz/images/9")


def test_volumes_are_frames_and_several_labels_are_metadata(store, models, tmp_path):
    volumes = noise(0, (2, 5, 16, 16))
    np.savez(tmp_path / "a.npz", test_images=volumes, test_labels=[[0, 1, 1], [1, 0, 0]])
    store.add("d", tmp_path / "a.npz")
    store.add("png", save(tmp_path / "png/a.png", volumes[1, 3]).parent)
    store.embed(workers=1)
    assert vectors(store, "d")["test_images/0000001#4"] == vectors(store, "png")["a.png"]
    assert rows(
        store,
        "SELECT label, metadata['labels'], count(*) FROM images WHERE frame "
        "GROUP BY ALL ORDER BY 2",
    ) == [(None, "0,1,1", 5), (None, "1,0,0", 5)]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": noise(0)}, "needs arrays such as train_images, but has only: x"),
        ({"images": np.array([{}], object)}, "pickled objects, which are never loaded"),
        ({"images": noise(0, (2, 3, 16, 16))}, r"shape \(3, 16, 16\) is not"),
        ({"images": noise(0, (2, 9, 9)), "labels": [0, 1, 1]}, "there are 2 images"),
        ({"images": np.asfortranarray(noise(0, (2, 9, 9)))}, "Fortran order"),
    ],
)
def test_a_bad_npz_names_its_fault(store, tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(LexiscopeError, match=cause):
        store.add("d", tmp_path / "a.npz")


def parquet_of(cells, **options):
    pq.write_table(pa.table({"a/b": cells}), stream := io.BytesIO(), **options)
    return stream


@settings(max_examples=40)
@given(st.lists(st.integers(0, 11)), st.integers(1, 12), st.integers(1, 5))
def test_a_parquet_columns_cells_can_be_read_in_any_order(order, group_rows, batch_rows):
    cells = [{"bytes": bytes([n]) * n, "path": None} for n in range(12)]
    column = parquet.ColumnStream(parquet_of(cells, row_group_size=group_rows), "a%2Fb")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "_MAX_BATCH_ROWS", batch_rows)
        assert [column.item(n) for n in order] == [cells[n]["bytes"] for n in order]
    with pytest.raises(FileNotFoundError):
        column.item(12)


def test_a_row_group_is_decoded_once_for_all_its_images(monkeypatch):
    started, iter_batches = [], ParquetStream.iter_batches
    monkeypatch.setattr(parquet, "_MAX_BATCH_ROWS", 3)
    monkeypatch.setattr(
        ParquetStream,
        "iter_batches",
        lambda *a, **k: started.append(a[2]) or iter_batches(*a, **k),
    )
    column = parquet.ColumnStream(parquet_of([b"x"] * 20, row_group_size=10), "a%2Fb")
    assert [column.item(n) for n in range(20)] == [b"x"] * 20
    assert started == [[0], [1]]


def test_a_damaged_row_group_fails_only_its_own_images():
    content = bytearray(parquet_of([b"first", b"second"], row_group_size=1).getvalue())
    content[4:14] = b"\xff" * 10
    column = parquet.ColumnStream(io.BytesIO(content), "a%2Fb")
    for _ in range(2):
        with pytest.raises(OSError, match="damaged in its Parquet file"):
            column.item(0)
    assert column.item(1) == b"second"
