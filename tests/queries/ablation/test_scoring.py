from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from lexiscope.queries.ablation.designs import random_subsets
from lexiscope.queries.ablation.scoring import ScoredImages, row_aucs
from lexiscope.store.common.threads import in_parallel


@given(st.integers(0, 2**32), st.integers(2, 30), st.sampled_from([1, 3, 10**12]))
def test_row_aucs_agree_with_scikit_learn_ties_included(seed, images, levels):
    generator = np.random.default_rng(seed)
    scores = generator.integers(-levels, levels, (3, images))
    positive = generator.permutation(images) < generator.integers(1, images)
    expected = [roc_auc_score(positive, row) for row in scores]
    assert row_aucs(scores, positive) == pytest.approx(expected)


def test_copies_of_an_image_tie_exactly_and_so_does_rounding():
    generator = np.random.default_rng(0)
    similarities = np.tile(generator.uniform(0.1, 0.4, (101, 20)), (2, 1))
    images = ScoredImages.of(similarities, np.repeat([0, 1], 101))
    members, weights = generator.integers(0, 20, (2000, 7)), generator.uniform(-0.2, 0.2, (2000, 7))
    assert set(images.aucs(members, weights, 0)) == {0.5}
    # The same three phrases in both classes cancel, but for rounding.
    images = ScoredImages.of(similarities[:101], np.arange(101) % 2)
    assert images.aucs(np.array([[0, 1, 2] * 2]), np.repeat([[1 / 3, -1 / 3]], 3, 1), 0) == 0.5


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12), st.data())
def test_a_subset_has_no_repeat_and_where_it_can_every_class(sides, data):
    sides, size = np.array(sides), data.draw(st.integers(1, len(sides)))
    subsets = random_subsets(sides, size, range(20), seed=0)
    for members in subsets:
        assert len(set(members)) == size
        assert size < len(set(sides)) or set(sides[members]) == set(sides)
    assert (random_subsets(sides, size, range(7, 11), seed=0) == subsets[7:11]).all()


def test_subsets_are_uniform():
    subsets = random_subsets(np.full(6, -1), 3, range(40_000), seed=1)
    counts = Counter(map(frozenset, subsets.tolist()))
    assert list(counts.values()) == pytest.approx([2000] * 20, abs=180)
    subsets = random_subsets(np.array([1, 0, 1, 1, 0, 1]), 3, range(40_000), seed=1)
    shares = np.bincount(subsets.ravel()) / 40_000
    assert shares == pytest.approx(np.array([7, 10, 7, 7, 10, 7]) / 16, abs=0.01)


def test_a_seed_gives_the_same_subsets_in_every_release():
    assert random_subsets(np.arange(300) % 2, 4, range(2), seed=0).tolist() == [
        [140, 185, 36, 123],
        [54, 227, 63, 208],
    ]


def test_threads_keep_the_order_and_work_only_a_little_ahead():
    started = []
    results = in_parallel(lambda n=n: started.append(n) or n for n in range(10**6))
    assert [next(results) for _ in range(100)] == list(range(100))
    results.close()
    assert len(started) < 140
