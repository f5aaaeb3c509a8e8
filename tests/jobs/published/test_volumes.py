"""Likenesses of public datasets of volumes, laid out as they are downloaded."""

import shutil

import pytest

from support.files import noise, rows, value, vectors, write
from support.pictures import dicom
from support.volumes import body, lesion, write_nifti, write_series

pytestmark = pytest.mark.usefixtures("decoding_in_process")

UNEQUAL = (3, 2, 0.7)
SUMMARY = """SELECT label, count(*), count(DISTINCT group_id), count(*) FILTER (masks != [])
    FROM images GROUP BY ALL ORDER BY 1"""


def test_a_manifest_of_nifti_files_with_no_orientation(store, models, embed_quickly, tmp_path):
    for name, volume in (("imagesTr", body()), ("labelsTr", lesion())):
        write_nifti(tmp_path / name / "case_001.nii.gz", volume, edit=lambda _: None)
    lines = "path,mask,label\nimagesTr/case_001.nii.gz,labelsTr/case_001.nii.gz,tumour\n"
    store.add("d", write(tmp_path / "manifest.csv", lines))
    embed_quickly(store)
    assert rows(store, SUMMARY) == [("tumour", 5, 1, 3)]
    assert len(vectors(store, "d")) == 5


@pytest.mark.parametrize("route", ["labels", "metadata", "manifest"])
def test_ct_series_with_a_label_for_each_patient(store, tmp_path, route):
    folders = [f"LIDC/P-000{p}/01-01-2000-NA-1/3000-NA-2" for p in range(2)]
    for patient, folder in enumerate(folders):
        tags = {"PatientID": f"P-000{patient}", "Modality": "CT"}
        for number in (8, 9, 10, 11):
            write(tmp_path / folder / f"1-{number}.dcm", dicom(noise((folder, number)), **tags))
    if route == "manifest":
        lines = f"path,label\n{folders[0]},benign\n{folders[1]},malignant\n"
        store.add("d", write(tmp_path / "by_folder.csv", lines))
    else:
        lines = "patient_id,diagnosis\nP-0000,benign\nP-0001,malignant\n"
        store.add("d", tmp_path / "LIDC", **{route: write(tmp_path / "labels.csv", lines)})
    assert rows(store, SUMMARY) == [("benign", 4, 1, 0), ("malignant", 4, 1, 0)]
    assert value(store, "SELECT DISTINCT slice FROM images WHERE path LIKE '%-10.dcm'") == 3


def test_a_new_slice_in_a_manifests_folder_is_noticed(store, tmp_path):
    write_series(tmp_path / "ct", body()[:1])
    store.add("d", write(tmp_path / "m.csv", "id,path\nscan,ct/\n"))
    write(tmp_path / "ct/more", dicom(noise(0)))
    store.add("d", tmp_path / "m.csv")
    assert rows(store, "SELECT image_id FROM images ORDER BY 1") == [
        ("scan/0.dcm",),
        ("scan/more",),
    ]


# A case's images and its mask.
LAYOUTS = {
    "Decathlon": ("imagesTr/liver_{}.nii.gz", "labelsTr/liver_{}.nii.gz"),
    "nnU-Net": (
        "imagesTr/c_00{0}_0000.nii.gz imagesTr/c_00{0}_0001.nii.gz",
        "labelsTr/c_00{}.nii.gz",
    ),
    "BraTS 2021": ("B_00{0}/B_00{0}_t1ce.nii B_00{0}/B_00{0}_flair.nii", "B_00{0}/B_00{0}_seg.nii"),
    "BraTS 2023": ("B-00{0}/B-00{0}-t1c.nii B-00{0}/B-00{0}-t2f.nii", "B-00{0}/B-00{0}-seg.nii"),
    "KiTS": ("case_0000{}/imaging.nii.gz", "case_0000{}/segmentation.nii.gz"),
    "LiTS": ("volume-{}.nii", "segmentation-{}.nii"),
    "ACDC": (
        "patient00{0}/patient00{0}_frame01.nii.gz",
        "patient00{0}/patient00{0}_frame01_gt.nii.gz",
    ),
    "sequences": ("p{0}/t2.nii.gz p{0}/adc.nii.gz", "p{}/mask.nii.gz"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_masks_and_cases_are_found(store, tmp_path, layout):
    images, mask = LAYOUTS[layout]
    for case in range(3):
        for number, name in enumerate(images.format(case).split()):
            write_nifti(tmp_path / "x" / name, body(10 * case + number), spacing=UNEQUAL)
        write_nifti(tmp_path / "x" / mask.format(case), lesion(), spacing=UNEQUAL)
    store.add("d", tmp_path / "x")
    files = 3 * len(images.split())
    assert rows(store, SUMMARY) == [(None, 5 * files, 3, 3 * files)]


def test_volumes_in_a_zip_file_with_labels_and_a_folder_of_masks(store, tmp_path):
    for case in range(2):
        write_nifti(tmp_path / f"x/scans/study_{case}.nii.gz", body(case))
        write_nifti(tmp_path / f"drawn/study_{case}.nii", lesion())
    archive = shutil.make_archive(tmp_path / "x", "zip", tmp_path / "x")
    labels = write(tmp_path / "labels.csv", "id,label\nstudy_0,mild\nstudy_1,severe\n")
    store.add("d", archive, labels=labels, masks=tmp_path / "drawn", slices="largest")
    assert rows(store, SUMMARY) == [("mild", 1, 1, 1), ("severe", 1, 1, 1)]


def test_dicom_series_with_nifti_masks_that_are_named_after_their_folders(store, tmp_path):
    for case in (1, 2):
        write_series(tmp_path / f"x/train_images/{case}/study", body(case))
        write_nifti(tmp_path / f"x/segmentations/{case}.nii", lesion()[:: 1 if case == 1 else -1])
    store.add("d", tmp_path / "x", masks=tmp_path / "x/segmentations", slices="largest")
    assert rows(store, "SELECT slice FROM images ORDER BY image_id") == [(4,), (2,)]
