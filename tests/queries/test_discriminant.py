import numpy as np
import pytest

from lexiscope.queries.classify.methods import Draw
from lexiscope.queries.classify.methods.discriminant import discriminant
from lexiscope.queries.stats.linear import Points


class Shuffled(Points):
    width = 12

    def __init__(self, vectors):
        self.vectors = vectors

    def __len__(self):
        return len(self.vectors)

    def batches(self, rows):
        order = np.random.default_rng(0).permutation(len(rows))
        return ((some, self.vectors[rows[some]]) for some in np.array_split(order, 11))


def direction_of(vectors, positive):
    return discriminant(Shuffled(vectors), Draw(np.arange(len(vectors)), positive, 0))


@pytest.mark.parametrize("rows", [range(40), range(3, 38), range(20), [*range(35), 0, 0]])
def test_the_scatter_is_that_of_the_rows_however_many_they_are(rows):
    vectors, rows = np.random.default_rng(0).normal(5, 1, (40, 12)), np.array(rows)
    means, scatter = Shuffled(vectors).class_scatter(rows, rows % 3)
    assert means == pytest.approx(
        np.array([vectors[rows[rows % 3 == c]].mean(0) for c in range(3)])
    )
    gaps = vectors[rows] - means[rows % 3]
    assert scatter == pytest.approx(gaps.T @ gaps)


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
