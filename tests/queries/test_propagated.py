import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from lexiscope.queries.classify.methods import propagated
from support.files import by_image, write_descriptors, write_table


@pytest.fixture
def clusters(store, tmp_path):
    """Five classes among 800 imported vectors, and 60 phrases."""
    generator = np.random.default_rng(0)
    labels = np.arange(800) % 5
    vectors = generator.normal(size=(5, 32))[labels] + 1.3 * generator.normal(size=(800, 32))
    rows = [
        (f"{n:03d}", f"c{labels[n]}", "train" if n < 500 else "test", vectors[n].tolist())
        for n in range(800)
    ]
    path = write_table(tmp_path / "v.parquet", [("id", "label", "split", "vector"), *rows])
    phrases = {f"phrase {n}": generator.normal(size=32).tolist() for n in range(60)}
    texts = write_table(tmp_path / "t.parquet", [("descriptor", "vector"), *phrases.items()])
    store.import_vectors("five", path, model="external:five", texts=texts)
    store.import_descriptors(write_descriptors(tmp_path / "phrases.json", list(phrases)))
    return store


def test_the_classes_share_one_list_whose_length_follows_their_number(clusters, cli):
    rows = clusters.select("five", "phrases", method="propagated", shots=4).to_pylist()
    assert len({row["descriptor"] for row in rows}) == rows[0]["phrases"] == 25
    assert len(rows) == 25 * 5
    shown = cli("select", "five", "--set", "phrases", "--method", "propagated", "--phrases", 3).out
    header, _, *lines = shown.split("\n\n")[-1].splitlines()
    assert header.split() == ["descriptor", "c0", "c1", "c2", "c3", "c4"]
    assert [line.split()[0] for line in lines] == ["phrase"] * 3 + ["(cut-off)"]


@pytest.mark.parametrize("max_guesses", [10_000, 170])
def test_unlabelled_images_make_it_better_than_sparse(clusters, monkeypatch, max_guesses):
    monkeypatch.setattr(propagated, "_MAX_GUESSES", max_guesses)
    options = {"shots": 2, "runs": 10, "phrases": 20, "bootstrap": 0}
    table = clusters.evaluate("five", "phrases", method="sparse,propagated", **options)
    sparse, ours = table["balanced_accuracy"].to_pylist()
    assert ours > sparse + 0.03


def test_with_every_label_it_is_the_discriminant_of_its_phrases(clusters, monkeypatch, tmp_path):
    monkeypatch.setattr(propagated, "_SHRINKAGE", 1e-9)
    path = tmp_path / "words.json"
    picked = clusters.select("five", "phrases", method="propagated", phrases=4, save=path)
    texts = sorted(set(picked["descriptor"].to_pylist()))
    (labels, _, train), (_, _, test) = (by_image(clusters, "five", s) for s in ("train", "test"))
    plain = LinearDiscriminantAnalysis().fit(np.column_stack([train[t] for t in texts]), labels)
    expected = plain.predict(np.column_stack([test[t] for t in texts]))
    assert clusters.predict("five", path, splits="test")["prediction"].to_pylist() == list(expected)
