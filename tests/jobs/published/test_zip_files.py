"""Datasets that come as zip files."""

import pytest

from lexiscope import LexiscopeError
from support.exports import CLASSES, concepts, described, picture
from support.files import lesion_mask, save, write, write_zip
from support.pictures import encoded


def test_a_kaggle_zip_that_holds_itself_twice(store, tmp_path):
    members = {
        f"{top}/{split}/{label}/{split}{label}.jpeg": picture((split, label))
        for top in ("chest_xray", "chest_xray/chest_xray")
        for split in ("train", "val", "test")
        for label in ("NORMAL", "PNEUMONIA")
    }
    archive = write_zip(tmp_path / "archive.zip", members | {"chest_xray/__MACOSX/._a.jpeg": "x"})
    with pytest.raises(LexiscopeError, match=r"second copy.*archive.zip/chest_xray/chest_xray"):
        store.add("d", archive)
    counts = store.add("d", archive / "chest_xray/chest_xray")
    assert counts["split"].to_pylist() == ["test", "test", "train", "train", "valid", "valid"]
    assert counts["label"].to_pylist() == ["NORMAL", "PNEUMONIA"] * 3


def test_a_kaggle_zip_holds_its_labels_and_masks(store, tmp_path):
    members = {f"train_images/{name}.png": picture(name) for name in "ab"}
    tables = {"train.csv": "id_code,diagnosis\na,0\nb,2", "cuis/ct.csv": "ID,CUIs\na,C1;C2"}
    archive = write_zip(tmp_path / "a.zip", members | tables)
    masks = write_zip(tmp_path / "m.zip", {"outlines/a.png": encoded(lesion_mask(0))})
    store.add("d", archive, labels=archive / "train.csv", masks=masks, concepts=archive / "cuis")
    assert concepts(store) == {"train_images/a.png": ["C1", "C2"]}
    assert described(store, "label, len(masks)") == {
        "train_images/a.png": ("0", 1),
        "train_images/b.png": ("2", 0),
    }


@pytest.mark.parametrize("inner", ["", "{}/"])
def test_zip_files_stand_for_folders(store, tmp_path, inner):
    for split in ("train", "test"):
        members = {f"{inner.format(split)}{c}/a.png": picture((split, c)) for c in CLASSES}
        write_zip(tmp_path / f"in/{split}.zip", members)
    expected = [(split, label) for split in ("test", "train") for label in CLASSES]
    for name, options in (("d", {}), ("told", {"layout": "split-class"})):
        store.add(name, tmp_path / "in", **options)
        assert sorted(described(store, dataset=name).values()) == expected


def test_a_folder_of_zip_files_takes_a_table(store, tmp_path):
    for part in "12":
        write_zip(tmp_path / f"in/images_00{part}.zip", {f"images/0{part}.png": picture(part)})
    table = write(tmp_path / "in/entries.csv", "Image Index,label\n01.png,a\n02.png,b\n")
    store.add("d", tmp_path / "in", labels=table)
    expected = {"images_001.zip/images/01.png": "a", "images_002.zip/images/02.png": "b"}
    assert described(store, "label") == expected


def test_a_zip_for_each_patient_is_matched_by_its_name(store, tmp_path):
    for patient in ("p01", "p02"):
        write_zip(tmp_path / f"in/{patient}.zip", {"1.png": picture(patient)})
    table = write(tmp_path / "t.csv", "patient_id,label\np01,a\np02,b\n")
    store.add("d", tmp_path / "in", labels=table)
    assert sorted(described(store, "group_id, label").values()) == [("p01", "a"), ("p02", "b")]


def test_a_table_names_the_files_of_zips_as_if_unpacked(store, tmp_path):
    for part in ("left", "right"):
        write_zip(tmp_path / f"in/{part}.zip", {"1.png": picture(part)})
    table = write(tmp_path / "in/t.csv", "path,label\nleft/1.png,a\nright/1.png,b\n")
    store.add("d", tmp_path / "in", labels=table)
    store.add("manifest", table)
    assert described(store, "label") == {"left.zip/1.png": "a", "right.zip/1.png": "b"}
    assert [label for _, label in sorted(described(store, "label", "manifest").items())] == [*"ab"]


def test_loose_images_win_only_if_they_are_the_dataset(store, tmp_path):
    write_zip(tmp_path / "in/download.zip", {f"{name}.png": picture(name) for name in "abc"})
    save(tmp_path / "in/figure.png")
    with pytest.raises(LexiscopeError, match=r"1 loose image, and 3 others.*--read-as zips"):
        store.add("d", tmp_path / "in")
    assert store.add("d", tmp_path / "in", read_as="zips")["images"].to_pylist() == [3]
    save(tmp_path / "in/a.png")
    assert store.add("e", tmp_path / "in")["images"].to_pylist() == [2]
