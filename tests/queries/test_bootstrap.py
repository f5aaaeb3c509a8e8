import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from lexiscope import UsageError
from lexiscope.queries.stats import bootstrap, ranking
from lexiscope.queries.stats.bootstrap import Resamples, Weightings, interval, p_value
from lexiscope.queries.stats.figures import METRICS
from lexiscope.queries.stats.ranking import ranking_figures
from support.files import manifest_of


def resampled_aucs(resamples, scores, labels):
    figures = ranking_figures(resamples.weightings, scores[None], labels == 0, with_precision=False)
    return figures["auc"][0, 1:]


def auc_interval(scores, labels, cases, count=400):
    return interval(resampled_aucs(Resamples(labels, cases, count, 0), scores, labels))


@pytest.mark.parametrize("at_once", [200, 3000])
def test_a_resample_takes_a_cases_images_together(at_once, monkeypatch):
    monkeypatch.setattr(bootstrap, "_WEIGHTS_PER_BATCH", at_once)
    monkeypatch.setattr(bootstrap, "_WEIGHTS_PER_PRODUCT", at_once)
    cases = np.arange(30) // 3
    resamples = Resamples(np.arange(30) % 2, cases, 100, seed=0)
    weights = np.hstack(list(resamples.weightings.batches()))
    assert resamples.counts.sum(axis=0).tolist() == [10] * 100
    assert (weights == resamples.counts[cases]).all()
    assert (resamples.weightings.sums(np.eye(30)) == np.c_[np.ones(30), weights]).all()


def test_a_figures_slopes_are_how_it_moves_with_each_images_weight(monkeypatch):
    monkeypatch.setattr(ranking, "LINEAR_CASES", 1)
    random, step = np.random.default_rng(0), 1e-6
    scores, positive = random.integers(0, 12, 30).astype(float), random.random(30) < 0.4
    one_more = Weightings(1 + np.eye(30, dtype=np.uint8), np.arange(30))
    found = ranking_figures(one_more, scores[None], positive, with_precision=True)
    for name, plain in {"auc": roc_auc_score, "average_precision": average_precision_score}.items():
        moved = np.array([plain(positive, scores, sample_weight=1 + step * e) for e in np.eye(30)])
        slopes = (moved - plain(positive, scores)) / step
        assert found[name][0, 1:] - found[name][0, 0] == pytest.approx(slopes, abs=1e-6)


@pytest.mark.parametrize(("gap", "negatives"), [(0, 1), (1, 1), (4, 1), (1, 6)])
def test_many_cases_give_nearly_the_limits_of_exact_resamples(gap, negatives, monkeypatch):
    count = ranking.LINEAR_CASES * (1 + negatives)
    labels = 1 * (np.arange(count) >= ranking.LINEAR_CASES)
    scores = np.random.default_rng(gap).normal(size=count) - gap * labels
    given = Resamples(labels, np.arange(count), 1000, 0).weightings, scores[None], labels == 0
    linear = ranking_figures(*given, with_precision=True)
    monkeypatch.setattr(ranking, "LINEAR_CASES", count)
    for name, (exact,) in ranking_figures(*given, with_precision=True).items():
        (near,) = linear[name]
        assert near[0] == exact[0]
        assert (near != exact).any()
        width = np.ptp(interval(exact[1:]))
        assert interval(near[1:]) == pytest.approx(interval(exact[1:]), abs=0.05 * width)


def test_a_few_patients_with_most_of_the_images_count_as_few_cases():
    cases = np.r_[np.zeros(3000, int), np.arange(1, 1001)]
    assert Weightings(np.empty((1001, 0)), cases).effective_cases == pytest.approx(16 / 9, 1e-3)


def test_about_95_of_100_intervals_hold_the_true_auc():
    generator, labels = np.random.default_rng(0), np.arange(120) % 2
    truth = 0.76025  # Φ(1/√2), for unit normals one apart
    intervals = [
        auc_interval(generator.normal(size=120) - labels, labels, np.arange(120))
        for _ in range(200)
    ]
    assert 0.9 <= np.mean([low < truth < high for low, high in intervals]) <= 0.99


def test_more_images_of_the_same_patients_do_not_narrow_it():
    labels = np.arange(60) % 2
    scores = np.random.default_rng(0).normal(size=60) - labels
    once = auc_interval(scores, labels, np.arange(60))
    repeated = np.repeat(scores, 9), np.repeat(labels, 9)
    assert auc_interval(*repeated, np.arange(540) // 9) == pytest.approx(once)
    assert np.ptp(auc_interval(*repeated, np.arange(540))) == pytest.approx(
        np.ptp(once) / 3, rel=0.2
    )


def test_a_resample_that_lacks_a_class_is_dropped():
    labels = np.array([*[0] * 5, *[1] * 95])
    resamples = Resamples(labels, np.arange(100), 5000, seed=0)
    assert len(resamples) == pytest.approx(5000 * (1 - 0.95**100), abs=20)
    assert np.isfinite(resampled_aucs(resamples, np.arange(100.0), labels)).all()


def test_a_handful_of_patients_gets_no_interval_however_many_images_they_have():
    cases = np.arange(800) // 100
    assert len(Resamples(1 * (cases < 4), cases, 100, seed=0)) == 0


@pytest.mark.parametrize("count", [100, 999, 1000])
def test_the_interval_excludes_zero_exactly_when_p_is_at_most_5_percent(count):
    for shift in range(40):
        differences = np.arange(count) - shift
        assert (interval(differences)[0] > 0) == (p_value(differences) <= 0.05)


def test_p_values():
    assert p_value(np.ones(999)) == 0.002
    assert p_value(np.arange(999) - 23.5) == 0.05
    assert p_value(np.zeros(999)) == 1


def test_evaluate_resamples_by_group(embedded, scans, capsys):
    def figures(name, patient, **options):
        edit = lambda records: [[*record[:3], patient(record)] for record in records]  # noqa: E731
        embedded.add(name, manifest_of(scans, edit))
        return embedded.evaluate(name, "signs", shots=2, runs=20, **options).to_pylist()[0]

    alone, paired = figures("alone", lambda r: ""), figures("paired", lambda r: r[2] + r[0][-6:])
    assert all(alone[f"{name}_low"] < alone[name] < alone[f"{name}_high"] for name in METRICS)
    assert (paired["auc"], paired["test_units"], alone["test_units"]) == (alone["auc"], 6, 11)
    assert paired["auc_low"] != alone["auc_low"]
    for row in (figures("one", lambda r: r[2] + r[1]), figures("off", lambda r: "", bootstrap=0)):
        assert (row["auc"], row["auc_low"], row["resamples"]) == (alone["auc"], None, 0)
    assert capsys.readouterr().err.count("Left out the intervals") == 1
    with pytest.raises(UsageError, match="--bootstrap must be 0, or from 100"):
        embedded.evaluate("scans", "signs", bootstrap=5)
