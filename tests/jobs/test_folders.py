import os

import numpy as np
import pytest

from lexiscope import LexiscopeError
from support.files import lesion_mask, noise, rows, save, write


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
        ([("x/a.png", "valid", None)], {"split": "Val"}),
        ([("Train/x/a.png", "train", "x"), ("outside/x/a.png", "outside", "x")], {}),
        ([("val/x/a.png", "valid", "x"), ("validation/x/a.png", "valid", "x")], {}),
        ([("test/a.png", "test", None), ("train/x/a.png", "train", "x")], {}),
        ([("x/patient/a.png", None, "x")], {"layout": "class"}),
        ([("x/a.png", None, None)], {"layout": "unlabelled"}),
        ([('[é] *\'/"a" b?.png', None, "[é] *'")], {"layout": "class"}),
        ([("e\u0301/a.png", None, "\u00e9")], {"layout": "class"}),
    ],
)
def test_splits_and_labels_come_from_folder_names(add_tree, expected, options):
    assert add_tree([name for name, _, _ in expected], **options) == expected


@pytest.mark.parametrize("names", [["a.png", "x/b.png"], ["x/y/a.png", "z/w/a.png"]])
def test_an_unclear_tree_needs_a_layout(add_tree, names):
    with pytest.raises(LexiscopeError, match="--layout: unlabelled, class, split-class"):
        add_tree(names)


def test_split_does_not_overwrite_a_trees_own(add_tree):
    with pytest.raises(LexiscopeError, match=r"already has splits \(test, train\)"):
        add_tree(["train/x/a.png", "test/x/b.png"], split="test")


def test_clutter_is_passed_over(add_tree, capsys):
    clutter = [".DS_Store", "x/Thumbs.db", "x/._a.jpg", "__MACOSX/x/a.jpg", "README", "x/notes.txt"]
    assert add_tree(["x/a.jpg", *clutter]) == [("x/a.jpg", None, None)]
    assert "Skipped 2 other files" in capsys.readouterr().err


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
    found = add_tree([image, *masks, "x/stray_mask.png"], "image_id, label, masks", layout="class")
    assert found == [(image, "x", [str(tmp_path / "tree" / mask) for mask in masks])]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("ISIC_Task1-2_Input/ISIC_1.jpg", "ISIC_Task1_GroundTruth/ISIC_1_segmentation.png"),
        ("train_images/a.png", "train_masks/a.png"),
        ("imagesTr/case_1_0000.png", "labelsTr/case_1.png"),
        ("Original/1.png", "Ground Truth/1.png"),
        ("img/a.png", "gt/a.jpg"),
        ("CXR_png/a.png", "ManualMask/leftMask/a.png"),
        ("case1.png", "case1_tumor.png"),
        ("a.bmp", "a_anno.bmp"),
        *(
            ("p0.png", f"p0{word}.png")
            for word in ("_mask_left", "_seg_expert1", "Mask", "_lungmask")
        ),
        ("image_1.png", "mask_1.png"),
    ],
)
def test_masks_under_other_usual_names_are_paired(add_tree, tmp_path, image, mask):
    mask = save(tmp_path / "tree" / mask, lesion_mask(0))
    assert add_tree([image], "image_id, masks") == [(image, [str(mask)])]


def test_the_folder_beside_the_masks_is_no_class(add_tree, tmp_path):
    save(tmp_path / "tree/Training_GroundTruth/a_segmentation.png", lesion_mask(0))
    assert add_tree(["Training_Input/a.jpg"], "label, len(masks)") == [(None, 1)]


def test_maps_and_stray_masks_are_passed_over_with_a_note(add_tree, tmp_path, capsys):
    others = ["a_superpixels.png", "superpixels/a.png", "a_attribute_globules.png", "a_other1.png"]
    for name in (*others, "labels/z.png"):
        save(tmp_path / "tree" / name, lesion_mask(0))
    assert add_tree(["a.jpg"], "image_id, masks") == [("a.jpg", [])]
    notes = capsys.readouterr().err
    assert "masks that match no image: labels/z.png" in notes
    assert "maps of superpixels or other findings: a_attribute_globules.png" in notes


def test_a_scan_that_is_named_like_a_mask_stays_an_image(add_tree, tmp_path):
    names = ["manual/a.png", "scans/a.png", "scans/a_tumor.png", "scans/label_1.png"]
    for name in names:
        save(tmp_path / "tree" / name, np.pad(noise(name, (30, 30)), 40))  # mostly black
    assert add_tree([], "image_id, masks") == [(name, []) for name in names]


def test_scans_are_kept_though_masks_have_the_same_word(add_tree, tmp_path):
    for number in range(20):
        save(tmp_path / f"tree/a/{number}_tumor.png", lesion_mask(number))
    found = add_tree([*(f"a/{n}.png" for n in range(20)), "b/q_tumor.png"], "label, len(masks)")
    assert found == [("a", 1)] * 20 + [("b", 0)]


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
