import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score

from lexiscope.queries.concepts.per_concept import concept_estimates
from lexiscope.queries.stats.bootstrap import Resamples
from lexiscope.queries.stats.ranks import Ranks, Sample

IMAGES = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 3), st.integers(0, 9)), min_size=6, max_size=30
)


@settings(max_examples=30)
@given(IMAGES)
def test_figures_are_those_of_scikit_learn_and_scipy_ties_included(images):
    scores, numbers, cases = np.array(images).T
    positive, cases = numbers > 1, np.unique(cases, return_inverse=True)[1]
    assume(np.ptp(scores) and positive.any() and not positive.all())
    sample = Sample(cases)
    ranks, sides = Ranks(scores[None], sample), sample.sides(positive)
    weights = 1 / np.bincount(cases)[cases]
    assert ranks.auc(sides) == pytest.approx(roc_auc_score(positive, scores, sample_weight=weights))
    repeats = np.lcm.reduce(np.bincount(cases)) // np.bincount(cases)[cases]
    expected = stats.spearmanr(scores.repeat(repeats), numbers.repeat(repeats)).statistic
    assert ranks.spearman(Ranks(numbers[None], sample)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("copies", [1, 3])
def test_independent_images_get_the_usual_tests_and_copies_add_nothing(copies):
    generator = np.random.default_rng(0)
    scores, numbers = generator.integers(0, 9, (3, 40)), generator.integers(0, 5, 40)
    positive, cases = numbers > 2, np.arange(40).repeat(copies)
    sample = Sample(cases)
    ranks, sides = Ranks(scores[:, cases], sample), sample.sides(positive[cases])
    usual = stats.mannwhitneyu(scores[:, positive], scores[:, ~positive], axis=1)
    assert ranks.auc_p_value(sides) == pytest.approx(usual.pvalue)
    assert ranks.spearman_p_value(Ranks(numbers[None, cases], sample)) == pytest.approx(
        [stats.spearmanr(row, numbers).pvalue for row in scores]
    )


def test_a_correlations_error_is_that_of_the_jackknife_ties_included():
    generator = np.random.default_rng(0)
    cases, numbers = np.arange(150).repeat(2), generator.integers(0, 4, 150).repeat(2)
    scores = (generator.normal(size=(2, 300)) + [[0], [1]] * numbers).round()

    def estimate(kept):
        sample = Sample(cases[kept])
        ranks = Ranks(scores[:, kept], sample)
        return np.arctanh(ranks.spearman_estimate(Ranks(numbers[None, kept], sample)))

    _, low, high = estimate(cases >= 0)
    jackknife = np.std([estimate(cases != case)[0] for case in range(150)], axis=0) * 149**0.5
    assert (high - low) / 2 == pytest.approx(stats.t.ppf(0.975, 147) * jackknife, rel=0.02)


def test_a_perfect_auc_has_an_interval_and_a_constant_score_says_nothing():
    sample = Sample(np.arange(12))
    ranks = Ranks(np.array([np.arange(12), -np.arange(12), np.zeros(12)]), sample)
    sides, bound = sample.sides(np.arange(12) > 5), stats.binomtest(6, 6).proportion_ci().low
    expected = [[1, 0, 0.5], [bound, 0, 0.5], [1, 1 - bound, 0.5]]
    assert np.array(ranks.auc_estimate(sides)) == pytest.approx(np.array(expected))
    assert ranks.auc_p_value(sides)[2] == 1
    assert np.isnan(ranks.auc_p_value(sample.sides(np.arange(12) > 7))).all()


class Patients:
    """80 of them, with 1 to about 12 images that are much alike."""

    def __init__(self, generator, design):
        self.generator, sick = generator, generator.permutation(80) < 24
        sizes = generator.geometric(0.35, 80)
        sizes = np.where(sick, 1, sizes + 3) if design == "the sick have one image" else sizes
        self.cases = np.arange(80).repeat(sizes)
        changes = generator.random(len(self.cases)) < 0.2 * (design == "findings come and go")
        self.positive, self.sample = sick[self.cases] ^ changes, Sample(self.cases)
        self.sides = self.sample.sides(self.positive)

    def noise(self, rows):
        shared, own = (self.generator.normal(size=(rows, n)) for n in (80, len(self.cases)))
        return 0.7**0.5 * shared[:, self.cases] + 0.3**0.5 * own


DESIGNS = ["one finding a patient", "findings come and go", "the sick have one image"]


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_cover_the_truth(design):
    generator, covered = np.random.default_rng(1), []
    truths = np.array([0.5, stats.norm.cdf(0.5**0.5), 0, 6 / np.pi * np.arcsin(0.3)])
    for _ in range(1000):
        trial = Patients(generator, design)
        noise, ages = trial.noise(2), trial.noise(1)
        aucs = Ranks(noise + [[0], [1]] * trial.positive, trial.sample).auc_estimate(trial.sides)
        ranks = Ranks(noise * [[1], [0.8]] + [[0], [0.6]] * ages, trial.sample)
        _, low, high = np.hstack([aucs, ranks.spearman_estimate(Ranks(ages, trial.sample))])
        covered.append((low <= truths) & (truths <= high))
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 4, abs=0.03)


@pytest.mark.slow
def test_the_intervals_of_a_concept_cover_the_truth():
    generator, covered = np.random.default_rng(2), []
    many = generator.random(300_000) < 0.3
    scores = generator.normal(size=len(many)) + many
    truths = np.array([roc_auc_score(many, scores), average_precision_score(many, scores)])
    for _ in range(1000):
        trial = Patients(generator, DESIGNS[0])
        positive, sample = (
            (generator.random(80) < 0.3)[trial.cases],
            Sample(trial.cases, by_case=False),
        )
        resamples = Resamples(np.zeros_like(trial.cases), trial.cases, 100, 0)
        scores = trial.noise(1)[0] + positive
        _, low, high = np.hstack(concept_estimates(scores, positive, sample, resamples))
        covered.append((low <= truths) & (truths <= high))
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 2, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_the_false_discovery_rate_is_kept(design):
    generator, is_real, shares = np.random.default_rng(3), np.arange(200)[:, None] < 40, []
    for _ in range(100):
        trial = Patients(generator, design)
        noise, ages = trial.noise(200), trial.noise(1)
        of_finding = Ranks(noise + is_real * trial.positive, trial.sample)
        of_age = Ranks(noise + is_real * ages / 2, trial.sample)
        p_values = [
            of_finding.auc_p_value(trial.sides),
            of_age.spearman_p_value(Ranks(ages, trial.sample)),
        ]
        found = stats.false_discovery_control(p_values, axis=1) <= 0.05
        shares.append([found[:, 40:].sum(1) / found.sum(1).clip(1), found[:, :40].mean(1)])
    false, power = np.mean(shares, axis=0)
    assert false.max() <= 0.05
    assert power.min() > 0.8
