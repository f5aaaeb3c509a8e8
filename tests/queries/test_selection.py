import numpy as np
import pytest

from lexiscope.queries.classify.classifier import weighted_sums
from lexiscope.queries.classify.methods import Draw, selection
from lexiscope.queries.stats.sampling import draws

LABELS = np.array([0, 0, 0, 1, 1])
POSITIVE = np.array([True, True, True, False])
DRAW = Draw(np.arange(4), POSITIVE, 0)


def test_a_worked_example_on_unbalanced_classes():
    similarities = np.array([[5, 4, 1, 1, 2], [7, 4, 1, 1, 2], [9, 4, 1, 1, 2], [1, 2, 3, 5, 2]])
    fitted = selection.select(similarities / 10, DRAW, LABELS)
    assert fitted.relevance == pytest.approx([0.3, 0.1, -0.1, 0.2, 0])
    assert fitted.kept.tolist() == [True, True, False, True, False]
    assert fitted.weights == pytest.approx([0.75, 0.25, 0, -1, 0])


def test_a_large_draw_is_averaged_in_double_precision():
    generator = np.random.default_rng(0)
    similarities = generator.uniform(0.2, 0.3, (120_000, 5)).astype(np.float32)
    rows, positive = generator.permutation(120_000)[:100_000], generator.random(100_000) < 0.3
    drawn = similarities[rows].astype(np.float64)
    gap = drawn[positive].mean(axis=0) - drawn[~positive].mean(axis=0)
    fitted = selection.select(similarities, Draw(rows, positive, 0), LABELS)
    assert fitted.relevance == pytest.approx(gap / [2, 2, 2, -2, -2], rel=0, abs=1e-13)


def test_a_descriptor_that_is_equal_in_both_classes_is_dropped():
    for level in np.linspace(0.1, 0.4, 31, dtype=np.float32):
        fitted = selection.select(np.full((4, 5), level), DRAW, LABELS)
        assert not fitted.kept.any()


def test_a_class_that_keeps_nothing_falls_back_to_its_plain_mean():
    fitted = selection.select(np.array([[2.0] * 5] * 3 + [[1.0] * 5]), DRAW, LABELS)
    assert fitted.kept.tolist() == [True, True, True, False, False]
    assert fitted.weights == pytest.approx([1 / 3, 1 / 3, 1 / 3, -0.5, -0.5])


@pytest.mark.parametrize("width", [3, 37, 512, 9001])
def test_equal_images_get_exactly_equal_scores(width):
    row, weights = np.random.default_rng(0).normal(size=(2, width))
    assert len(set(weighted_sums(np.tile(row, (1003, 1)), weights))) == 1


def test_draws_are_balanced_uniform_and_without_replacement():
    positive = np.arange(15) % 3 == 0
    drawn = np.array(list(draws(positive, 4, 2000, seed=0, replace=False)))
    assert (positive[drawn].sum(axis=1) == 4).all()
    assert (np.diff(drawn, axis=1) > 0).all()
    shares = np.bincount(drawn.ravel()) / 2000
    assert shares == pytest.approx(np.where(positive, 4 / 5, 4 / 10), abs=0.04)


def test_replacement_allows_more_shots_than_images():
    (drawn,) = draws(POSITIVE, 50, 1, seed=0, replace=True)
    assert (len(drawn), POSITIVE[drawn].sum(), set(drawn)) == (100, 50, {0, 1, 2, 3})


def test_a_draw_depends_only_on_the_seed_the_shots_and_its_number():
    def listed(positive, runs, seed):
        return [drawn.tolist() for drawn in draws(positive, 2, runs, seed, replace=False)]

    positive = np.arange(30) < 12
    assert listed(positive, 9, 0)[:3] == listed(~positive, 3, 0) != listed(positive, 3, 1)
    # Published figures must come out the same in later releases.
    assert listed(positive, 2, 0) == [[0, 4, 23, 27], [5, 9, 16, 26]]
