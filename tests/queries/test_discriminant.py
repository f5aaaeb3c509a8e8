from types import SimpleNamespace

import numpy as np
import pytest

from lexiscope.queries.classify.methods import Draw
from lexiscope.queries.classify.methods.discriminant import discriminant


def direction_of(vectors, positive):
    def batches(rows):
        order = np.random.default_rng(0).permutation(len(rows))
        return ((some, vectors[rows[some]]) for some in np.array_split(order, 5))

    points = SimpleNamespace(width=vectors.shape[1], batches=batches)
    return discriminant(points, Draw(np.arange(len(vectors)), positive, 0))


@pytest.mark.parametrize("count", [3, 11, 12, 40])
def test_it_is_the_formula_for_few_images_and_for_many(count):
    vectors = np.random.default_rng(count).normal(size=(count, 12))
    positive = np.arange(count) % 3 == 0
    classes = vectors[positive], vectors[~positive]
    scatter = sum(np.outer(x - own.mean(0), x - own.mean(0)) for own in classes for x in own)
    inverse = np.linalg.inv(scatter + np.trace(scatter) / (count - 1) * np.eye(12))
    expected = inverse @ (classes[0].mean(0) - classes[1].mean(0))
    assert direction_of(vectors, positive) == pytest.approx(expected)


@pytest.mark.parametrize("copies", [1, 3, 7])
def test_with_no_scatter_it_is_the_gap_between_the_means(copies):
    pair = np.random.default_rng(0).normal(size=(2, 12)).astype(np.float32).astype(float)
    found = direction_of(np.repeat(pair, copies, axis=0), np.repeat([True, False], copies))
    assert found.tolist() == (pair[0] - pair[1]).tolist()
