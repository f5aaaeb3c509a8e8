import io

import numpy as np
import pytest
import tifffile

from lexiscope.jobs.images.faults import ImageFault
from support.files import rows, vectors, write
from support.pictures import COLOUR, GREY, decoded, encoded

PLANES = COLOUR.transpose(2, 0, 1)
PLANAR = {"photometric": "rgb", "planarconfig": "separate"}


def tiff(values, axes=None, **options):
    if axes:
        options = {"photometric": "minisblack", "metadata": {"axes": axes}} | options
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


COLOUR_TWINS = {
    "planar": tiff(PLANES, **PLANAR),
    "planar 16-bit": tiff(PLANES.astype(np.uint16) * 257, **PLANAR),
    "planar, tiled, big-endian": tiff(
        PLANES.astype(np.uint16) * 256, tile=(16, 16), byteorder=">", compression="lzw", **PLANAR
    ),
    "12 of 16 bits": tiff(COLOUR.astype(np.uint16) * 16),
    "16-bit with alpha": tiff(np.dstack([COLOUR.astype(np.uint16) * 16, GREY | np.uint16(65535)])),
    "float": tiff(COLOUR / np.float32(255), photometric="rgb"),
    "ome": tiff(PLANES, "CYX", ome=True),
    "ome 16-bit": tiff(PLANES.astype(np.uint16) * 16, "CYX", ome=True),
    "imagej": tiff(PLANES, "CYX", imagej=True),
    "tifffile's axes": tiff(PLANES, "CYX"),
}
GREY_TWINS = {
    "signed 8-bit": tiff((GREY.astype(int) - 128).astype(np.int8)),
    "unsigned 32-bit": tiff(GREY * np.uint32(2**24)),
    "double": tiff(GREY / 7),
    "big-endian and compressed": tiff(GREY - np.int16(99), byteorder=">", compression="zlib"),
    "white is zero": tiff(~GREY, photometric="miniswhite"),
    "alpha": tiff(np.dstack([GREY, ~GREY]), photometric="minisblack", extrasamples=["unassalpha"]),
}


@pytest.mark.parametrize("twin", COLOUR_TWINS)
def test_colour_twins_give_the_same_pixels(twin):
    np.testing.assert_array_equal(decoded(COLOUR_TWINS[twin]), COLOUR)


@pytest.mark.parametrize("twin", GREY_TWINS)
def test_grey_twins_give_the_same_pixels(twin):
    np.testing.assert_array_equal(decoded(GREY_TWINS[twin]), GREY)


def test_two_channels_are_red_and_green():
    for content in (
        tiff(PLANES[:2], "CYX", ome=True),
        tiff(COLOUR[..., :2], photometric="minisblack", extrasamples=["unspecified"]),
    ):
        np.testing.assert_array_equal(decoded(content), COLOUR * [1, 1, 0])


@pytest.mark.parametrize("axes", ["ZCYX", "CZYX"])
def test_slices_are_frames_and_channels_are_not(store, models, tmp_path, axes):
    slices = np.stack([PLANES, PLANES // 8], axis=axes.index("Z")).astype(np.uint16) * 16
    write(tmp_path / "x/a.ome.tif", tiff(slices, axes, ome=True))
    write(tmp_path / "x/1.png", encoded(COLOUR))
    write(tmp_path / "x/2.png", encoded(COLOUR // 8))
    store.add("x", tmp_path / "x")
    store.embed(workers=1)
    found = vectors(store, "x")
    assert len(found) == 4
    assert [found["a.ome.tif#1"], found["a.ome.tif#2"]] == [found["1.png"], found["2.png"]]


def test_more_channels_than_rgba_are_one_failure_that_says_so(store, models, tmp_path):
    five = np.stack([GREY] * 5)
    write(tmp_path / "x/a.tif", tiff(five, "CYX", ome=True))
    write(
        tmp_path / "x/b.tif",
        tiff(five.transpose(1, 2, 0), photometric="minisblack", planarconfig="contig"),
    )
    write(tmp_path / "x/c.png", encoded(GREY))
    store.add("x", tmp_path / "x")
    store.embed(workers=1)
    failures = rows(store, "SELECT image_id, left(reason, 22) FROM failures ORDER BY 1")
    assert failures == [(name, "a TIFF with 5 channels") for name in ("a.tif", "b.tif")]


def test_a_deep_colour_mask_keeps_its_faintest_label():
    mask = np.zeros(PLANES.shape, np.uint16)
    mask[2, 3:9, 5:20] = 1
    np.testing.assert_array_equal(decoded(encoded(GREY), tiff(mask, **PLANAR)), GREY[3:9, 5:20])


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (tiff(GREY)[:-100], "truncated"),
        (tiff(np.stack([GREY] * 5))[:5000], "pages are missing"),
        (tiff(GREY.astype(np.complex64)), "complex numbers"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_bad_file_gives_its_cause(content, reason):
    with pytest.raises(ImageFault, match=reason):
        decoded(content)
