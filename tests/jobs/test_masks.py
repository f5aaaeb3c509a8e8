import io
import math
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageFilter
from skimage.measure import perimeter_crofton, regionprops

from lexiscope import LexiscopeError
from lexiscope.jobs.embed import masks
from lexiscope.jobs.images.decoding import decode_with_region
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.loader import ImageInput
from lexiscope.jobs.images.masks import measure_mask
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tables import MASK_FEATURES
from lexiscope.store.writer import writing
from support.files import lesion_mask, make_lesions, noise, rows, save, value, write_descriptors
from support.pictures import encoded

FEATURES = "FROM mask_features ORDER BY ALL"
RADIUS = np.hypot(*np.mgrid[-77:83, -103:97])
DISC = RADIUS < 40
WHITE = DISC * np.uint8(255)


def inside(mask):
    return decode_with_region(ImageInput("a.png", ["m.png"], 0), [encoded(WHITE), mask])[1].inside


def painted(region, background=(0, 0, 0)):
    return np.where(DISC[..., None], region, background).astype(np.uint8)


def indexed(indexes, palette):
    image = Image.fromarray(indexes.astype(np.uint8))
    image.putpalette(palette)
    return image


def blurred(radius):
    return np.asarray(Image.fromarray(WHITE).filter(ImageFilter.GaussianBlur(radius)))


def once_jpeg(quality):
    return encoded(Image.open(io.BytesIO(encoded(WHITE, "JPEG", quality=quality))))


def scaled(width, height, method=Image.Resampling.NEAREST):
    return encoded(Image.fromarray(WHITE).resize((width, height), method))


EXACT_TWINS = {
    "jpeg 75": encoded(painted(255), "JPEG", quality=75),
    "jpeg 95": encoded(WHITE, "JPEG", quality=95),
    "once jpeg 75": once_jpeg(75),
    "once jpeg 100": once_jpeg(100),
    "lossy webp": encoded(WHITE, "WEBP"),
    "palette": encoded(indexed(DISC, [68, 1, 84, 253, 231, 36])),
    "palette, black on white": encoded(indexed(DISC, [255, 255, 255, 0, 0, 0])),
    "palette with white first": encoded(indexed(~DISC, [255, 255, 255, 0, 0, 0])),
    "black on white": encoded(~WHITE),
    "black on white, jpeg": encoded(~WHITE, "JPEG"),
    "red on white": encoded(painted((255, 0, 0), (255, 255, 255))),
    "yellow on violet": encoded(painted((253, 231, 36), (68, 1, 84))),
    "labels 1 and 2": encoded(DISC + np.uint8(1)),
    "twice the size": scaled(400, 320),
}
NEAR_TWINS = {
    "red jpeg": encoded(painted((255, 0, 0)), "JPEG"),
    "dark red jpeg": encoded(painted((128, 0, 0)), "JPEG"),
    "blurred": encoded(blurred(2)),
    "probabilities": encoded(blurred(2) / np.float32(255), "TIFF"),
    "soft transparency": encoded(np.dstack([painted(255, 255), blurred(1)])),
    "half the size": scaled(100, 80),
    "a third of the size, soft": scaled(67, 53, Image.Resampling.LANCZOS),
}


@pytest.mark.parametrize("twin", EXACT_TWINS)
def test_a_mask_is_its_clean_twin(twin):
    np.testing.assert_array_equal(inside(EXACT_TWINS[twin]), DISC)


@pytest.mark.parametrize("twin", NEAR_TWINS)
def test_a_mask_has_the_area_and_outline_of_its_clean_twin(twin):
    found, clean = measure_mask(inside(NEAR_TWINS[twin])), measure_mask(DISC)
    assert found.area == pytest.approx(clean.area, rel=0.02)
    assert found.perimeter == pytest.approx(clean.perimeter, rel=0.02)


@pytest.mark.parametrize(
    ("labels", "radii"),
    [((1, 255), (40, 20)), ((20, 128, 255), (40, 30, 10)), ((1, 2, 3), (40, 39, 38))],
)
def test_a_faint_label_is_not_taken_for_ringing_or_a_soft_edge(labels, radii):
    mask = np.zeros_like(WHITE)
    for label, radius in zip(labels, radii, strict=True):
        mask[radius > RADIUS] = label
    np.testing.assert_array_equal(inside(encoded(mask)), DISC)


def test_a_jpeg_keeps_its_darker_label():
    found = inside(encoded(np.where(RADIUS < 15, WHITE, WHITE // 3), "JPEG", quality=90))
    assert np.count_nonzero(found != DISC) < 0.01 * DISC.sum()


def test_a_mask_that_covers_its_border_gets_a_warning(store, models, tmp_path, capsys):
    for name, mask in {"clean": WHITE, "dark": ~WHITE, "full": WHITE | 255}.items():
        save(tmp_path / f"x/{name}.png", noise(name, DISC.shape))
        save(tmp_path / f"x/{name}_mask.png", mask)
    store.add("x", tmp_path / "x")
    assert store.embed(workers=1)["failed"].to_pylist() == [0]
    (warning,) = (line for line in capsys.readouterr().err.splitlines() if "border" in line)
    assert [f"/{name}.png" in warning for name in ("clean", "dark", "full")] == [False, True, True]
    areas = rows(store, "SELECT image_id, area FROM mask_features ORDER BY 1")
    assert areas == [("clean.png", DISC.sum()), ("dark.png", DISC.sum())]


@pytest.mark.parametrize(
    ("mask", "reason"),
    [
        (encoded(np.pad(WHITE[2:-2, 2:-2], 2, constant_values=255)), "covers the whole border"),
        (scaled(100, 100), "100 × 100 and the image 200 × 160, so their proportions differ"),
        (encoded(WHITE[1:]), "200 × 159 and the image 200 × 160"),
    ],
    ids=["framed", "squashed", "cut"],
)
def test_an_unclear_mask_is_a_failure_that_names_both_files(mask, reason):
    with pytest.raises(ImageFault, match=f"m.png of a.png: .*{reason}"):
        inside(mask)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12), fill=st.nothing()))
def test_features_are_those_of_scikit_image(inside):
    features = measure_mask(inside)
    assert features.perimeter == pytest.approx(perimeter_crofton(inside, 4))
    for region in regionprops(inside.astype(int)):
        assert (features.area, features.box_height, features.box_width) == (
            region.area,
            *region.image.shape,
        )


def test_features_are_of_the_united_masks_at_their_own_size(store, models, tmp_path):
    down, across = np.mgrid[-100:100, -150:150]
    disc, block = np.hypot(down, across) < 80, (abs(down) < 10) & (abs(across) < 30)
    parts = {
        "disc": [disc & (down < 5), disc & (down > -5)],
        "block": [block],
        "none": [~disc & block],
    }
    for name, own in parts.items():
        save(tmp_path / f"x/{name}.png", noise(name, disc.shape))
        for number, part in enumerate(own):
            save(tmp_path / f"x/{name}_mask_{number}.png", part)
    store.add("x", tmp_path / "x")
    assert store.embed(workers=1)["masks"].to_pylist() == [3]
    found_block, found_disc = store.sql(FEATURES).to_pylist()
    assert [found_block[name] for name in ("rectangularity", "box_width", "box_height")] == [
        1,
        59,
        19,
    ]
    assert found_disc["area"] == disc.sum()
    assert found_disc["roundness"] == pytest.approx(1, abs=0.01)
    assert found_disc["rectangularity"] == pytest.approx(math.pi / 4, abs=0.01)


def test_a_mask_is_measured_once_and_again_when_it_changes(lesions, tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(masks, "decode_all", None)
        lesions.embed()
        lesions.embed("tiny/b")
    save(tmp_path / "lesions/train/sick/00_mask.png", lesion_mask(30))
    assert lesions.embed(workers=1)["masks"].to_pylist() == [1, 0]
    query = "SELECT area FROM mask_features WHERE image_id = 'train/sick/00.png'"
    assert value(lesions, query) == lesion_mask(30).sum()


def test_embedded_images_without_features_get_them_without_the_model(lesions, models, tmp_path):
    expected = rows(lesions, FEATURES)
    with writing(StoreFolder(lesions.path)) as writer, writer.transaction("forget") as transaction:
        transaction.overwrite(MASK_FEATURES, MASK_FEATURES.schema.empty_table())
    with pytest.raises(LexiscopeError, match=r"masks of 12 images .* not yet measured"):
        lesions.shape("lesions")
    lesions.embed(workers=1)
    assert (rows(lesions, FEATURES), models.loads) == (expected, [])
    shutil.rmtree(tmp_path / "lesions")
    assert lesions.shape("lesions")["images"][0].as_py() == 12


def test_the_shape_set_comes_with_the_first_masks(catalogued, tmp_path):
    sizes = "SELECT set_name, count(*) FROM descriptors GROUP BY ALL ORDER BY ALL"
    assert rows(catalogued, sizes) == [("signs", 7)]
    for name in ("a", "b"):
        catalogued.add(name, make_lesions(tmp_path / name, 2))
    catalogued.import_descriptors("builtin:shape")
    assert rows(catalogued, sizes) == [("shape", 7), ("signs", 7)]


def test_a_users_own_set_called_shape_is_left_alone(store, models, tmp_path):
    store.import_descriptors(write_descriptors(tmp_path / "shape.json", ["mine"]))
    store.add("lesions", make_lesions(tmp_path / "lesions", 4))
    store.embed(workers=1)
    assert value(store, "SELECT descriptor FROM descriptors WHERE set_name = 'shape'") == "mine"
    assert len(store.shape("lesions")) == 7


@pytest.mark.parametrize(("pad", "sees_the_ends"), [(None, True), (False, False)])
def test_the_model_sees_the_whole_box_of_a_long_lesion(store, models, tmp_path, pad, sees_the_ends):
    pixels, mask = np.zeros((64, 64), np.uint8), np.zeros((64, 64), bool)
    mask[24:40] = True
    pixels[24:40, :8] = pixels[24:40, -8:] = 255
    mask[:, [0, -1]] = False
    save(tmp_path / "d/a.png", pixels)
    save(tmp_path / "d/a_mask.png", mask)
    store.add("d", tmp_path / "d", margin=1, pad=pad)
    store.embed(workers=1)
    assert (models.images[0].max() > 128) == sees_the_ends


def test_a_further_source_is_framed_as_its_dataset_is(store, tmp_path):
    lesions = make_lesions(tmp_path / "lesions")
    store.add("d", lesions / "train", pad=False)
    store.add("d", lesions / "test")
    assert rows(store, "SELECT count(*), bool_or(pad) FROM images") == [(12, False)]
