import logging
import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.pixels import apply_windowing, convert_color_space

from lexiscope import LexiscopeError
from lexiscope.jobs.decoding import dicom_file
from lexiscope.jobs.decoding.inputs import ImageFault
from lexiscope.jobs.sources.headers import Headers
from support.files import noise, rows, value, vectors, write
from support.pictures import COLOUR, GREY, decoded, dicom, encoded, item

DEEP = GREY.astype(np.uint16) * 16
LOSSLESS = (uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless)
SAMPLES = Path(pydicom.__file__).parent / "data/test_files"


def table(descriptor, values, kind="<u2"):
    entry = item()
    entry.add_new("LUTDescriptor", "US", descriptor)
    entry.add_new("LUTData", "OW", np.asarray(values, kind).tobytes())
    return [entry]


def lossless_jpeg(pixels, **options):
    return bytes(imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=1, **options))


GREY_TWINS = {
    "8-bit": lambda: dicom(GREY),
    "12-bit": lambda: dicom(DEEP, BitsStored=12),
    "junk in unused bits": lambda: dicom(
        DEEP, BitsStored=12, PixelData=(DEEP | (DEEP << 8 & 0xF000)).tobytes()
    ),
    "signed": lambda: dicom(DEEP.astype(np.int16) - 2000),
    "no preamble": lambda: dicom(DEEP, bare=True),
    "deflated": lambda: dicom(DEEP, syntax=uid.DeflatedExplicitVRLittleEndian),
    "inverted": lambda: dicom(4095 - DEEP, "MONOCHROME1"),
    "inverted once": lambda: dicom(4095 - DEEP, "MONOCHROME1", PresentationLUTShape="INVERSE"),
    "falling slope": lambda: dicom(4095 - DEEP, RescaleSlope=-2, RescaleIntercept=5),
    "modality table": lambda: dicom(
        255 - GREY, ModalityLUTSequence=table([256, 0, 16], np.arange(256)[::-1] * 9)
    ),
    "voi table": lambda: dicom(
        355 - GREY.astype(np.uint16), VOILUTSequence=table([256, 100, 16], np.arange(256)[::-1] * 4)
    ),
    "voi table of 8-bit entries": lambda: dicom(
        DEEP, VOILUTSequence=table([4096, 0, 8], np.arange(4096) // 16)
    ),
    "voi table of bytes": lambda: dicom(
        DEEP, VOILUTSequence=table([4096, 0, 8], np.arange(4096) // 16, "u1")
    ),
    "signed modality table": lambda: dicom(
        (GREY * np.int32(257) - 2**15).astype(np.int16),
        ModalityLUTSequence=table([0, 2**15, 16], np.arange(2**16)),
    ),
    "empty window": lambda: dicom(DEEP, WindowCenter=None, WindowWidth=None),
    "window of no width": lambda: dicom(DEEP, WindowCenter=0, WindowWidth=0),
    "lossless jpeg": lambda: dicom(
        DEEP, syntax=uid.JPEGLosslessSV1, frame=lossless_jpeg(DEEP, bitspersample=16)
    ),
} | {syntax.keyword: lambda syntax=syntax: dicom(DEEP, syntax=syntax) for syntax in LOSSLESS}


@pytest.mark.parametrize("twin", GREY_TWINS)
def test_grey_twins_give_the_same_pixels(twin):
    np.testing.assert_array_equal(decoded(GREY_TWINS[twin]()), GREY)


def test_the_window_applies_to_rescaled_values_and_the_first_of_several_counts():
    content = dicom(
        np.array([[0, 432, 482, 532, 632, 2000]], np.uint16),
        RescaleSlope=2,
        RescaleIntercept=-1024,
        WindowCenter=[40, -600],
        WindowWidth=[400, 1500],
    )
    assert decoded(content).tolist() == [[0, 0, 64, 128, 255, 255]]


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize(("centre", "width"), [(100, 80), (128, 256), (30.5, 2), (250, 701)])
def test_windows_agree_with_pydicoms(function, centre, width):
    window = {"WindowCenter": centre, "WindowWidth": width, "VOILUTFunction": function}
    header = item(PhotometricInterpretation="MONOCHROME2", BitsStored=8, PixelRepresentation=0)
    header.update(window)
    assert np.abs(decoded(dicom(GREY, **window)) - apply_windowing(GREY, header)).max() <= 0.5001


@pytest.mark.parametrize("width", [1, 511, 1000, 1021])
def test_a_windowed_monochrome1_matches_its_twin(width):
    np.testing.assert_array_equal(
        decoded(dicom(4095 - DEEP, "MONOCHROME1", WindowCenter=4096 - 1500, WindowWidth=width)),
        decoded(dicom(DEEP, WindowCenter=1500, WindowWidth=width)),
    )


def test_an_enhanced_file_has_a_rescaling_and_window_for_each_frame():
    rescalings = [item(RescaleSlope=1, RescaleIntercept=-shift) for shift in (0, 300)]
    content = dicom(
        np.stack([GREY.astype(np.uint16) // 2 + shift for shift in (0, 300)]),
        PerFrameFunctionalGroupsSequence=[
            item(PixelValueTransformationSequence=[own]) for own in rescalings
        ],
        SharedFunctionalGroupsSequence=[
            item(FrameVOILUTSequence=[item(WindowCenter=128, WindowWidth=256)])
        ],
    )
    for frame in (1, 2):
        np.testing.assert_array_equal(decoded(content, frame=frame), GREY // 2)


def palette(scale):
    ramps = {"Red": np.arange(256), "Green": np.arange(256) // 2, "Blue": np.arange(256)[::-1]}
    elements = {}
    for name, ramp in ramps.items():
        elements[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        elements[f"{name}PaletteColorLookupTableData"] = (ramp * scale).astype("<u2").tobytes()
    return dicom(GREY, "PALETTE COLOR", **elements)


def test_colour_twins_give_the_same_pixels():
    planes = COLOUR.transpose(2, 0, 1).tobytes()
    wavelet = encoded(COLOUR, "JPEG2000", no_jp2=True, mct=1)
    for content in (
        dicom(COLOUR, "RGB"),
        dicom(COLOUR, "RGB", PlanarConfiguration=1, PixelData=planes),
        dicom(COLOUR.astype(np.uint16) * 16, "RGB", BitsStored=12),
        *(dicom(COLOUR, "RGB", syntax) for syntax in LOSSLESS),
        dicom(COLOUR, "RGB", uid.JPEG2000Lossless, wavelet, PhotometricInterpretation="YBR_RCT"),
    ):
        np.testing.assert_array_equal(decoded(content), COLOUR)
    for scale in (1, 256, 257):
        np.testing.assert_array_equal(
            decoded(palette(scale)), np.dstack([GREY, GREY // 2, 255 - GREY])
        )


def test_lossy_encodings_give_their_twins_colours():
    def gap(content, expected):
        return np.abs(decoded(content).astype(int) - expected).max()

    ybr = convert_color_space(COLOUR, "RGB", "YBR_FULL")
    for syntax in (None, uid.RLELossless, uid.JPEGLSLossless):
        assert gap(dicom(ybr, "YBR_FULL", syntax), COLOUR) <= 2
    jpeg = encoded(COLOUR, "JPEG")
    for colours in ("YBR_FULL", "YBR_FULL_422"):
        content = dicom(
            COLOUR, "RGB", uid.JPEGBaseline8Bit, jpeg, PhotometricInterpretation=colours
        )
        assert gap(content, decoded(jpeg)) <= 1
    deep = bytes(imagecodecs.jpeg8_encode(DEEP, level=100, bitspersample=12))
    assert gap(dicom(DEEP, syntax=uid.JPEGExtended12Bit, frame=deep, BitsStored=12), GREY) <= 1


def test_a_dicom_mask_is_its_stored_values():
    mask = np.zeros(GREY.shape, np.uint8)
    mask[3:9, 5:20] = 1
    content = dicom(mask, "MONOCHROME1", WindowCenter=128, WindowWidth=10)
    np.testing.assert_array_equal(decoded(dicom(GREY), content), GREY[3:9, 5:20])


JPEG = encoded(GREY, "JPEG")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: dicom(DEEP)[:-100], "damaged DICOM.*less than expected"),
        (lambda: dicom(DEEP, syntax=uid.RLELossless)[:-100], "missing or cut short|no picture"),
        (lambda: dicom(GREY, syntax=uid.JPEGBaseline8Bit, frame=JPEG[:-400]), "truncated"),
        (lambda: dicom(GREY, Rows=60_000, Columns=60_000), "more than the limit of 150"),
        (lambda: dicom(GREY, NumberOfFrames=10**9), "limit of 20,000 frames"),
        (lambda: dicom(GREY, syntax=uid.MPEG4HP41, frame=b"film"), "compressed as MPEG-4"),
        (lambda: dicom(COLOUR, "RGB", PhotometricInterpretation="HSV"), "colour space"),
    ],
)
def test_a_bad_file_gives_its_cause(make, reason):
    with pytest.raises(ImageFault, match=reason):
        decoded(make())


def test_a_deflated_file_is_measured_before_it_is_inflated(monkeypatch):
    monkeypatch.setattr(dicom_file, "MOST_FILE_BYTES", 1000)
    with pytest.raises(ImageFault, match="inflates to more than"):
        decoded(dicom(DEEP, syntax=uid.DeflatedExplicitVRLittleEndian))


def test_twins_in_any_encoding_get_one_vector(store, models, tmp_path):
    twins = {name: make() for name, make in GREY_TWINS.items()}
    twins |= {"a.png": encoded(GREY), "b.png": encoded(DEEP), "c.tif": encoded(DEEP / 7, "TIFF")}
    twins |= {"d.bmp": encoded(np.dstack([GREY] * 3), "BMP"), "e.dcm": encoded(GREY)}
    for name, content in twins.items():
        write(tmp_path / "twins" / name, content)
    store.add("d", tmp_path / "twins")
    store.embed(workers=1)
    found = vectors(store, "d")
    assert found.keys() == twins.keys()
    assert len(set(map(tuple, found.values()))) == 1


@pytest.fixture
def clinic(tmp_path):
    files = {"p1/s1/IM0001": "SECRET1", "p1/s2/1.2.840.7": "SECRET1", "p2/s1/a.dcm": "SECRET2"}
    for name, patient in (files | {"p3/s1/b.DCM": ""}).items():
        tags = {"PatientID": patient, "PatientName": "SECRET^Name", "PatientBirthDate": "19010203"}
        write(tmp_path / "clinic" / name, dicom(noise(name), **tags))
    shutil.copy(SAMPLES / "dicomdirtests/DICOMDIR", tmp_path / "clinic")
    write(tmp_path / "clinic/README", "notes")
    return tmp_path / "clinic"


def test_a_tree_is_unlabelled_and_grouped_by_patient(store, clinic, tmp_path):
    store.add("d", clinic)
    ids, labels, groups = zip(
        *rows(store, "SELECT image_id, label, group_id FROM images ORDER BY 1"), strict=True
    )
    assert ids == ("p1/s1/IM0001", "p1/s2/1.2.840.7", "p2/s1/a.dcm", "p3/s1/b.DCM")
    assert labels == (None,) * 4
    assert groups[0] == groups[1] != groups[2]
    assert groups[2]
    assert groups[3] is None

    store.add("one level", clinic / "p1")
    store.add("classes", clinic, layout="class", group_pattern="")
    query = "SELECT DISTINCT label, group_id FROM images WHERE dataset = '{}' ORDER BY 1"
    assert rows(store, query.format("one level")) == [(None, groups[0])]
    assert rows(store, query.format("classes")) == [("p1", None), ("p2", None), ("p3", None)]

    other = type(store)(tmp_path / "other store")
    other.add("d", clinic)
    assert value(other, "SELECT min(group_id) FROM images") not in groups


def test_patient_tags_reach_neither_the_store_nor_a_log(store, models, clinic, capfd, caplog):
    caplog.set_level(logging.INFO)
    write(clinic / "p4/s1/cut", dicom(DEEP, PatientID="SECRET3")[:-9])
    write(clinic / "p4/s1/odd", dicom(GREY, PatientID="SECRET44").replace(b"LO\x08", b"US\x07"))
    store.add("d", clinic)
    store.embed(workers=1)
    assert value(store, "SELECT count(*) FROM failures") == 2
    tables = [store.sql(f"FROM '{path}'").to_pylist() for path in store.path.rglob("*.parquet")]
    everything = f"{tables} {capfd.readouterr()} {caplog.text}"
    assert "p1/s1/IM0001" in everything
    assert "SECRET" not in everything
    assert "19010203" not in everything


def test_a_header_is_read_again_only_when_its_file_changes(store, models, clinic, monkeypatch):
    store.add("d", clinic)
    write(clinic / "p3/s1/b.DCM", dicom(GREY, PatientID="SECRET2"))
    store.embed(workers=1)
    opened, read = [], Headers._read
    monkeypatch.setattr(Headers, "_read", lambda self, new: (opened.extend(new), read(self, new)))
    store.add("d", clinic)
    assert opened == [str(clinic / "p3/s1/b.DCM")]
    assert rows(store, "SELECT count(*) FROM images GROUP BY group_id") == [(2,), (2,)]


def test_a_header_that_failed_is_read_again(store, clinic, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pydicom, "dcmread", None)
        store.add("d", clinic)
    store.add("d", clinic)
    assert value(store, "SELECT count(group_id) FROM images") == 3


def test_a_gap_in_the_group_column_does_not_make_one_patient_two(store, clinic):
    store.add("d", write(clinic / "m.csv", "path,patient\np1/s1/IM0001,A\np1/s2/1.2.840.7,\n"))
    assert rows(store, "SELECT group_id FROM images") == [("A",), ("A",)]


def test_one_patient_id_for_all_cannot_be_split(store, clinic):
    with pytest.raises(LexiscopeError, match="would leave a side empty"):
        store.add("d", clinic / "p1", test_fraction=0.5)


def test_a_new_folder_cannot_quietly_change_the_layout(store, clinic):
    for old, new in (("p1", "train"), ("p2", "test"), ("p3", "val")):
        (clinic / old).rename(clinic / new)
    store.add("d", clinic)
    write(clinic / "incoming/a.dcm", dicom(GREY))
    with pytest.raises(LexiscopeError, match="4 of 4 images would lose their split"):
        store.add("d", clinic)


def test_pydicoms_samples_decode_or_name_their_fault(store, models, tmp_path):
    store.add("d", SAMPLES, preview=tmp_path / "sheet.png", preview_count=200)
    store.embed(workers=2)
    embedded = vectors(store, "d")
    for stem, count in (("MR_small", 8), ("rtdose_", 3), ("SC_rgb_rle", 3)):
        twins = [v for name, v in embedded.items() if name.startswith(stem) and "#" not in name]
        assert (len(twins), len(set(map(tuple, twins)))) == (count, 1)
    failures = dict(rows(store, "SELECT image_id, reason FROM failures"))
    assert failures["rtplan.dcm"] == "DICOM that holds no picture (RT Plan Storage)"
    with_pixels = {name for name, reason in failures.items() if "holds no picture" not in reason}
    assert with_pixels == {
        "JPEG2000-embedded-sequence-delimiter.dcm",
        "MR_truncated.dcm",
        "badVR.dcm",
        "meta_missing_tsyntax.dcm",
        "nested_priv_SQ.dcm",
        "no_meta.dcm",
    }
    assert Image.open(tmp_path / "sheet.png").width > 3000
