"""COCO exports."""

import pytest

from lexiscope import LexiscopeError
from support.exports import CLASSES, concepts, described, picture, write_coco, write_roboflow
from support.files import save, write, write_zip


def test_a_coco_export(store, tmp_path):
    expected = write_roboflow(tmp_path / "in")
    store.add("d", tmp_path / "in")
    store.add("zip", write_zip(tmp_path / "a.zip", tmp_path / "in"))
    for split in ("train", "valid", "test"):
        counts = store.add("files", tmp_path / "in" / split / "_annotations.coco.json")
    assert sum(counts["with_mask"].to_pylist()) == 0
    assert [described(store, dataset=name) for name in ("d", "zip", "files")] == [expected] * 3


@pytest.mark.parametrize("images", ["", "images/"])
def test_coco_files_apart_from_their_images(store, tmp_path, images):
    root = tmp_path / "in"
    for name in ("train2017/0", "train2017/1", "val2017/0", "test2017/0"):
        save(root / f"{images}{name}.jpg")
    write_coco(root / "annotations/instances_train2017.json", {"0.jpg": [0], "1.jpg": []}, mrn=7)
    valid = write_coco(root / "annotations/instances_val2017.json", {"C:\\me\\0.jpg": [1]})
    write_coco(root / "annotations/person_keypoints_val2017.json", {"0.jpg": [0]})
    store.add("d", root, relabel="=normal")
    assert described(store, "split, label, group_id") == {
        f"{images}train2017/0.jpg": ("train", "benign", "7"),
        f"{images}train2017/1.jpg": ("train", "normal", "7"),
        f"{images}val2017/0.jpg": ("valid", "malignant", None),
        f"{images}test2017/0.jpg": ("test", None, None),
    }
    store.add("one", valid)
    assert described(store, dataset="one") == {f"{images}val2017/0.jpg": ("valid", "malignant")}


def test_one_coco_file_for_images_in_several_folders(store, tmp_path):
    for name in ("train/a", "test/b"):
        save(tmp_path / f"in/{name}.png")
    source = write_coco(tmp_path / "in/boxes.json", {"a.png": [0], "b.png": [1]})
    store.add("d", tmp_path / "in")
    assert sorted(described(store).values()) == [("test", "malignant"), ("train", "benign")]
    save(tmp_path / "in/test/a.png")
    save(tmp_path / "in/train/b.png")
    with pytest.raises(LexiscopeError, match="could be in any of test/, train/"):
        store.add("e", source)


def test_coco_as_it_is_downloaded(store, tmp_path):
    boxes = write_coco(tmp_path / "boxes.json", {"0.jpg": [1]}).read_text()
    write_zip(tmp_path / "in/val2017.zip", {"val2017/0.jpg": picture(0)})
    write_zip(tmp_path / "in/all.zip", {"annotations/instances_val2017.json": boxes})
    store.add("d", tmp_path / "in")
    assert described(store) == {"val2017.zip/val2017/0.jpg": ("valid", "malignant")}
    archive = write_zip(tmp_path / "train.zip", {"0.jpg": picture(1), "a.json": boxes})
    save(tmp_path / "0.jpg")
    store.add("e", archive / "a.json")
    assert described(store, dataset="e") == {"train.zip/0.jpg": ("train", "malignant")}


def test_several_categories_are_concepts_and_withheld_ones_are_unknown(store, tmp_path):
    for name in "abc":
        save(tmp_path / f"in/images/{name}.png")
    write_coco(tmp_path / "in/train.json", {"a.png": [0, 1, 0], "b.png": [1]})
    write_coco(tmp_path / "in/test.json", {"c.png": []})
    write_coco(tmp_path / "in/all.json", {"a.png": [1, 0]})
    store.add("d", tmp_path / "in")
    assert concepts(store) == {"images/a.png": CLASSES, "images/b.png": ["malignant"]}
    assert sorted(described(store, "split").values()) == ["test", "train", "train"]


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("fold2_val.json", str, "give images/a.png different splits"),
        ("reader2.json", lambda t: t.replace("benign", "cyst"), "different categories"),
        ("train.json", lambda t: t[:-9], "is not valid JSON"),
        ("train.json", lambda t: t.replace('y_id": 1', 'y_id": 9'), "category 9, but does not"),
        ("train.json", lambda t: t.replace('"id": 1, "f', '"id": 0, "f'), "the same id"),
    ],
)
def test_doubtful_coco_is_refused(store, tmp_path, name, spoil, cause):
    save(tmp_path / "in/images/a.png")
    good = write_coco(tmp_path / "in/train.json", {"a.png": [0], "b.png": [0]})
    write(tmp_path / "in" / name, spoil(good.read_text()))
    with pytest.raises(LexiscopeError, match=cause):
        store.add("d", tmp_path / "in")


def test_class_folders_with_boxes_keep_their_classes(store, tmp_path):
    for label in ("health", "tb"):
        save(tmp_path / f"in/imgs/{label}/{label}.png")
    write_coco(tmp_path / "in/annotations/json/boxes.json", {"tb/tb.png": [1]})
    store.add("d", tmp_path / "in")
    store.add("boxes", tmp_path / "in", read_as="coco")
    assert sorted(described(store, "label").values()) == ["health", "tb"]
    assert set(described(store, "label", "boxes").values()) == {None, "malignant"}
