import imagecodecs
import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from pydicom.pixels import apply_windowing, convert_color_space

from lexiscope.jobs.images.dicom import parsing
from lexiscope.jobs.images.faults import ImageFault
from support.files import noise, rows, value, vectors, write
from support.pictures import COLOUR, DEEP, GREY, SAMPLES, decoded, dicom, encoded, item

SIGNED = DEEP.astype(np.int16) - 2040
LOSSLESS = (uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless)


def table(descriptor, values, kind="<u2"):
    entry = item()
    entry.add_new("LUTDescriptor", "US", descriptor)
    entry.add_new("LUTData", "OW", np.asarray(values, kind).tobytes())
    return [entry]


def lossless_jpeg(pixels, **options):
    return bytes(imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=1, **options))


def windowed(centre):
    return dicom(DEEP, WindowCenter="1040.5", WindowWidth=900).replace(b"1040.5", centre)


GREY_TWINS = {
    "8-bit": lambda: dicom(GREY),
    "12-bit": lambda: dicom(DEEP, BitsStored=12),
    "junk in unused bits": lambda: dicom(
        DEEP, BitsStored=12, PixelData=(DEEP | (DEEP << 8 & 0xF000)).tobytes()
    ),
    "signed": lambda: dicom(SIGNED),
    "no preamble": lambda: dicom(DEEP, bare=True),
    "deflated": lambda: dicom(DEEP, syntax=uid.DeflatedExplicitVRLittleEndian),
    "inverted": lambda: dicom(4095 - DEEP, "MONOCHROME1"),
    "inverted once": lambda: dicom(4095 - DEEP, "MONOCHROME1", PresentationLUTShape="INVERSE"),
    "falling slope": lambda: dicom(4095 - DEEP, RescaleSlope=-2, RescaleIntercept=5),
    "modality table": lambda: dicom(
        255 - GREY, ModalityLUTSequence=table([256, 0, 16], np.arange(256)[::-1] * 9)
    ),
    "voi table": lambda: dicom(
        355 - GREY.astype(np.uint16),
        VOILUTSequence=table([256, 100, 16], np.arange(256)[::-1] * 257),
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
    "window with a decimal comma": lambda: windowed(b"1040,5"),
    "window that is a word": lambda: windowed(b"auto  "),
    "window that is not finite": lambda: windowed(b"NaN   "),
    "window below all pixels": lambda: dicom(DEEP + 12000, WindowCenter=3000, WindowWidth=2400),
    "window above all pixels": lambda: dicom(DEEP, WindowCenter=30000, WindowWidth=2400),
    "voi table that misses": lambda: dicom(
        DEEP + 5000, VOILUTSequence=table([256, 0, 8], np.arange(256))
    ),
    "high bit 15": lambda: dicom(DEEP, BitsStored=12, HighBit=15, PixelData=(DEEP << 4).tobytes()),
    "high bit 13, with junk around": lambda: dicom(
        DEEP, BitsStored=12, HighBit=13, PixelData=(DEEP << 2 | 0x8001).tobytes()
    ),
    "high bit 15, signed": lambda: dicom(
        SIGNED, BitsStored=12, HighBit=15, PixelData=(SIGNED << 4).tobytes()
    ),
    "high bit wrongly 15": lambda: dicom(DEEP + 1, BitsStored=12, HighBit=15),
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


def test_a_blank_slice_keeps_the_window_that_shows_the_others():
    content = dicom(np.stack([DEEP // 64, DEEP]), WindowCenter=2000, WindowWidth=1000)
    assert not decoded(content, frame=1).any()


def test_a_rescaling_may_have_a_decimal_comma():
    content = dicom(DEEP, RescaleSlope="0.0625", WindowCenter=128, WindowWidth=256)
    np.testing.assert_array_equal(decoded(content.replace(b"0.0625", b"0,0625")), GREY)


def test_a_voi_table_is_scaled_by_its_declared_depth():
    content = dicom(GREY, VOILUTSequence=table([256, 0, 12], 1024 + 8 * np.arange(256)))
    np.testing.assert_array_equal(decoded(content), np.round((1024 + 8.0 * GREY) * 255 / 4095))


def test_8_bits_with_no_window_are_shown_as_their_png_twin_is():
    dull = GREY // 3 + 40
    for content in (
        dicom(dull),
        dicom(255 - dull, "MONOCHROME1"),
        dicom(dull.astype(np.uint16), BitsStored=8),
        dicom(dull, RescaleSlope=1, RescaleIntercept=0),
    ):
        np.testing.assert_array_equal(decoded(content), decoded(encoded(dull)))


@pytest.mark.parametrize(
    ("values", "filling", "tags"),
    [
        (SIGNED, [-32768], {"PixelPaddingValue": -32768}),
        (SIGNED, [-3000], {"PixelPaddingValue": -3000, "RescaleIntercept": -1024}),
        (DEEP, [65535], {"PixelPaddingValue": 65535}),
        (SIGNED, [-9000, -8500], {"PixelPaddingValue": -8000, "PixelPaddingRangeLimit": -9000}),
        (30000 - DEEP, [0], {"PixelPaddingValue": 0, "colours": "MONOCHROME1"}),
    ],
)
def test_padding_is_black_and_left_out_of_the_scale(values, filling, tags):
    padded = np.vstack([values, np.resize(filling, (2, 60)).astype(values.dtype)])
    np.testing.assert_array_equal(decoded(dicom(padded, **tags)), np.pad(GREY, ((0, 2), (0, 0))))


@pytest.mark.parametrize(
    ("tags", "shape"),
    [
        ({"PixelSpacing": [0.2, 0.1]}, (80, 60)),
        ({"ImagerPixelSpacing": [0.1, 0.15]}, (40, 90)),
        ({"PixelAspectRatio": [3, 2]}, (60, 60)),
        (
            {
                "SharedFunctionalGroupsSequence": [
                    item(PixelMeasuresSequence=[item(PixelSpacing=[2, 1])])
                ]
            },
            (80, 60),
        ),
        ({"PixelSpacing": [0.1, 0.1001]}, (40, 60)),
        ({"PixelSpacing": [0, 0.1]}, (40, 60)),
    ],
)
def test_pixels_are_made_square(tags, shape):
    twin = Image.fromarray(GREY).resize(shape[::-1], Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(decoded(dicom(GREY, **tags)), twin)


def test_a_round_lesion_in_tall_pixels_is_cropped_and_measured_as_round(store, models, tmp_path):
    down, across = np.mgrid[-50:50, -100:100]
    disc = np.hypot(2 * down, across) < 60
    scan = dicom(noise(0, disc.shape), PixelSpacing=[0.2, 0.1])
    assert decoded(scan, encoded(disc)).shape == pytest.approx((119, 119), abs=1)
    write(tmp_path / "x/a.dcm", scan)
    write(tmp_path / "x/a_mask.png", encoded(disc))
    store.add("x", tmp_path / "x")
    store.embed(workers=1)
    assert value(store, "SELECT roundness FROM mask_features") == pytest.approx(1, abs=0.05)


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


@pytest.mark.parametrize("scale", [1, 4, 16, 64, 257])
def test_16_bit_colour_is_scaled_by_the_bits_that_its_file_uses(scale):
    np.testing.assert_array_equal(decoded(dicom(COLOUR.astype(np.uint16) * scale, "RGB")), COLOUR)
    film = dicom(np.stack([COLOUR, COLOUR // 8]).astype(np.uint16) * scale, "RGB")
    np.testing.assert_array_equal(decoded(film, frame=2), COLOUR // 8)


ADOBE_YCBCR = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x01"


def marked(jpeg, segment):
    """With that segment in place of JFIF's."""
    return jpeg[:2] + segment + jpeg[4 + int.from_bytes(jpeg[4:6]) :]


@pytest.mark.parametrize("tag", ["RGB", "YBR_FULL", "YBR_FULL_422"])
@pytest.mark.parametrize(
    "jpeg",
    [
        encoded(COLOUR, "JPEG", subsampling=0),
        marked(encoded(COLOUR, "JPEG", subsampling=0), ADOBE_YCBCR),
        marked(encoded(COLOUR, "JPEG", subsampling=1), ADOBE_YCBCR),
        marked(encoded(COLOUR, "JPEG", subsampling=1), b""),
        encoded(COLOUR, "JPEG", keep_rgb=True),
    ],
    ids=["jfif", "adobe", "adobe, subsampled", "subsampled", "rgb"],
)
def test_a_jpeg_stream_that_shows_its_colours_outranks_the_tag(jpeg, tag):
    content = dicom(COLOUR, "RGB", uid.JPEGBaseline8Bit, jpeg, PhotometricInterpretation=tag)
    assert np.abs(decoded(content).astype(int) - decoded(jpeg)).max() <= 1


@pytest.mark.parametrize("tag", ["RGB", "YBR_FULL"])
def test_jpeg_2000_is_not_converted_twice(tag):
    wavelet = encoded(COLOUR, "JPEG2000", no_jp2=True, mct=1)
    content = dicom(COLOUR, "RGB", uid.JPEG2000Lossless, wavelet, PhotometricInterpretation=tag)
    np.testing.assert_array_equal(decoded(content), COLOUR)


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
        (lambda: dicom(DEEP, RescaleSlope="1.25").replace(b"1.25", b"many"), "Slope is not a"),
    ],
)
def test_a_bad_file_gives_its_cause(make, reason):
    with pytest.raises(ImageFault, match=reason):
        decoded(make())


def test_a_deflated_file_is_measured_before_it_is_inflated(monkeypatch):
    monkeypatch.setattr(parsing, "MAX_FILE_BYTES", 1000)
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


@pytest.mark.slow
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
