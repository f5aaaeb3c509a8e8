import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lexiscope import LexiscopeError
from lexiscope.jobs.ingest.image_files.mask_folders import pair_by_name
from support.files import lesion_mask, rows, save, write


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("a.jpg", "a.png"),
        ("A.JPG", "a_Segmentation.png"),
        ("21_training.tif", "21_manual1.gif"),
        ("IDRiD_01.jpg", "IDRiD_01_MA.tif"),
        ("benign/x (1).png", "x (1)_mask.png"),
        ("volume-0.nii", "segmentation-0.nii.gz"),
        ("case_1_0000.nii.gz", "case_1.nii.gz"),
        ("case_1/imaging.nii.gz", "case_1/segmentation.nii.gz"),
    ],
)
def test_a_mask_is_found_by_its_name(image, mask):
    images = [f"/scans/{image}", "/scans/case_2/imaging.nii.gz", "/scans/IDRiD_02.jpg"]
    assert pair_by_name(images, [f"/drawn/{mask}"]) == {images[0]: [f"/drawn/{mask}"]}


def test_the_mask_of_a_missing_image_goes_to_no_other():
    masks = ["/m/train/1.png", "/m/test/2.png", "/m/train/1_5.png"]
    assert pair_by_name(["/i/train/1.png", "/i/train/2.png"], masks) == {
        "/i/train/1.png": masks[:1]
    }


def test_a_mask_that_fits_two_images_is_refused():
    with pytest.raises(LexiscopeError, match=r"could be the mask of any of /i/a/1\.png, /i/b/1"):
        pair_by_name(["/i/a/1.png", "/i/b/1.png"], ["/m/1.png"])


NAMES = st.sets(st.tuples(st.sampled_from(["train/a", "train/b", "test/a"]), st.integers(0, 3)))


@given(NAMES, NAMES)
def test_trees_of_one_shape_pair_file_by_file(images, masks):
    every_folder = {(folder, 9) for folder in ("train/a", "train/b", "test/a")}
    images, masks = images | every_folder, masks | every_folder
    paired = pair_by_name(
        [f"/i/{folder}/images/{n}.jpg" for folder, n in images],
        [f"/m/{folder}/lung masks/{n}_mask.png" for folder, n in masks],
    )
    assert paired == {
        f"/i/{folder}/images/{n}.jpg": [f"/m/{folder}/lung masks/{n}_mask.png"]
        for folder, n in images & masks
    }


@pytest.mark.parametrize("is_manifest", [False, True])
def test_masks_are_kept_watched_and_cleared(store, tmp_path, is_manifest):
    for name in ("cyst/a", "mass/b"):
        save(tmp_path / f"d/{name}.png")
    manifest = write(tmp_path / "m.csv", "path,label\nd/cyst/a.png,cyst\nd/mass/b.png,mass")
    source, masks = manifest if is_manifest else tmp_path / "d", tmp_path / "d/drawn"
    save(masks / "a.png", lesion_mask(0))

    def added(**options):
        store.add("d", source, **options)
        return rows(store, "SELECT label, len(masks) FROM images ORDER BY 1")

    assert added(masks=masks) == [("cyst", 1), ("mass", 0)]
    save(masks / "b.png", lesion_mask(1))
    assert added() == [("cyst", 1), ("mass", 1)]
    second = save(tmp_path / "second reader/b.png", lesion_mask(2)).parent
    assert added(masks=[masks, second]) == [("cyst", 1), ("mass", 2)]
    shutil.rmtree(masks)
    with pytest.raises(LexiscopeError, match="cannot be reached"):
        added(prune=True)
    assert added(masks="", prune=True) == [("cyst", 0), ("mass", 0)]


def test_a_folder_with_no_fitting_mask_is_refused(store, scans, tmp_path):
    save(tmp_path / "drawn/z.png", lesion_mask(0))
    with pytest.raises(LexiscopeError, match=r"such as z\.png, and the images .* such as 00\.png"):
        store.add("d", scans, masks=tmp_path / "drawn")


def test_masks_may_be_on_s3(store, bucket, tmp_path):
    save(tmp_path / "d/a.png")
    save(tmp_path / "drawn/a.png", lesion_mask(0))
    masks = bucket.upload(tmp_path / "drawn", "drawn")
    assert store.add("d", tmp_path / "d", masks=masks)["with_mask"].to_pylist() == [1]
