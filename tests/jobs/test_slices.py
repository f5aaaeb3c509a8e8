"""Volumes in `add`: twins, order, scaling, --window, --slices and groups."""

import json
import shutil

import numpy as np
import pytest

from lexiscope import LexiscopeError, UsageError
from lexiscope.jobs.images.decoding import decode_picture
from lexiscope.jobs.images.loader import Loader
from lexiscope.jobs.images.tasks import tasks_of
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.volumes import measurements
from lexiscope.jobs.ingest.volumes.cases import group_by_volume
from lexiscope.store import tables
from lexiscope.store.catalogue import read_headers, read_images
from lexiscope.store.folder import StoreFolder
from support.files import noise, rows, save, value, write, write_descriptors
from support.nights import assert_sound
from support.pictures import dicom, item, stack
from support.volumes import STORAGES, body, lesion, write_nifti, write_series

pytestmark = pytest.mark.usefixtures("decoding_in_process")

BODY = body()
AXIAL = [storage for storage in STORAGES if storage[0][0] == 0]


def catalogue(store, dataset):
    return read_images(StoreFolder(store.path).latest(), dataset)


def shown(store, dataset):
    """Each volume's pictures in order, before they are framed for a model."""
    images = catalogue(store, dataset).sort_by([("volume", "ascending"), ("slice", "ascending")])
    inputs = [task.image_input for task in tasks_of(images)]
    return [np.asarray(decode_picture(one, Loader().load(one).data)).tolist() for one in inputs]


def greys(volume, black, white):
    return ((volume - float(black)) * (255 / (white - black))).round().clip(0, 255).tolist()


@pytest.mark.parametrize(
    ("window", "ends"),
    [(None, (BODY.min(), BODY.max())), ("lung", (-1350, 149)), ("-100,301", (-250.5, 49.5))],
)
def test_a_nifti_volume_and_its_dicom_twin_give_the_same_pictures(store, tmp_path, window, ends):
    for number, storage in enumerate(AXIAL):
        write_series(tmp_path / f"twins/{number}", BODY, storage)
        write_nifti(tmp_path / f"twins/{number}.nii.gz", BODY, STORAGES[3 * number])
    store.add("d", tmp_path / "twins", window=window, layout="unlabelled")
    assert shown(store, "d") == greys(BODY, *ends) * 2 * len(AXIAL)


@pytest.mark.parametrize(
    ("shape", "spacing", "storage"),
    [
        ((20, 24, 3), (1, 1.5, 4), ((2, 1, 0), (False, True, False))),
        ((20, 3, 24), (1, 4, 1), ((1, 0, 2), (True, True, True))),
        ((3, 20, 24), (4, 1, 2), ((0, 2, 1), (False, True, False))),
    ],
    ids=["sagittal", "coronal", "axial"],
)
def test_twins_in_any_plane_with_a_nifti_mask(store, tmp_path, shape, spacing, storage):
    volume, mask = body(shape=shape), np.zeros(shape, np.uint8)
    mask[1:12, 1:10, 1:8] = 1
    write_series(tmp_path / "series", volume, storage, spacing)
    write_nifti(tmp_path / "a.nii", volume, spacing=spacing)
    write_nifti(tmp_path / "mask.nii", mask, spacing=spacing)
    manifest = write(tmp_path / "m.csv", "path,mask\nseries,mask.nii\na.nii,mask.nii\n")
    store.add("d", manifest, slices="masked", margin=1)
    pictures = shown(store, "d")
    assert len(pictures) == 4
    assert pictures[:2] == pictures[2:]
    assert len(pictures[0]) < 20


@pytest.mark.parametrize(
    ("each", "ends"),
    [
        (lambda _: {"WindowCenter": 700, "WindowWidth": 201}, (599.5, 799.5)),
        (lambda at: {"WindowCenter": 10 * at, "WindowWidth": 400}, (BODY.min(), BODY.max())),
        (lambda _: {"WindowCenter": 5000, "WindowWidth": 400}, (BODY.min(), BODY.max())),
    ],
    ids=["shared, and most slices are blank", "one for each slice", "shows nothing"],
)
def test_a_series_own_window_counts_if_it_serves_the_whole_volume(store, tmp_path, each, ends):
    store.add("d", write_series(tmp_path / "ct", BODY, each=each))
    assert shown(store, "d") == greys(BODY, *ends)


def test_padding_does_not_count_for_a_volumes_range(store, tmp_path):
    padded = BODY.copy()
    padded[0], padded[:, 0] = -3024, -3024
    store.add("d", write_series(tmp_path / "ct", padded, PixelPaddingValue=-2000))
    assert shown(store, "d") == greys(padded, BODY[1:, 1:].min(), BODY[1:, 1:].max())


def test_the_frames_of_an_enhanced_file_are_one_volume(store, tmp_path):
    order = [2, 0, 4, 1, 3]
    places = [item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, z])]) for z in order]
    write(
        tmp_path / "x/mr",
        dicom(BODY[order], Modality="MR", PerFrameFunctionalGroupsSequence=places),
    )
    store.add("d", tmp_path / "x")
    assert shown(store, "d") == greys(BODY, BODY.min(), BODY.max())


def test_what_is_no_volume_keeps_its_key(store, tmp_path):
    for modality in ("DX", "MG", "US"):
        write_series(tmp_path / f"x/{modality}", BODY[:2], Modality=modality)
    scouts = {0: {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}}
    scouts[1] = {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}
    write_series(tmp_path / "x/CT", BODY, each=lambda at: scouts.get(at, {}))
    store.add("d", tmp_path / "x")
    images = catalogue(store, "d").to_pylist()
    assert sorted(row["slice"] for row in images if row["volume"]) == [1, 2, 3]
    assert not any(row["window"] or row["orientation"] for row in images if not row["volume"])
    store.add("d", tmp_path / "x", window="bone")
    assert value(store, 'SELECT count("window") FROM stored.images') == 4


def test_the_window_is_kept_changed_and_cleared(store, models, embed_quickly, cli, tmp_path):
    source = write_series(tmp_path / "ct", BODY, WindowCenter=40, WindowWidth=400)
    keys = []
    for options in ([], ["--window", "-600,1500"], [], ["--window=Lung"], ["--window", ""]):
        assert cli("add", "d", source, *options).status == 0
        keys.append(catalogue(store, "d")["image_key"].to_pylist())
    assert keys[0] == keys[4] != keys[1] == keys[2] == keys[3]
    embed_quickly(store)
    assert (len(models.images), catalogue(store, "d")["image_key"].to_pylist()) == (5, keys[0])


def test_options_that_could_have_no_effect_are_refused(store, models, embed_quickly, tmp_path):
    pictures, mr = (
        save(tmp_path / "x/a.png").parent,
        write_series(tmp_path / "mr", BODY, Modality="MR"),
    )
    for source, options, message in (
        (mr, {"window": "lung"}, "is for CT"),
        (mr, {"window": "40"}, "CENTRE,WIDTH"),
        (mr, {"window": (40, 0)}, "width above 1"),
        (mr, {"slices": "masked"}, "needs masks"),
        (pictures, {"slices": "middle"}, "is for volumes"),
    ):
        with pytest.raises(UsageError, match=message):
            store.add("d", source, **options)
    store.add("d", write_nifti(tmp_path / "n/a.nii", BODY / 1000), window="lung")
    embed_quickly(store)
    assert "needs Hounsfield units" in value(store, "SELECT DISTINCT reason FROM failures")


@pytest.fixture
def masked(tmp_path):
    write_nifti(tmp_path / "x/sick/a.nii.gz", BODY)
    write_nifti(tmp_path / "x/sick/a_seg.nii.gz", lesion())
    write_nifti(tmp_path / "x/well/b.nii.gz", body(1))
    write_nifti(tmp_path / "x/well/b_seg.nii.gz", 0 * lesion())
    return tmp_path / "x"


@pytest.mark.parametrize(
    ("slices", "kept", "heights"),
    [
        (None, [1, 2, 3, 4, 5] * 2, [20] * 10),
        ("middle", [3, 3], [20, 20]),
        ("masked", [2, 3, 4], [3, 3, 6]),
        ("largest", [4], [6]),
    ],
)
def test_slices_are_all_whole_or_all_cropped(store, masked, slices, kept, heights):
    store.add("d", masked, slices=slices, margin=0)
    assert [n for (n,) in rows(store, "SELECT slice FROM images ORDER BY image_id")] == kept
    assert list(map(len, shown(store, "d"))) == heights
    assert value(store, "SELECT count(DISTINCT pad) FROM images") == 1


def test_masks_that_crop_nothing_are_still_measured(store, models, embed_quickly, masked):
    store.add("d", masked)
    embed_quickly(store)
    assert rows(store, "SELECT area FROM mask_features ORDER BY image_id") == [(12,), (12,), (33,)]


def test_some_dicom_slices_are_cropped_only_where_no_label_is_given_away(store, tmp_path):
    write_series(tmp_path / "a", BODY, ((0, 2, 1), (False, True, False)))
    write_series(tmp_path / "b", body(1))
    save(tmp_path / "a/0_mask.png", lesion()[3, ::-1].T)
    manifest = write(tmp_path / "m.csv", "path,label\na,sick\nb,well\n")
    store.add("labelled", manifest, margin=0)
    store.add("unlabelled", manifest, margin=0, label_column="")
    assert set(map(len, shown(store, "labelled"))) == {20}
    assert set(map(len, shown(store, "unlabelled"))) == {6, 20}


def test_a_tables_frames_must_be_in_the_order_of_the_slices(store, tmp_path):
    write_nifti(tmp_path / "a.nii", BODY)
    store.add("d", write(tmp_path / "m.csv", "path,z\na.nii,2\n"), frame_column="z")
    assert shown(store, "d") == greys(BODY[1:2], BODY.min(), BODY.max())
    write_nifti(tmp_path / "a.nii", BODY, ((2, 1, 0), (True, True, True)))
    with pytest.raises(LexiscopeError, match="stored in another order"):
        store.add("d", tmp_path / "m.csv")


@pytest.mark.slow
def test_neighbouring_slices_are_not_copies(store, models, embed_quickly, tmp_path):
    picture = noise(0, (24, 24)).repeat(6, 0).repeat(6, 1).astype(np.int16)
    store.add("d", write_series(tmp_path / "ct", np.stack([picture] * 3)))
    embed_quickly(store)
    assert value(store, "SELECT count(*) FROM copies") == 0
    store.add("e", write_series(tmp_path / "again", np.stack([picture] * 2)))
    embed_quickly(store)
    assert value(store, "SELECT count(DISTINCT dataset) FROM copies") == 2


def test_slices_chooses_among_the_frames_of_any_file(store, tmp_path):
    write(tmp_path / "x/a.tif", stack([noise(n) for n in range(5)]))
    write(tmp_path / "x/a_mask.tif", stack(lesion()[:, :16, 8:]))
    for slices, image_id in (("middle", "a.tif#3"), ("largest", "a.tif#4")):
        store.add("d", tmp_path / "x", slices=slices)
        assert value(store, "SELECT image_id FROM images") == image_id


def test_only_changed_volumes_are_measured_again(store, masked, monkeypatch):
    store.add("d", masked, slices="largest")
    measured, decode_all = [], measurements.decode_all
    monkeypatch.setattr(
        measurements, "decode_all", lambda t, r: measured.extend(t) or decode_all(t, r)
    )
    write_nifti(masked / "well/b_seg.nii.gz", lesion()[::-1])
    store.add("d", masked)
    assert rows(store, "SELECT label, slice FROM images ORDER BY 1") == [("sick", 4), ("well", 2)]
    assert len(measured) == 5


def test_another_choice_of_slices_is_no_loss_of_images(store, tmp_path):
    store.add("d", write_series(tmp_path / "ct", BODY))
    for slices, count in (("middle", 1), ("", 5)):
        assert store.add("d", tmp_path / "ct", slices=slices)["images"].to_pylist() == [count]


def test_a_slice_that_was_left_out_still_sets_the_range(store, tmp_path):
    store.add("d", write_series(tmp_path / "ct", BODY), slices="middle")
    middle = value(store, "SELECT image_id FROM images")
    write_series(tmp_path / "new/ct", BODY * 2, SeriesInstanceUID="1.2")
    write_series(tmp_path / "ct", BODY, SeriesInstanceUID="1.2")
    store.add("d", tmp_path / "ct")
    (tmp_path / "new/ct" / middle).unlink()
    shutil.copytree(tmp_path / "new/ct", tmp_path / "ct", dirs_exist_ok=True)
    store.add("d", tmp_path / "ct")
    assert shown(store, "d") == greys(BODY[2:3], 2 * BODY.min(), 2 * BODY.max())


@pytest.mark.slow
def test_a_patient_is_the_wider_group_and_no_uid_is_stored(store, tmp_path):
    for name, patient in (("a", "SECRET"), ("b", "SECRET"), ("c", ""), ("d", "")):
        write_series(tmp_path / "x" / name, BODY[:2], PatientID=patient)
    store.add("d", tmp_path / "x")
    volumes = "SELECT count(DISTINCT volume) FROM images GROUP BY group_id ORDER BY 1"
    assert rows(store, volumes) == [(1,), (1,), (2,)]
    everything = str([store.sql(f"FROM '{p}'").to_pylist() for p in store.path.rglob("*.parquet")])
    assert "SECRET" not in everything
    assert "1.2.826." not in everything


@pytest.mark.parametrize(
    "cases",
    [
        ["case_001_0000 case_001_0001", "case_002_0000"],
        ["study_0001", "study_0002"],
        ["B_01/B_01_t1 B_01/B_01_flair", "B_02/B_02_t1"],
        ["p01/p01_frame01 p01/p01_4d", "p02/p02_frame01"],
        ["U-04_nifti/U-04_T1_bias U-04_nifti/U-04_ASL", "U-05_nifti/U-05_ASL"],
        ["k1/imaging k1/late", "k2/imaging k2/late"],
        ["ann/t1 ann/t2", "bob/t1"],
        ["sub-1/ses-1/anat/sub-1_T1w sub-1/ses-2/anat/sub-1_T2w", "sub-12/anat/sub-12_T1w"],
        ["IXI-T1/IXI002-Guys-T1 IXI-T2/IXI002-Guys-T2", "IXI-T1/IXI003-Guys-T1"],
        ["site1/site1_001", "site1/site1_002", "part2/001", "part3/001", "part3/a", "part3/b"],
        ["grade1/a", "grade1/b", "grade2/a", "grade2/b"],
    ],
    ids=lambda cases: cases[0].split()[0],
)
def test_the_files_of_one_case_are_one_group(cases):
    def row(name):
        label = name[:6] if name.startswith("grade") else None
        return Entry(name, f"/s/{name}.nii.gz", label=label)

    files = [[row(name) for name in case.split()] for case in cases]
    group_by_volume([file for case in files for file in case], "/s")
    groups = [{file.group_id for file in case} for case in files]
    assert set(map(len, groups)) == {1}
    assert len(set.union(*groups)) == len(cases)


def test_a_volumes_group_does_not_hide_a_column_of_patients(store, tmp_path):
    lines = [f"{write_nifti(tmp_path / f'v{n}.nii', body(n)).name},P{n // 2}" for n in range(6)]
    with pytest.raises(LexiscopeError, match="'pat' may identify a patient"):
        store.add(
            "d", write(tmp_path / "m.csv", "\n".join(["path,pat", *lines])), test_fraction=0.5
        )


@pytest.mark.slow
def test_a_removed_patient_leaves_no_header_of_any_slice(store, tmp_path):
    for name in ("ann", "bob"):
        write_series(tmp_path / "x" / name, body(len(name) + ord(name[0])), PatientID=name)
    store.add("d", tmp_path / "x", slices="middle")
    store.remove(
        "group", "d", [value(store, "SELECT group_id FROM images WHERE path ~ '.*/ann/.*'")]
    )
    for _ in range(2):
        paths = read_headers(StoreFolder(store.path).latest())["path"].to_pylist()
        assert [path.split("/")[-2] for path in paths] == ["bob"] * 5
        store.add("d", tmp_path / "x")
    steps = StoreFolder(store.path).latest().read(tables.STEPS)["state"].to_pylist()
    assert [len(json.loads(state)) for state in steps] == [1]
    store.compact(erase=True)
    assert_sound(store)


def test_a_series_that_was_stored_as_single_images_stays_so(store, tmp_path, monkeypatch, capsys):
    source = write_series(tmp_path / "ct", BODY, AXIAL[3])
    with monkeypatch.context() as earlier:
        earlier.setattr(Headers, "joins_series", lambda *_: None)
        store.add("d", source)
    before = catalogue(store, "d")
    write(source / "notes.txt", "")
    store.add("d", source)
    assert catalogue(store, "d") == before
    assert before["window"].null_count == before["group_id"].null_count == 5
    assert "give --slices all" in capsys.readouterr().err
    store.add("d", source, slices="all")
    assert shown(store, "d") == greys(BODY, BODY.min(), BODY.max())


@pytest.mark.slow
def test_a_classifier_refuses_another_window(store, models, embed_quickly, tmp_path):
    for number, label in enumerate(("sick", "well") * 2):
        write_nifti(tmp_path / f"x/train/{label}/{number}.nii", body(number))
    for window in ("lung", "bone"):
        store.add(window, tmp_path / "x", window=window)
    store.import_descriptors(write_descriptors(tmp_path / "signs.json"))
    embed_quickly(store)
    store.select("lung", "signs", save=tmp_path / "c.json")
    assert len(store.predict("lung", tmp_path / "c.json")) == 20
    with pytest.raises(LexiscopeError, match=r"--window lung.*--window bone"):
        store.predict("bone", tmp_path / "c.json")
