"""What holds for every kind of export."""

import pytest

import lexiscope
from lexiscope import LexiscopeError
from support.exports import (
    described,
    write_coco,
    write_imagefolder,
    write_roboflow,
    write_shard,
    write_yolo,
)
from support.files import rows, save, write


@pytest.mark.parametrize(
    ("export", "file", "cause"),
    [
        (write_roboflow, "_annotations.coco.json", "is not valid JSON"),
        (write_imagefolder, "metadata.csv", "has no column 'file_name'"),
    ],
)
def test_one_splits_damaged_file_is_not_passed_over(store, tmp_path, export, file, cause):
    export(tmp_path / "in")
    write(tmp_path / "in/test" / file, "version https://git-lfs")
    with pytest.raises(LexiscopeError, match=cause):
        store.add("d", tmp_path / "in")


def test_a_stored_folder_is_read_as_before_until_the_user_asks(store, tmp_path):
    for name in ("train/0.jpg", "test/0.jpg"):
        save(tmp_path / "in" / name)
    store.add("d", tmp_path / "in")
    expected = write_roboflow(tmp_path / "in")
    store.add("d", tmp_path / "in")
    assert set(described(store, "label").values()) == {None}
    store.add("d", tmp_path / "in", read_as="auto")
    write(tmp_path / "in/README.txt", "a change")
    store.add("d", tmp_path / "in")
    assert described(store) == expected


@pytest.mark.slow
def test_a_kind_that_leaves_the_nightly_file_is_recognised_again(cli, store, models, tmp_path):
    expected = write_roboflow(tmp_path / "in")
    for line in ('read_as = "plain"', ""):
        text = f'[[datasets]]\nname = "d"\nsource = "in"\n{line}'
        done = cli("run", write(tmp_path / "lexiscope.toml", text))
        assert done.status == 0, done.out
        assert (described(lexiscope.open(store.path)) == expected) == (not line)


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_folders_that_are_exports_of_their_own_are_no_classes(store, tmp_path, kind):
    for plane in ("axial", "coronal"):
        root = write_yolo(tmp_path / "in" / plane, "{kind}/{split}", {f"train/{plane}": [0]})
        if kind == "coco":
            write_coco(root / "train.json", {f"{plane}.jpg": [0]})
        else:
            write(root / "data.yaml", "names: [benign]")
    with pytest.raises(LexiscopeError, match=r"exports of their own.*add d \S*/in/axial "):
        store.add("d", tmp_path / "in")
    assert store.add("d", tmp_path / "in/axial")["label"].to_pylist() == ["benign"]
    counts = store.add("planes", tmp_path / "in", layout="class")
    assert counts["label"].to_pylist() == ["axial", "coronal"]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.txt", "2 small nodules in the left lung"),
        ("a.txt", "1 120 85 240 199"),
        ("a.json", '{"shapes": [], "imagePath": "a.png"}'),
        ("notes.json", '{"images": [{"id": 1, "file_name": "elsewhere.png"}]}'),
        ("metadata.csv", "filename,label\na.png,x"),
        ("metadata.csv", "caf\xe9".encode("latin-1")),
        ("notes.parquet", "not Parquet"),
    ],
)
def test_a_folder_that_is_no_export_is_a_plain_one(store, tmp_path, file, text):
    write(save(tmp_path / "in/a.png").parent / file, text)
    store.add("d", tmp_path / "in")
    assert described(store) == {"a.png": (None, None)}


def test_exports_on_s3(store, models, embed_quickly, bucket, tmp_path):
    write_roboflow(tmp_path / "coco")
    write_imagefolder(tmp_path / "folder")
    write_yolo(tmp_path / "yolo", "{split}/{kind}", {"train/a": [0], "test/a": [1]})
    write_shard(tmp_path / "parquet/data/test.parquet", "abc", label=[1, 2, 3])
    for name in ("coco", "folder", "yolo", "parquet"):
        store.add(name, bucket.upload(tmp_path / name, name))
    embed_quickly(store)
    query = "SELECT dataset, count(label) FROM images WHERE status = 'embedded' GROUP BY 1"
    assert dict(rows(store, query)) == {"coco": 9, "folder": 8, "yolo": 2, "parquet": 3}
