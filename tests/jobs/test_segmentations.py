import numpy as np
import pytest
from pydicom import uid
from pydicom.pixels import pack_bits

from lexiscope.jobs.images.faults import ImageFault
from support.files import noise, rows, write
from support.pictures import decoded, dicom, item

# A frame's bits do not end at a byte.
VOLUME = noise(0, (3, 21, 30))
LESION = np.zeros(VOLUME.shape[1:], np.uint8)
LESION[4:9, 10:22] = 1
NOTHING = LESION * 0
AXIAL = [1, 0, 0, 0, 1, 0]
AREAS = "SELECT image_id, area FROM images LEFT JOIN mask_features USING (image_id) ORDER BY 1"


def at(height, across=0, down=0):
    return item(PlanePositionSequence=[item(ImagePositionPatient=[across, down, height])])


def on(instance, **more):
    source = item(ReferencedSOPInstanceUID=instance, **more)
    return item(DerivationImageSequence=[item(SourceImageSequence=[source])])


def grid(orientation=AXIAL, spacing=(1, 1)):
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=orientation)],
        PixelMeasuresSequence=[item(PixelSpacing=list(spacing))],
    )
    return {"SharedFunctionalGroupsSequence": [shared]}


def segmentation(frames, places, kind="BINARY", **tags):
    frames = np.stack(frames)
    if kind == "BINARY":
        bits = {"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0}
        tags |= bits | {"PixelData": pack_bits(frames)}
    return dicom(
        frames if len(frames) > 1 else frames[0],
        SOPClassUID=uid.SegmentationStorage,
        SOPInstanceUID="1.9",
        SegmentationType=kind,
        PerFrameFunctionalGroupsSequence=places,
        **tags,
    )


def volume(**tags):
    return dicom(VOLUME, PerFrameFunctionalGroupsSequence=[at(z) for z in range(3)], **tags)


def write_series(folder, series="1.5", **tags):
    for z, pixels in enumerate(VOLUME):
        own = {"SOPInstanceUID": f"{series}.{z}", "ImagePositionPatient": [0, 0, z]}
        write(folder / f"{z}.dcm", dicom(pixels, SeriesInstanceUID=series, **own | tags))


LEFT, RIGHT = LESION * (np.arange(30) < 15), LESION * (np.arange(30) >= 15)
ON_THE_FIRST_SLICE = {
    "reversed": lambda: segmentation([NOTHING, NOTHING, LESION], [at(2), at(1), at(0)]),
    "sparse": lambda: segmentation([LESION], [at(0)]),
    "two segments": lambda: segmentation([LEFT, NOTHING, RIGHT], [at(0), at(1), at(0)]),
    "by frame number": lambda: segmentation(
        [NOTHING, LESION], [on("1.2.3", ReferencedFrameNumber=n) for n in (3, 1)]
    ),
    "fractional": lambda: segmentation(
        [LESION * 60 + 10], [at(0)], "FRACTIONAL", MaximumFractionalValue=100
    ),
    "label map": lambda: segmentation([LEFT + 7 * RIGHT], [at(0)], "LABELMAP"),
    "cut to the lesion": lambda: segmentation([LESION[3:10, 8:25]], [at(0, 8, 3)], **grid()),
    "flipped": lambda: segmentation([LESION[::-1]], [at(0, 0, 20)], **grid([1, 0, 0, 0, -1, 0])),
    "finer": lambda: segmentation(
        [LESION.repeat(2, axis=1)], [at(0, -0.25)], **grid(spacing=(1, 0.5))
    ),
}


@pytest.mark.parametrize("kind", ON_THE_FIRST_SLICE)
def test_frames_go_to_the_slices_that_they_refer_to(kind):
    scan, mask = volume(**grid()), ON_THE_FIRST_SLICE[kind]()
    for frame, expected in enumerate([VOLUME[0, 4:9, 10:22], *VOLUME[1:]], start=1):
        np.testing.assert_array_equal(decoded(scan, mask, frame=frame), expected)


@pytest.mark.parametrize(
    ("places", "tags", "reason"),
    [
        ([at(50)], {}, "match no slice"),
        ([item()], {}, "match no slice"),
        ([at(0)], {"FrameOfReferenceUID": "1.8"}, "another study or frame of reference"),
    ],
)
def test_a_segmentation_that_cannot_be_placed_is_a_failure(places, tags, reason):
    with pytest.raises(ImageFault, match=reason):
        decoded(volume(FrameOfReferenceUID="1.7"), segmentation([LESION], places, **tags), frame=1)


def test_a_segmentation_beside_its_volume_is_its_mask(store, models, tmp_path):
    write(tmp_path / "x/ct.dcm", volume())
    write(tmp_path / "x/ct_seg.dcm", segmentation([LESION], [at(1)], PatientID="made up"))
    store.add("x", tmp_path / "x")
    store.embed(workers=1)
    assert rows(store, AREAS) == [("ct.dcm#1", None), ("ct.dcm#2", 60), ("ct.dcm#3", None)]


@pytest.mark.parametrize(
    "places", [[at(2), at(0)], [on("1.5.2"), on("1.5.0")]], ids=["position", "reference"]
)
def test_a_segmentation_in_a_tree_masks_its_own_patients_slices(store, models, tmp_path, places):
    write_series(tmp_path / "x/p1/study/ct", PatientID="P1")
    write_series(tmp_path / "x/p2/study/ct", "1.6", PatientID="P2")
    write(tmp_path / "x/p1/study/300/1-1", segmentation([LESION, LEFT], places, PatientID="P1"))
    for _ in range(2):
        store.add("x", tmp_path / "x")
        store.embed(workers=1)
        assert [area for _, area in rows(store, AREAS)] == [25, None, 60, None, None, None]


def test_a_reference_tells_two_series_apart_where_positions_cannot(store, tmp_path, capsys):
    write_series(tmp_path / "x/arterial", "1.5")
    write_series(tmp_path / "x/venous", "1.6")
    write(tmp_path / "x/drawn/1.dcm", segmentation([LESION] * 2, [on("1.6.1"), on("1.6.9")]))
    write(tmp_path / "x/drawn/2.dcm", segmentation([LESION], [at(0)]))
    store.add("x", tmp_path / "x")
    assert rows(store, "SELECT image_id FROM images WHERE masks != []") == [("venous/1.dcm",)]
    notes = capsys.readouterr().err
    assert "that match no slice: drawn/2.dcm" in notes
    assert "match no slice: drawn/1.dcm" in notes


def test_a_manifest_cannot_make_a_segmentation_an_image(store, tmp_path, capsys):
    write_series(tmp_path)
    write(tmp_path / "drawn.dcm", segmentation([LESION], [at(0)]))
    store.add("x", write(tmp_path / "m.csv", "path\n0.dcm\ndrawn.dcm\n"))
    assert rows(store, "SELECT image_id FROM images") == [("0.dcm",)]
    assert "masks and not images: drawn.dcm" in capsys.readouterr().err
