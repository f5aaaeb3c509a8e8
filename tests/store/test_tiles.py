from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lexiscope import LexiscopeError
from lexiscope.store import tiles
from lexiscope.store.folder import StoreFolder
from lexiscope.store.models import bind_model
from lexiscope.store.tables import SIMILARITIES
from lexiscope.store.tiles import Tile, extend_similarities, joined, uncovered
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, append_vectors
from lexiscope.store.writer import writing
from support.encoder import DIMENSIONS, TinyModels, unit

spans = st.tuples(st.integers(0, 8), st.integers(0, 8)).map(lambda ends: range(*sorted(ends)))
rectangles = st.builds(Tile, spans, spans)


def cells(*some):
    return Counter(cell for tile in some for cell in product(tile.images, tile.texts))


@given(rectangles, st.lists(rectangles, max_size=5))
def test_uncovered_gives_each_missing_pair_once(whole, covered):
    assert cells(*uncovered(whole, covered)) == cells(whole) - cells(*covered)


@given(st.lists(rectangles, min_size=1, max_size=6))
def test_joining_tiles_keeps_exactly_their_pairs(some):
    disjoint = []
    for tile in [Tile(range(1), range(1)), *some]:
        disjoint += uncovered(tile, disjoint)
    assert cells(*joined(disjoint)) == cells(*disjoint)


@pytest.fixture
def writer(tmp_path):
    with writing(StoreFolder(tmp_path)) as opened:
        with opened.transaction("test") as transaction:
            bind_model(transaction, TinyModels().load("m").identity)
        yield opened


def append(transaction, axis, keys, vectors):
    columns = {"computed_on": ["test"] * len(keys)}
    if axis is TEXT_AXIS:
        columns["truncated"] = [False] * len(keys)
    append_vectors(transaction, axis, "m", keys, vectors, **columns)


@pytest.mark.parametrize("seed", range(4))
def test_growing_in_any_order_gives_the_whole_product_once(writer, monkeypatch, seed):
    sizes = {
        "MAX_TILE_IMAGES": 7,
        "MAX_TILE_TEXTS": 5,
        "ROW_GROUP_ROWS": 8,
        "_PAIRS_PER_PRODUCT": 16,
    }
    for name, size in sizes.items():
        monkeypatch.setattr(tiles, name, size)
    generator = np.random.default_rng(seed)
    vectors = {axis: unit(generator.normal(size=(24, DIMENSIONS))) for axis in (0, 1)}
    steps = [
        (axis, keys) for axis in (0, 1) for keys in np.split(generator.permutation(24), [9, 10])
    ]
    for step in generator.permutation(len(steps)):
        axis, keys = steps[step]
        with writer.transaction("test") as transaction:
            append(transaction, (IMAGE_AXIS, TEXT_AXIS)[axis], keys.tolist(), vectors[axis][keys])
            extend_similarities(transaction, "m")

    table = writer.snapshot.read(SIMILARITIES).sort_by(
        [("image_key", "ascending"), ("text_key", "ascending")]
    )
    np.testing.assert_allclose(table["similarity"], (vectors[0] @ vectors[1].T).ravel(), atol=1e-6)


@pytest.mark.parametrize(
    "vector", [np.zeros(DIMENSIONS), np.ones(DIMENSIONS), np.full(DIMENSIONS, np.nan), np.eye(3)[0]]
)
def test_only_finite_unit_vectors_of_the_models_size_are_stored(writer, vector):
    with pytest.raises(LexiscopeError, match="vectors"), writer.transaction("test") as transaction:
        append(transaction, IMAGE_AXIS, [0], vector[None].astype(np.float32))
