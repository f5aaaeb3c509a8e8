import hashlib
import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import ExifTags, Image, ImageOps

from lexiscope.jobs.images import png
from lexiscope.jobs.images.bit_depth import grey_levels, stretched
from lexiscope.jobs.images.decoding import decode_picture
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.framing import Framing
from lexiscope.jobs.images.loader import DECODER_VERSION, ImageInput
from support.files import noise
from support.pictures import COLOUR, GREY, decoded, encoded


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def box_mask(rows, columns, shape=GREY.shape):
    mask = np.zeros(shape, np.uint8)
    mask[rows, columns] = 1
    return mask


def raw_png(width, height, depth, colour_type, data, compress=zlib.compress, after=()):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = [(b"IHDR", header), (b"IDAT", compress(data)), *after, (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*one) for one in chunks)


@pytest.mark.parametrize(
    "content",
    [
        encoded(GREY.astype(np.uint16) * 16),
        encoded(GREY.astype(np.uint16) * 257, "TIFF"),
        encoded(GREY.astype(np.int32) * 8 - 1024, "TIFF"),
        encoded(GREY.astype(np.float32) / 255, "TIFF"),
        encoded((255 - GREY).astype(np.uint16) * 16, "TIFF", tiffinfo={262: 0}),
        encoded(np.stack([GREY, GREY[::-1]], axis=2)),
    ],
    ids=["12-bit", "16-bit", "signed", "float", "white-is-zero", "alpha"],
)
def test_grey_twins_give_the_same_pixels(content):
    np.testing.assert_array_equal(decoded(content), GREY)


@pytest.mark.parametrize("scale", [1, 4, 16, 64, 257])
@pytest.mark.parametrize(
    "encode",
    [
        imagecodecs.png_encode,
        imagecodecs.jpeg2k_encode,
        lambda values: b"P6 60 40 65535\n" + values.astype(">u2").tobytes(),
    ],
    ids=["png", "jpeg 2000", "ppm"],
)
def test_16_bit_colour_is_scaled_by_the_bits_that_it_uses(encode, scale):
    content = bytes(encode(COLOUR.astype(np.uint16) * scale))
    np.testing.assert_array_equal(decoded(content), COLOUR)


def test_white_stays_white_in_12_bit_jpeg_2000():
    content = imagecodecs.jpeg2k_encode(COLOUR.astype(np.uint16) * 16 + 15, bitspersample=12)
    np.testing.assert_array_equal(decoded(bytes(content)), COLOUR)


def test_colour_is_converted_before_it_is_resized():
    palette = Image.fromarray(COLOUR).quantize(64)
    np.testing.assert_array_equal(decoded(encoded(palette, transparency=3)), palette.convert("RGB"))
    np.testing.assert_array_equal(decoded(encoded(np.dstack([COLOUR, GREY]))), COLOUR)
    cmyk = Image.fromarray(COLOUR).convert("CMYK")
    np.testing.assert_array_equal(decoded(encoded(cmyk, "TIFF")), COLOUR)
    np.testing.assert_array_equal(decoded(encoded(GREY > 99)), (GREY > 99) * 255)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_upright_and_its_mask_with_it(orientation, format):
    content = encoded(GREY, format, exif=exif(orientation))
    stored = np.asarray(Image.open(io.BytesIO(encoded(GREY, format))))

    def upright(pixels):
        tagged = Image.open(io.BytesIO(encoded(pixels, exif=exif(orientation))))
        return np.asarray(ImageOps.exif_transpose(tagged))

    mask = box_mask(slice(5, 15), slice(30, 55))
    expected = upright(stored[5:15, 30:55])
    np.testing.assert_array_equal(decoded(content), upright(stored))
    np.testing.assert_array_equal(decoded(content, encoded(mask)), expected)
    np.testing.assert_array_equal(decoded(content, encoded(mask, exif=exif(orientation))), expected)
    if orientation >= 5:  # only then does its size show that a mask was drawn upright
        np.testing.assert_array_equal(decoded(content, encoded(upright(mask))), expected)


@pytest.mark.parametrize(
    "paint",
    [
        lambda m: m,
        lambda m: m > 0,
        lambda m: m * 255,
        lambda m: m.astype(np.uint16),
        lambda m: np.dstack([m * 0, m * 0, m]),
        lambda m: np.dstack([m * 200, m * 0, m * 0, m * 0 + 255]),
        lambda m: np.dstack([m * 0 + 255, m * 255]),
        lambda m: np.dstack([m * 0, m * 0, m * 0, m * 128]),
    ],
)
def test_any_pixel_that_is_not_black_is_inside(paint):
    mask = encoded(paint(box_mask(slice(10, 20), slice(2, 30))))
    np.testing.assert_array_equal(decoded(encoded(GREY), mask, margin=5), GREY[5:25, 0:35])


def test_masks_are_united_and_an_empty_one_keeps_the_whole_image():
    first, second, empty = box_mask(3, 4), box_mask(39, 50), box_mask([], [])
    crop = decoded(encoded(GREY), *map(encoded, (first, second, empty)), margin=2)
    np.testing.assert_array_equal(crop, GREY[1:, 2:53])
    np.testing.assert_array_equal(decoded(encoded(GREY), encoded(empty)), GREY)


@pytest.mark.parametrize(
    ("contents", "reason"),
    [
        ([b""], "empty file"),
        ([b"<html>"], "not an image"),
        ([b"version https://git-lfs.github.com/spec/v1\n"], "Git LFS pointer"),
        ([bytes(128) + b"DICM"], "DICOM that holds no picture"),
        ([encoded(COLOUR, "JPEG")[:-900]], "damaged image.*truncated"),
        ([raw_png(2, 1, 8, 0, b"\0ab", lambda data: zlib.compress(data)[:-1] + b"?")], "damaged"),
        ([encoded(noise(0, (50, 50)))[:-900]], "damaged image.*truncated"),
        ([raw_png(13_000, 13_000, 8, 0, b"")], "13000 × 13000 is more than the limit"),
        ([raw_png(90_000, 90_000, 8, 0, b"")], "more than the limit"),
        ([encoded(np.full((2, 2), np.nan, np.float32), "TIFF")], "NaN"),
        ([encoded(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)])], "frames"),
        ([encoded(GREY), encoded(GREY[:9])], "mask0.png of scan.png: the mask is 60 × 9"),
        ([encoded(GREY), encoded(np.full(GREY.shape, np.nan, np.float32), "TIFF")], "mask0.*NaN"),
        ([encoded(GREY), b""], "mask0.png of scan.png: empty file"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_bad_file_gives_its_cause(contents, reason):
    with pytest.raises(ImageFault, match=reason):
        decoded(*contents)


@pytest.mark.parametrize(
    "values",
    [GREY, GREY.astype(np.uint16) * 201, COLOUR, np.dstack([COLOUR, GREY]), noise(0, (300, 300))],
)
def test_a_predecoded_png_has_pillows_pixels(values):
    content = encoded(values)
    image = Image.open(io.BytesIO(content))
    png.predecode(image, content)
    assert image.tile[0].codec_name == png.__name__
    np.testing.assert_array_equal(image, values)


def test_a_pngs_orientation_may_follow_its_pixels():
    content = raw_png(2, 1, 8, 0, b"\0ab", after=[(b"eXIf", exif(3).tobytes()[6:])])
    assert decoded(content).tobytes() == b"ba"


@settings(max_examples=40)
@given(
    arrays(
        st.sampled_from(["u1", "i1", "u2", ">u2", "i2", "i4"]), array_shapes(min_dims=2, max_dims=2)
    )
)
def test_a_table_of_levels_gives_what_each_pixel_would(values):
    ends = float(values.min()), float(values.max())
    np.testing.assert_array_equal(stretched(values), grey_levels(values, ends, False))


@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_a_large_picture_is_resized_almost_exactly_as_pillow_does(interpolation, channels):
    picture = Image.fromarray(noise(1, (1100, 950, *channels)))
    ours = Framing(224, 224, "squash", interpolation, 0).apply(picture)
    theirs = np.atleast_3d(picture.resize((224, 224), Image.Resampling[interpolation.upper()]))
    differences = np.abs(ours.transpose(1, 2, 0).astype(int) - theirs)
    assert differences.max() <= 1
    assert differences.mean() < 0.01


def test_a_thin_strip_is_refused_before_it_is_enlarged():
    with pytest.raises(ImageFault, match="100 to 1"):
        Framing(224, 224, "shortest", "bicubic", 0).apply(Image.new("L", (1, 5000)))


def test_the_key_covers_all_that_changes_the_pixels_and_nothing_else():
    def key(path, margin, *contents, **more):
        return ImageInput(path, ["m"] * len(contents[1:]), margin, **more).input_hash(contents)

    assert key("a", 20, "x") == key("b", 5, "x")
    assert key("a", 20, "x", "m", "n") == key("b", 20, "x", "n", "m")
    differing = [(20, "x"), (20, "y"), (20, "x", "m"), (20, "x", "n"), (5, "x", "m")]
    assert len({key("a", *case) for case in differing}) == len(differing)
    ways = [{}, {"frame": 1}, {"frame": 2}, {"pad": True}, {"frame": 1, "pad": True}]
    assert len({key("a", 0, "x", **way) for way in ways}) == len(ways)


def test_this_decoder_version_gives_these_pixels():
    """If this fails, stored vectors no longer match their keys: raise DECODER_VERSION."""
    contents = [encoded(COLOUR), encoded(box_mask(slice(9, 20), slice(9, 44)))]
    picture = decode_picture(ImageInput("a", ["m"], 4), contents)
    pixels = Framing(32, 32, "shortest", "bicubic", 0).apply(picture)
    assert (DECODER_VERSION, hashlib.sha256(pixels).hexdigest()[:16]) == (1, "e930cceb2956df39")
