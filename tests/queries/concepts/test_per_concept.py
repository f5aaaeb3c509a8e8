import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from lexiscope.queries.concepts import methods
from lexiscope.queries.concepts.options import ConceptOptions
from lexiscope.queries.concepts.tuning import Cutoff
from lexiscope.store.predictions import CnnSettings
from support.files import rows, write


@pytest.fixture
def odd(annotated, tmp_path):
    """With a concept that training lacks, an image with none, and one with no annotation."""
    lines = (tmp_path / "test.csv").read_text().splitlines()
    lines[1:4] = [lines[1].replace("top", "TOP") + ";new", "test14,"]
    write(tmp_path / "test.csv", "\n".join(lines))
    files = [tmp_path / "train.csv", tmp_path / "test.csv"]
    annotated.add("figures", tmp_path / "figures", concepts=files)
    return annotated


def check(store, found, predicted):
    """`predicted` lists every concept whose score is above 0."""
    truth = set(rows(store, "SELECT image_id, lower(concept) FROM concepts"))
    predicted = [row for row in predicted.to_pylist() if "test13" not in row["image_id"]]
    assert len(found) == 6
    for row in found.to_pylist():
        positive = [(own["image_id"], row["concept"].lower()) in truth for own in predicted]
        scores = [
            dict(zip(own["concepts"], own["scores"], strict=True)).get(row["concept"], 0)
            for own in predicted
        ]
        assert row["auc"] == pytest.approx(roc_auc_score(positive, scores))
        assert row["average_precision"] == pytest.approx(average_precision_score(positive, scores))
        assert (row["concept_images"], row["test_images"]) == (sum(positive), 15)
        assert (row["auc_low"] is None) == (row["concept"] in ("new", "scan"))


@pytest.mark.parametrize(
    "options", [{"method": "frequent", "by_modality": True}, {"method": "knn"}]
)
def test_the_figures_are_scikit_learns(odd, options, monkeypatch):
    predicted = odd.concepts.predict("figures", top=100, **options)
    monkeypatch.setattr(methods, "_QUERIES_PER_BATCH", 7)
    check(odd, odd.concepts.evaluate("figures", per_concept=True, top=100, **options), predicted)


def test_ridge_has_them_too_though_its_scores_may_be_negative(odd, monkeypatch, cli):
    monkeypatch.setattr(Cutoff, "lengths", lambda _, scores: np.full(len(scores), scores.shape[1]))
    predicted = odd.concepts.predict("figures", method="ridge")
    check(odd, odd.concepts.evaluate("figures", method="ridge", per_concept=True), predicted)
    out = cli("concepts", "evaluate", "figures", "--method", "frequent", "--per-concept").out
    assert "0.500 (0.500 to 0.500)" in out


@pytest.mark.slow
def test_the_cnn_has_them_though_it_stores_only_its_best(odd, monkeypatch):
    options = {"method": "cnn", "input_size": 46, "epochs": 1, "device": "cpu"}
    odd.concepts.evaluate("figures", **options)
    found = odd.concepts.evaluate("figures", per_concept=True, **options)
    monkeypatch.setattr(ConceptOptions, "cnn_settings", CnnSettings(46, 1, threshold=0))
    check(odd, found, odd.concepts.predict("figures", **options))
