"""YOLO exports."""

import pytest

from lexiscope import LexiscopeError
from support.exports import concepts, described, write_yolo
from support.files import rows, write, write_zip


@pytest.mark.parametrize(
    ("layout", "file", "names"),
    [
        ("{split}/{kind}", "data.yaml", "train: ../train/images\nnames: ['no', 'yes']"),
        ("{kind}/{split}", "set.yml", "path: /x\nval: images/val\nnames:\n  1: yes\n  0: no"),
        ("{kind}/{split}", "labels/classes.txt", "\ufeffno\r\nyes\r\n\r\n"),
        ("obj_{split}_data", "obj.names", "no\nyes"),
    ],
)
def test_a_yolo_export(store, tmp_path, layout, file, names):
    boxes = {"train/a": [0, 0], "train/b": [], "train/c": None, "val/a": [1], "test/a": None}
    write(write_yolo(tmp_path / "in", layout, boxes) / file, names)
    store.add("d", tmp_path / "in", relabel="=normal")
    assert [found for _, found in sorted(described(store).items())] == [
        ("test", None),
        ("train", "no"),
        ("train", "normal"),
        ("train", "normal"),
        ("valid", "yes"),
    ]


def test_yolo_splits_from_lists_and_a_changed_box_file(store, tmp_path):
    root = write_yolo(tmp_path / "in", "{kind}", {"x/a": [0], "x/b": [1]})
    write(root / "lists/one.txt", "/content/data/images/a.jpg\n")
    write(root / "lists/two.txt", "./images/b.jpg\n")
    settings = "train: lists/one.txt\nval: lists/two.txt\ntest: lists/two.txt\nnames: [p, q]"
    source = write(root / "data.yaml", settings)
    store.add("d", source)
    assert described(store) == {"images/a.jpg": ("train", "p"), "images/b.jpg": ("valid", "q")}
    write(root / "labels/a.txt", "1 0.1 0.1 0.2 0.1 0.2 0.2\n0 0.5 0.5 0.1 0.1")
    store.add("d", source, prune=True)
    assert concepts(store) == {"images/a.jpg": ["p", "q"], "images/b.jpg": ["q"]}


@pytest.mark.parametrize("wrong", ["images/bb", "val.txt"])
def test_yolo_settings_that_name_no_images_are_refused(store, tmp_path, wrong):
    root = write_yolo(tmp_path / "in", "{kind}/{split}", {"a/1": [0], "b/2": [1]})
    write(root / "data.yaml", f"train: images/a\nval: {wrong}\nnames: [p, q]")
    with pytest.raises(LexiscopeError, match=f"{wrong} for the split valid, but no image is there"):
        store.add("d", root)
    write(root / "data.yaml", "train: images/a\nval: images/b\ntest: ../none\nnames: [p, q]")
    store.add("d", root)
    assert sorted(described(store).values()) == [("train", "p"), ("valid", "q")]


def test_altered_versions_of_a_picture_are_one_group(store, tmp_path):
    boxes = {f"train/{name}_jpg.rf.{version}": [0] for name in "abcd" for version in "123"}
    root = write_yolo(tmp_path / "in", "{split}/{kind}", boxes)
    store.add("d", root, split_column="", test_fraction=0.5)
    query = "SELECT count(*), count(DISTINCT split) FROM images GROUP BY group_id"
    assert rows(store, query) == [(3, 1)] * 4


def test_yolo_splits_from_folders_that_only_the_settings_name(store, tmp_path):
    root = write_yolo(tmp_path / "in", "{kind}/{split}", {"part1/a": [0], "part2/a": [1]})
    write(root / "data.yaml", "train: [Images/Part1]\ntest: D:\\x\\images\\part2\nnames: [p, q]")
    store.add("d", write_zip(tmp_path / "a.zip", root))
    assert sorted(described(store).values()) == [("test", "q"), ("train", "p")]


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("labels/b.txt", "2 0.5 0.5 0.1 0.1", "b.txt, line 1: data.yaml has no name for class 2"),
        ("labels/b.txt", "\n1 0.5", "b.txt, line 2: expected a class's number and a box"),
        ("other.yaml", "names: [q, p]", "name the classes differently"),
        ("data.yaml", "names: [p", "is not valid YAML"),
    ],
)
def test_doubtful_yolo_is_refused(store, tmp_path, file, text, cause):
    root = write_yolo(tmp_path / "in", "{kind}", {"x/a": [0], "x/b": [1]})
    write(root / "data.yaml", "names: [p, q]")
    write(root / file, text)
    with pytest.raises(LexiscopeError, match=cause):
        store.add("d", root)
