from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from lexiscope import LexiscopeError
from lexiscope.queries import variability
from lexiscope.queries.stats.metrics import icc
from lexiscope.render.text import by_statistic
from support.files import TRIO, by_image, import_sets, rows, save, write

SETS = [
    {"sick": ["Hazy patch", "hazy patch", "spots"], "well": ["clear"]},
    {"sick": ["hazy patch", "rough"], "well": ["clear", "even", "spots"]},
    {"SICK": ["hazy patch", "spots", "dim", "torn"], "WELL": ["sharp", "even"]},
]


@pytest.fixture
def several(catalogued, models, tmp_path):
    import_sets(catalogued, tmp_path, "llm", SETS)
    catalogued.embed(workers=1)
    return catalogued


def figures(store, pattern="llm/*", **options):
    found = by_statistic(store.variability("scans", pattern, **options))
    return {name: [row["value"] for row in own] for name, own in found.items()}


def test_every_figure_follows_from_the_vectors(several):
    texts = dict(rows(several, "SELECT descriptor, vector FROM text_vectors"))
    images = rows(several, "SELECT image_id LIKE '%SICK%', vector FROM image_vectors")
    sick, vectors = map(np.array, zip(*images, strict=True))
    means = np.array([[np.mean([texts[t] for t in own], 0) for own in s.values()] for s in SETS])
    scores = vectors @ (means[:, 0] - means[:, 1]).T
    aucs = [roc_auc_score(sick, own) for own in scores.T]
    growth = [roc_auc_score(sick, scores[:, :size].mean(axis=1)) for size in (1, 2, 3)]
    pairs = [roc_auc_score(sick, scores[:, pair].mean(axis=1)) for pair in ([0, 1], [0, 2], [1, 2])]
    expected = {
        "auc": aucs,
        "auc_mean": [np.mean(aucs)],
        "auc_sd": [np.std(aucs, ddof=1)],
        "auc_min": [min(aucs)],
        "auc_max": [max(aucs)],
        "ensemble_auc": growth[-1:],
        "icc_agreement": [icc(scores).agreement],
        "icc_consistency": [icc(scores).consistency],
        "distinct_sets": [3],
        "growth_auc": growth,
        "growth_auc_mean": [np.mean(aucs), np.mean(pairs), growth[-1]],
        "growth_auc_sd": [np.std(own * 17, ddof=1) for own in (aucs, pairs, [0])],
        "set_size": [3, 2, 4, 1, 3, 2],
        "set_size_mean": [3, 2],
        "frequency": [3, 2, 1, 1, 1, 2, 2, 1, 1],
    }
    assert figures(several) == {name: pytest.approx(x, abs=1e-5) for name, x in expected.items()}


def test_three_classes_give_the_means_over_them(three_classes, tmp_path, cli):
    sets = [TRIO, {name: own[1:] for name, own in reversed(TRIO.items())}]
    import_sets(three_classes, tmp_path, "llm", sets)
    labels, _, phi = by_image(three_classes, "three", "test")
    means = np.array([[np.mean([phi[t] for t in one[name]], 0) for one in sets] for name in TRIO])
    scores = means - (means.sum(axis=0) - means) / 2
    by_class = [
        [roc_auc_score(labels == name, row) for row in (*own, own.sum(axis=0))] + [*icc(own.T)]
        for name, own in zip(TRIO, scores, strict=True)
    ]
    found = by_statistic(three_classes.variability("three", "llm/*", splits="test"))
    names = ("auc", "ensemble_auc", "icc_agreement", "icc_consistency")
    values = [row["value"] for name in names for row in found[name]]
    assert values == pytest.approx(np.mean(by_class, axis=0))
    assert "3 / 2 / 1" in cli("variability", "three", "--set", "llm/*").out
    with pytest.raises(LexiscopeError, match="--positive needs two classes"):
        three_classes.variability("three", "llm/*", positive="odd")


def test_a_descriptor_counts_once_a_set_in_its_commonest_spelling(several):
    found = by_statistic(several.variability("scans", "llm/*", top=2))["frequency"]
    assert [(row["class"], row["descriptor"], row["value"]) for row in found] == [
        ("sick", "hazy patch", 3),
        ("sick", "spots", 2),
        ("well", "clear", 2),
        ("well", "even", 2),
    ]


def test_a_pool_has_a_phrase_once_whatever_its_case(several):
    pooled = several.select("scans", "llm/*", pool=True, shots=0)["descriptor"].to_pylist()
    assert [text for text in pooled if "patch" in text] == ["Hazy patch"]


def test_one_split_gives_the_aucs_of_evaluate(several):
    expected = several.evaluate("scans", "llm/*", shots=0)["auc"].to_pylist()
    assert figures(several, splits="Testing")["auc"] == expected


def test_blocks_change_nothing(several, monkeypatch):
    expected = figures(several)
    monkeypatch.setattr(variability, "_PAIRS_PER_BATCH", 1)
    assert figures(several) == expected


def test_sets_that_differ_on_the_positive_class_need_it_named(several, tmp_path):
    import_sets(several, tmp_path, "llm/turned", [dict(reversed(SETS[0].items()))])
    with pytest.raises(LexiscopeError, match="different positive classes"):
        figures(several)
    found = figures(several, positive="sick")
    assert (found["auc"][-1], found["distinct_sets"]) == (pytest.approx(found["auc"][0]), [3])


def test_what_is_left_out_is_counted_and_pending_work_is_refused(several, scans, tmp_path):
    write(scans / "train/SICK/bad.png", "")
    save(scans / "valid/WELL/0.png")
    save(scans / "valid/ODD/0.png")
    several.add("scans", scans)
    several.add("scans", save(tmp_path / "loose/0.png").parent)
    with pytest.raises(LexiscopeError, match="2 images not yet embedded"):
        figures(several, ignore_labels="odd")
    several.embed(workers=1)
    with pytest.raises(LexiscopeError, match=r"labels \(ODD\) that are not among the classes"):
        figures(several)
    row = several.variability("scans", "llm/*", ignore_labels="odd").to_pylist()[0]
    counts = [row[f"{kind}images"] for kind in ("", "failed_", "unlabelled_", "ignored_")]
    assert counts == [28, 1, 1, 1]


def test_the_table_is_a_summary_of_every_row(cli, several, monkeypatch):
    monkeypatch.setattr("lexiscope.render.output.MAX_TABLE_ROWS", 2)
    out = cli("variability", "scans", "--set", "llm/*").out
    assert "positive class: sick" in out
    assert f"llm/003  {figures(several)['auc'][2]:.4f}  4 / 2" in out
    assert "name them as 'llm/*'" in cli("variability", "scans", "--set", "llm").err


def test_sets_are_in_counting_order(embedded, tmp_path):
    for name in ("n/1000", "n/999", "n/101"):
        embedded.import_descriptors(tmp_path / "signs.json", name)
    names = embedded.evaluate("scans", "n/*", shots=0)["set_name"].to_pylist()
    assert [name for name, _ in groupby(names)] == ["n/101", "n/999", "n/1000"]


@given(st.integers(2, 70), st.integers(0, 99))
def test_orders_are_balanced(sets, seed):
    orders = np.array(variability.balanced_orders(sets, seed))
    assert len(orders) >= variability.ORDERS
    assert (np.sort(orders) == np.arange(sets)).all()
    for place in orders.T:
        assert np.ptp(np.bincount(place, minlength=sets)) == (sets > variability.ORDERS)
