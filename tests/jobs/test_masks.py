import math
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from skimage.measure import perimeter_crofton, regionprops

from lexiscope import LexiscopeError
from lexiscope.jobs.decoding.mask_features import measure_mask
from lexiscope.jobs.embedding import masks
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tables import MASK_FEATURES
from lexiscope.store.writer import writing
from support.files import lesion_mask, make_lesions, noise, rows, save, value, write_descriptors

FEATURES = "FROM mask_features ORDER BY ALL"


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
        patched.setattr(masks, "measure_all", None)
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
