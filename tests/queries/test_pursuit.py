import numpy as np
import pytest
from sklearn.linear_model import orthogonal_mp

from lexiscope.queries.stats.pursuit import MatchingPursuit


def pursuit_over(images, texts):
    return MatchingPursuit(np.cov(images, rowvar=False), texts)


@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_scikit_learn_on_the_similarities_themselves(seed):
    generator = np.random.default_rng(seed)
    images = generator.normal(size=(60, 20)) * np.geomspace(1, 0.05, 20) + 3
    texts, direction = generator.normal(size=(150, 20)), generator.normal(size=20)
    centred = images - images.mean(axis=0)
    lengths = np.linalg.norm(centred @ texts.T, axis=0)
    expected = orthogonal_mp(centred @ texts.T / lengths, centred @ direction, n_nonzero_coefs=6)
    chosen, weights = pursuit_over(images, texts).fit(direction, 6)
    assert np.bincount(chosen, weights, 150) == pytest.approx(expected / lengths)


@pytest.mark.parametrize("seed", range(3))
def test_predictors_are_added_and_exchanged_by_their_squared_error(seed):
    generator = np.random.default_rng(seed)
    images, values = generator.normal(size=(40, 10)) + 3, generator.normal(size=(40, 3))
    texts, centred = generator.normal(size=(25, 10)) + 1, images - images.mean(axis=0)
    expected = []
    for _ in range(3 * 5):
        expected = expected[-4:]
        errors = {
            new: np.linalg.lstsq(centred @ texts[[*expected, new]].T, values)[1].sum()
            for new in set(range(25)) - set(expected)
        }
        expected.append(min(errors, key=errors.get))
    pursuit = pursuit_over(images, texts)
    assert pursuit.predictors(values.T @ centred, 5).tolist() == expected
    assert len(pursuit.predictors(values.T @ centred, 99)) == 10
    assert len(pursuit.predictors(np.zeros((3, 10)), 5)) == 0


def test_it_stops_when_nothing_is_left_to_say():
    generator = np.random.default_rng(0)
    images, texts = generator.normal(size=(50, 8)), generator.normal(size=(3, 8))
    pursuit = pursuit_over(images, np.vstack([texts, texts]))
    chosen, weights = pursuit.fit(-2 * texts[1], 5)
    assert ((chosen % 3).tolist(), weights.tolist()) == ([1], [pytest.approx(-2)])
    assert sorted(pursuit.fit(generator.normal(size=8), 5)[0] % 3) == [0, 1, 2]
    assert len(pursuit.fit(np.zeros(8), 5)[0]) == 0
    assert len(pursuit_over(images[:3], generator.normal(size=(9, 8))).fit(texts[0], 5)[0]) == 2


def test_a_phrase_that_never_varies_is_never_picked():
    images = np.random.default_rng(0).normal(size=(30, 3)) * [1, 1, 0] + 1
    assert sorted(pursuit_over(images, np.eye(3)).fit(np.ones(3), 3)[0]) == [0, 1]
    assert len(pursuit_over(np.ones((4, 3)), np.eye(3)).fit(np.ones(3), 3)[0]) == 0
