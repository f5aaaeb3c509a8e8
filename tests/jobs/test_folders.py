import os

import pytest

from lexiscope import LexiscopeError
from support.files import rows, save, write


@pytest.fixture
def add_tree(store, tmp_path):
    def add(names, columns="image_id, split, label", **options):
        for name in names:
            save(tmp_path / "tree" / name, format="PNG")
        store.add("d", tmp_path / "tree", **options)
        return rows(store, f"SELECT {columns} FROM images ORDER BY image_id")

    return add


@pytest.mark.parametrize(
    ("expected", "options"),
    [
        ([("a.JPG", None, None), ("b.png", None, None)], {}),
        ([("x/a.png", None, "x"), ("y/a.png", None, "y")], {}),
        ([("x/a.png", "valid", "x")], {"split": "Val"}),
        ([("Train/x/a.png", "train", "x"), ("outside/x/a.png", "outside", "x")], {}),
        ([("val/x/a.png", "valid", "x"), ("validation/x/a.png", "valid", "x")], {}),
        ([("test/a.png", "test", None), ("train/x/a.png", "train", "x")], {}),
        ([("x/patient/a.png", None, "x")], {"layout": "class"}),
        ([("x/a.png", None, None)], {"layout": "unlabelled"}),
        ([('[é] *\'/"a" b?.png', None, "[é] *'")], {}),
        ([("e\u0301/a.png", None, "\u00e9")], {}),
    ],
)
def test_splits_and_labels_come_from_folder_names(add_tree, expected, options):
    assert add_tree([name for name, _, _ in expected], **options) == expected


@pytest.mark.parametrize("names", [["a.png", "x/b.png"], ["patient/study/a.png"]])
def test_an_unclear_tree_needs_a_layout(add_tree, names):
    with pytest.raises(LexiscopeError, match="--layout: unlabelled, class, split-class"):
        add_tree(names)


def test_split_does_not_overwrite_a_trees_own(add_tree):
    with pytest.raises(LexiscopeError, match=r"splits of its own \(test, train\)"):
        add_tree(["train/x/a.png", "test/x/b.png"], split="test")


def test_clutter_is_passed_over(add_tree, capsys):
    clutter = [".DS_Store", "x/Thumbs.db", "x/._a.jpg", "__MACOSX/x/a.jpg", "README", "x/notes.txt"]
    assert add_tree(["x/a.jpg", *clutter]) == [("x/a.jpg", None, "x")]
    assert "Passed over 2 other files" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("image", "masks"),
    [
        ("x/a (1).png", ["x/a (1)_mask.png", "x/a (1)_mask_1.png"]),
        ("x/a.png", ["x/a-mask.png", "x/a_mask (1).png", "x/a_mask1.png", "x/a_segmentation.png"]),
        ("x/a.png", ["x/masks/a.png"]),
        ("x/images/a.png", ["x/Mask/a.png"]),
        ("x/images/a.jpg", ["x/masks/a.png"]),
        ("images/x/a.png", ["masks/x/a_mask.png"]),
    ],
)
def test_masks_are_paired_and_never_listed_as_images(add_tree, tmp_path, image, masks):
    found = add_tree([image, *masks, "x/stray_mask.png"], "image_id, label, masks")
    assert found == [(image, "x", [str(tmp_path / "tree" / mask) for mask in masks])]


def test_linked_folders_are_followed_but_not_round_a_loop(add_tree, tmp_path):
    save(tmp_path / "elsewhere/b.png")
    write(tmp_path / "tree/x/notes.txt", "")
    (tmp_path / "tree/y").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "tree/x/loop").symlink_to(tmp_path / "tree")
    assert add_tree(["x/a.png"]) == [("x/a.png", None, "x"), ("y/b.png", None, "y")]


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_named(store, tmp_path):
    write(tmp_path / "tree" / os.fsdecode(b"caf\xe9.png"), "x")
    with pytest.raises(LexiscopeError, match=r"caf.*not UTF-8"):
        store.add("d", tmp_path / "tree")
