"""Likenesses of public datasets whose folders say what they hold."""

import shlex
import shutil

import numpy as np
import pytest

from lexiscope import LexiscopeError
from support.files import lesion_mask, noise, rows, save, value, write
from support.volumes import body, lesion, write_nifti

COUNTS = "SELECT split, label, count(*), count(masks[1]) FROM images GROUP BY ALL ORDER BY ALL"


def suggested(cli, *arguments):
    """Run a command that is refused, and then the one with which its message ends."""
    refusal = cli(*arguments)
    assert refusal.status
    return cli(*shlex.split(refusal.err.rpartition(": lexiscope ")[2]))


def test_covid_radiography_has_its_smaller_masks_scaled(store, models, embed_quickly, tmp_path):
    for label in ("COVID", "Normal"):
        for number in (1, 2):
            name = f"{label}-{number}.png"
            save(tmp_path / "d" / label / "images" / name, noise(name, (56, 56)))
            mask = np.dstack([lesion_mask(number).astype("u1") * 255] * 3)
            save(tmp_path / "d" / label / "masks" / name, mask)
    store.add("d", tmp_path / "d")
    embed_quickly(store)
    assert rows(store, COUNTS) == [(None, "COVID", 2, 2), (None, "Normal", 2, 2)]
    area = value(store, "SELECT max(area) FROM mask_features")
    assert area == pytest.approx(lesion_mask(1).sum() * (56 / 48) ** 2, rel=0.05)


def test_isic_has_its_masks_in_a_folder_or_a_download_of_their_own(store, tmp_path):
    images = tmp_path / "2018/ISIC2018_Task1-2_Training_Input"
    masks = tmp_path / "2018/ISIC2018_Task1_Training_GroundTruth"
    for number in range(4):
        save(images / f"ISIC_99{number}.jpg")
        save(masks / f"ISIC_99{number}_segmentation.png", lesion_mask(0))
    zips = [
        shutil.make_archive(tmp_path / f.name, "zip", f.parent, f.name) for f in (images, masks)
    ]
    for name, source, options in (
        ("both", images.parent, {}),
        ("inside", images.parent, {"masks": masks}),
        ("outside", images, {"masks": masks}),
        ("zipped", zips[0], {"masks": zips[1]}),
    ):
        (row,) = store.add(name, source, **options).to_pylist()
        assert list(row.values()) == [name, None, None, 4, 4]


@pytest.mark.parametrize("is_zipped", [False, True])
def test_kaggles_second_copy_is_refused_with_the_folder_to_add(store, cli, tmp_path, is_zipped):
    for top in ("chest_xray", "chest_xray/chest_xray"):
        for split in ("train", "val", "test"):
            for label in ("NORMAL", "PNEUMONIA"):
                save(tmp_path / "a b" / top / split / label / "im.jpeg")
    source = tmp_path / "a b/chest_xray"
    if is_zipped:
        source = shutil.make_archive(tmp_path / "archive", "zip", tmp_path / "a b")
    with pytest.raises(LexiscopeError, match="holds a second copy"):
        store.add("d", source, layout="split-class")
    assert suggested(cli, "add", "d", source).status == 0
    splits, labels = ("test", "train", "valid"), ("NORMAL", "PNEUMONIA")
    assert rows(store, COUNTS) == [(split, label, 1, 0) for split in splits for label in labels]


def test_the_suggested_copy_keeps_its_only_split_and_class(store, cli, tmp_path):
    for top in ("d", "d/d"):
        save(tmp_path / top / "train/cyst/1.png", noise(0))
    assert suggested(cli, "add", "d", tmp_path / "d").status == 0
    assert rows(store, COUNTS) == [("train", "cyst", 1, 0)]


def test_kaggles_outer_copy_can_be_added_a_split_at_a_time(store, tmp_path):
    for split in ("train", "test"):
        for top in ("d", "d/d"):
            save(tmp_path / top / split / f"NORMAL/{split}.png", noise(split))
        store.add("d", tmp_path / "d" / split, split=split)
    assert rows(store, COUNTS) == [("test", "NORMAL", 1, 0), ("train", "NORMAL", 1, 0)]


@pytest.mark.parametrize("mask", ["{0}/{0}_1stHO.png", "{0}/{0}-d.bmp", "{0}/drawn/{0}_lesion.bmp"])
def test_masks_with_unusual_names_are_no_images(store, tmp_path, mask):
    for case in ("IMD002", "IMD003"):
        save(tmp_path / f"d/{case}/{case}.png")
        save(tmp_path / f"d/{case}/{case}_flipped.png")
        save(tmp_path / "d" / mask.format(case), lesion_mask(0))
    store.add("d", tmp_path / "d")
    assert rows(store, COUNTS) == [(None, None, 4, 0)]
    store.add("d", tmp_path / "d", masks=tmp_path / "d")
    assert rows(store, COUNTS) == [(None, None, 4, 2)]


@pytest.mark.parametrize(
    ("image", "mask", "paired"),
    [
        ("volume_pt1/volume-1.nii", "segmentations/segmentation-1.nii", 3),
        ("case_1/imaging.nii", "case_1/instances/kidney_annotation-1.nii", 0),
        ("case_1/FLAIR.nii", "case_1/wmh.nii", 0),
    ],
)
def test_volumes_of_labels_are_no_images(store, decoding_in_process, tmp_path, image, mask, paired):
    write_nifti(tmp_path / "d" / image, body())
    write_nifti(tmp_path / "d" / mask, lesion())
    store.add("d", tmp_path / "d")
    assert rows(store, COUNTS) == [(None, None, 5, paired)]


def test_the_tables_of_all_splits_are_suggested_but_no_submission(store, cli, tmp_path):
    kinds = ("negative", "positive")
    for first, split in enumerate(("train", "valid")):
        studies = [f"d/{split}/patient{first}{n}/study1_{kinds[n]}/" for n in range(2)]
        for study in studies:
            save(tmp_path / study / "image1.png")
        table = "".join(f"{study},{n}\n" for n, study in enumerate(studies))
        write(tmp_path / f"d/{split}_studies.csv", table)
        write(tmp_path / "d/sample_submission.csv", table)
    assert suggested(cli, "add", "d", tmp_path / "d").status == 0
    assert rows(store, COUNTS) == [(s, n, 1, 0) for s in ("train", "valid") for n in "01"]


def test_patients_whose_files_have_the_same_names_are_no_copies(store, tmp_path):
    for name in ("anna", "ben"):
        save(tmp_path / f"d/{name}/study/view/1.png", noise(name))
    assert store.add("d", tmp_path / "d", layout="group")["images"].to_pylist() == [2]


def test_tbx11k_has_classes_beside_an_unlabelled_test_folder(store, tmp_path):
    for name in ("health", "sick", "tb", "test"):
        save(tmp_path / "imgs" / name / "1.png")
    store.add("d", tmp_path / "imgs")
    labelled = [(None, label, 1, 0) for label in ("health", "sick", "tb")]
    assert rows(store, COUNTS) == [("test", None, 1, 0), *labelled]


def test_ham10000_gets_no_labels_from_its_folders_and_is_told_of_its_table(store, cli, tmp_path):
    for number in range(4):
        for folder in ("HAM10000_images_part_", "ham10000_images_part_"):  # Kaggle has both
            save(tmp_path / f"d/{folder}{number % 2 + 1}/ISIC_{number}.jpg", noise(number))
    lines = (f"HAM_{number // 2},ISIC_{number},nv" for number in range(4))
    table = write(tmp_path / "d/metadata.csv", "\n".join(["lesion_id,image_id,dx", *lines]))
    write(tmp_path / "d/pixels.csv", "pixel0,pixel1\n1,2\n3,4")
    notes = cli("add", "d", tmp_path / "d").err
    assert rows(store, COUNTS) == [(None, None, 4, 0)]
    assert f"--labels {table}" in notes
    assert "pixels.csv" not in notes


def test_an_unclear_tree_is_refused_with_its_table_or_its_layout(store, cli, tmp_path):
    for patient in ("10253", "8863"):
        for label in "01":
            save(tmp_path / f"d/{patient}/{label}/{patient}_{label}.png")
    assert suggested(cli, "add", "folders", tmp_path / "d", "--margin", 0, "--no-pad").status == 0
    write(tmp_path / "d/labels.csv", "patient,label\n10253,a\n8863,b")
    assert suggested(cli, "add", "table", tmp_path / "d").status == 0
    query = "SELECT dataset, list(label ORDER BY image_id), count(DISTINCT group_id) FROM images"
    found = rows(store, f"{query} GROUP BY 1 ORDER BY 1")
    assert found == [("folders", list("0101"), 2), ("table", list("aabb"), 2)]
    assert '"pad": false' in value(store, "SELECT options FROM sources WHERE dataset = 'folders'")


def test_a_download_that_is_all_train_can_be_split_by_the_suggested_command(store, cli, scans):
    shutil.rmtree(scans / "test")
    assert suggested(cli, "add", "d", scans, "--test-fraction", 0.25).status == 0
    assert rows(store, "SELECT count(*) FROM images GROUP BY split ORDER BY 1") == [(4,), (12,)]


def test_patients_folders_keep_them_in_one_split_unless_a_column_knows_better(store, tmp_path):
    for study in range(8):
        for view in "ab":
            save(tmp_path / f"d/study{study}/{study}{view}.png")
    store.add("d", tmp_path / "d", test_fraction=0.5)
    assert rows(store, "SELECT count(DISTINCT split) FROM images GROUP BY group_id") == [(1,)] * 8
    lines = [f"study{study},P{study // 2}" for study in range(8)]
    table = write(tmp_path / "t.csv", "\n".join(["study,subject", *lines]))
    store.add("e", tmp_path / "d", metadata=table)
    assert value(store, "SELECT count(DISTINCT group_id) FROM images WHERE dataset = 'e'") == 4


def test_a_source_that_would_now_be_read_otherwise_waits_for_a_choice(store, cli, tmp_path):
    """As after an upgrade, with an option that has nothing to do with it."""
    for name in ("cyst", "mass"):
        save(tmp_path / f"d/{name}/1.png")
    store.add("d", tmp_path / "d")
    save(tmp_path / "d/train/1.png")
    assert suggested(cli, "add", "d", tmp_path / "d", "--margin", 5).status == 0
    assert rows(store, "SELECT label FROM images ORDER BY 1") == [("cyst",), ("mass",), ("train",)]
