import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsRegressor

from lexiscope.queries.concepts import methods, tuning
from lexiscope.queries.concepts.methods import Examples
from lexiscope.queries.concepts.options import ConceptOptions
from lexiscope.store.common.reporting import SILENT
from support.encoder import unit

generator = np.random.default_rng(0)
VECTORS = unit(generator.normal(size=(130, 6)))
LABELS = 1.0 * (VECTORS @ generator.normal(size=(6, 9)) > 0.4)
TRAIN, QUERIES = Examples(VECTORS[:100], csr_array(LABELS[:100])), VECTORS[100:]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(methods, "_QUERIES_PER_BATCH", 7)
    monkeypatch.setattr(methods, "_EXAMPLES_PER_BATCH", 30)


def dense(ranked):
    assert (np.diff(ranked.scores) <= 0).all()
    return np.take_along_axis(ranked.scores, np.argsort(ranked.concepts), axis=1)


@pytest.mark.parametrize("neighbours", [1, 15, 500])
def test_unweighted_votes_agree_with_scikit_learn(neighbours):
    (ranked,) = methods.rank_knn(
        TRAIN, [QUERIES], [{"whitened": False, "neighbours": neighbours, "decay": 0}]
    )
    plain = KNeighborsRegressor(min(neighbours, 100)).fit(TRAIN.vectors, LABELS[:100])
    assert dense(ranked) == pytest.approx(plain.predict(QUERIES))
    assert (ranked.neighbours == plain.kneighbors(QUERIES)[1]).all()


def test_votes_decay_from_the_nearest_neighbour_to_the_furthest():
    def weights(distances):
        gaps = distances**2 - distances[:, :1] ** 2
        return np.exp(-2 * gaps / gaps[:, -1:])

    (ranked,) = methods.rank_knn(
        TRAIN, [QUERIES], [{"whitened": True, "neighbours": 8, "decay": 2}]
    )
    train, (queries,) = TRAIN.whitened([QUERIES])
    plain = KNeighborsRegressor(8, weights=weights).fit(train.vectors, LABELS[:100])
    assert dense(ranked) == pytest.approx(plain.predict(queries), abs=1e-5)


@pytest.mark.parametrize("landmarks", [100, 34])
def test_ridge_agrees_with_scikit_learn_exactly_and_on_landmarks(monkeypatch, landmarks):
    monkeypatch.setattr(methods, "EXACT_UP_TO", landmarks)
    monkeypatch.setattr(methods, "LANDMARKS", landmarks)
    grid = [{"gamma": gamma, "penalty": penalty} for gamma in (0.5, 1) for penalty in (0.3, 3)]
    (train, (queries,)), mean = TRAIN.whitened([QUERIES]), LABELS[:100].mean(axis=0)
    vectors, queries = train.vectors.astype(float), queries.astype(float)
    for settings, ranked in zip(grid, methods.rank_ridge(TRAIN, [QUERIES], grid), strict=True):
        features = Nystroem(gamma=settings["gamma"], n_components=landmarks, random_state=0)
        features.fit(vectors[:: 99 // (landmarks - 1)])
        plain = Ridge(settings["penalty"], fit_intercept=False)
        plain.fit(features.transform(vectors), LABELS[:100] - mean)
        expected = plain.predict(features.transform(queries)) + mean
        assert dense(ranked) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("concepts", [3, 100, 250])
def test_the_best_concepts_are_those_of_a_stable_sort(concepts):
    scores = np.random.default_rng(concepts).integers(0, 6, (20, concepts)) / 5
    ranked = methods.Ranking.of(len(scores), scores.__getitem__)
    assert (ranked.concepts == np.argsort(-scores, axis=1, kind="stable")[:, :100]).all()


def test_tuning_picks_the_best_held_out_f1():
    units = np.arange(100) // 2
    folds = list(tuning.held_out_folds(units, LABELS[:100].any(axis=1), seed=0))

    def held_out_f1(settings, threshold):
        truth, called = [], []
        for fitted, held in folds:
            (ranked,) = methods.rank_knn(TRAIN.take(fitted), [VECTORS[held]], [settings])
            own = dense(ranked) >= threshold
            own[np.arange(len(held)), ranked.concepts[:, 0]] |= ranked.scores[:, 0] > 0
            truth, called = [*truth, *LABELS[held]], [*called, *own]
        return f1_score(np.array(truth), np.array(called), average="samples")

    settings, cut, f1 = tuning.tune(methods.METHODS["knn"], None, TRAIN, units, 0, SILENT, "")
    assert f1 == pytest.approx(held_out_f1(settings, cut.threshold))
    assert all(
        f1 >= held_out_f1(own, t) for own in methods.METHODS["knn"].grid[::5] for t in (0.2, 0.4)
    )


@pytest.mark.parametrize(
    ("images", "folds", "scored"), [(6, 2, 6), (300, 5, 300), (60_000, 1, 4002)]
)
def test_folds_keep_a_group_on_one_side(images, folds, scored):
    units = np.arange(images) // 3
    found = list(tuning.held_out_folds(units, np.ones(images, bool), seed=1))
    assert (len(found), len({at for _, held in found for at in held})) == (folds, scored)
    for fitted, held in found:
        assert len(fitted) + len(held) == images
        assert not set(units[fitted]) & set(units[held])


def test_the_text_that_is_hashed_into_stored_predictions_stays_the_same():
    assert repr(ConceptOptions("figures", top=2).choices) == (
        "Choices(seed=0, threshold=None, top=2, neighbours=None, unweighted=False)"
    )
