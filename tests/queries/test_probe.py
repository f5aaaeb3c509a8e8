import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import lexiscope
from lexiscope import LexiscopeError
from lexiscope.queries.classify import classifier
from lexiscope.queries.classify.methods import probe
from lexiscope.queries.data import joined_features
from support.encoder import PARTS
from support.files import by_image, manifest_of, rows, save, write


@pytest.fixture
def path(tmp_path):
    return tmp_path / "probe.json"


def labels_and_parts(store, dataset, split):
    labels, vectors, _ = by_image(store, dataset, split)
    where = f"WHERE dataset = '{dataset}' AND split = '{split}' ORDER BY image_id"
    found = rows(store, f"SELECT part, vector FROM images NATURAL JOIN layer_features {where}")
    return labels, [vectors, *(np.array([v for n, v in found if n == p.name]) for p in PARTS)]


def plain_scores(labels, train, test):
    """Classes × test images, by the formulas of the docs with 10 in place of 100."""

    def points(parts):
        scaled = []
        for part, fitted in zip(parts, train, strict=True):
            spread = np.sqrt(fitted.var(0) + 0.01 * fitted.var(0).mean())
            scaled.append(
                (part - fitted.mean(0)) / spread / np.sqrt((fitted / spread).var(0).sum())
            )
        joined = np.hstack(scaled)
        return joined / np.linalg.norm(joined, axis=1, keepdims=True)

    drawn, classes = points(train), np.unique(labels, return_inverse=True)[1]
    means = np.array([drawn[classes == label].mean(0) for label in np.unique(classes)])
    scatter = (drawn - means[classes]).T @ (drawn - means[classes])
    ridge = 0.3 * np.sqrt(len(drawn) / 10) * np.trace(scatter) / (len(drawn) - 1)
    inverse = np.linalg.inv(scatter + ridge * np.eye(len(scatter)))
    return means @ inverse @ points(test).T - np.diag(means @ inverse @ means.T)[:, None] / 2


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("join", [[], ["tiny/b"]])
def test_it_is_the_joint_discriminant_held_in_memory_or_not(
    three_classes, path, monkeypatch, is_large, join
):
    monkeypatch.setattr(probe, "_FEW_IMAGES", 10)
    if is_large:
        monkeypatch.setattr(joined_features, "_MAX_HELD_VALUES", 0)
        monkeypatch.setattr(joined_features, "_BATCH_ROWS", 5)
    labels, train = labels_and_parts(three_classes, "three", "train")
    _, test = labels_and_parts(three_classes, "three", "test")
    for model in join:
        other = lexiscope.open(path.parent / "other")
        other.add("three", path.parent / "three")
        for store in (other, three_classes):
            store.embed(model, workers=1)
        train += labels_and_parts(other, "three", "train")[1]
        test += labels_and_parts(other, "three", "test")[1]
    expected = plain_scores(labels, train, test)
    row = three_classes.select("three", model="tiny/a", join=join, save=path).to_pylist()[0]
    features = "vector and layers" + " + vector and layers of tiny/b" * len(join)
    assert (row["method"], row["features"]) == ("probe", features)
    table = three_classes.predict("three", path, splits="test")
    assert [p.lower() for p in table["prediction"].to_pylist()] == list(
        np.unique(labels)[expected.argmax(axis=0)]
    )
    margins = np.array([[value for _, value in own] for own in table["margins"].to_pylist()]).T
    ours, theirs = ((s - s.mean(axis=0)).ravel() for s in (margins, expected))
    assert ours / ours.std() == pytest.approx(theirs / theirs.std(), abs=1e-4)


def test_a_joined_model_is_needed_only_by_the_probe(embedded, models, scans, path):
    models.recipe_parts, models.weights_hash = (), "other"
    embedded.embed("tiny/b", workers=1)
    alone = lexiscope.open(path.parent / "alone")
    alone.add("scans", scans)
    alone.embed("tiny/b", workers=1)
    joined = {"model": "tiny/b", "join": "tiny/a", "save": path}
    embedded.select("scans", **joined)
    with pytest.raises(LexiscopeError, match="fitted on the vectors of tiny/a"):
        alone.predict("scans", path)
    embedded.select("scans", "signs", method="propagated", **joined)
    alone.import_descriptors(path)
    alone.embed(workers=1)
    here, there = (store.predict("scans", path)["score"].to_numpy() for store in (embedded, alone))
    assert there == pytest.approx(here, abs=1e-4)
    with pytest.raises(LexiscopeError, match="--join has no effect on discriminant"):
        embedded.select("scans", method="discriminant", **joined)
    save(scans / "test/SICK/new.png")
    embedded.add("scans", scans)
    embedded.embed("tiny/b", workers=1)
    with pytest.raises(
        LexiscopeError, match="tiny/a has no vector for 1 image, so it cannot be joined"
    ):
        embedded.evaluate("scans", model="tiny/b", join="tiny/a")


def test_draws_that_are_scored_together_keep_their_own_figures(three_classes, monkeypatch):
    together = three_classes.evaluate("three", shots=1, runs=5)
    assert together["auc_sd"][0].as_py() > 0
    for functions in (0, 3):
        monkeypatch.setattr(classifier, "_FUNCTIONS_PER_PASS", functions)
        assert three_classes.evaluate("three", shots=1, runs=5).equals(together)


@pytest.mark.parametrize("shots", [1, 3])
def test_an_image_drawn_alone_or_many_times_is_in_its_own_class(embedded, path, shots):
    embedded.add("pair", manifest_of(path.parent / "scans", one_training_image_a_class))
    embedded.select("pair", shots=shots, replace=True, save=path)
    table = embedded.predict("pair", path, splits="train")
    assert table["prediction"].equals(table["label"])


def one_training_image_a_class(records):
    return [record for record in records if record[2] == "test" or record[0].endswith("00.png")]


@pytest.mark.parametrize("method", ["probe", "propagated"])
def test_test_images_and_leaks_change_nothing_that_is_fitted(embedded, scans, path, method):
    def fitted(dataset):
        leaks = embedded.select(dataset, "signs", method=method, shots=3, save=path)[
            "leaked_images"
        ]
        saved = json.loads(path.read_text())
        return leaks[0].as_py(), saved["rules"], saved.get("features")

    def with_more(records):
        for name in ("leak", "new", "other"):
            save(scans / f"{name}.png")
        return [
            *records,
            ["leak.png", "sick", "train", "someone"],
            ["new.png", "sick", "test", "someone"],
            ["other.png", "well", "test", ""],
        ]

    embedded.add("listed", manifest_of(scans))
    leaks, *before = fitted("listed")
    embedded.add("more", manifest_of(scans, with_more))
    embedded.embed(workers=1)
    assert fitted("more") == (leaks + 1, *before)


def test_without_layer_features_it_uses_the_vector_and_says_so(
    embedded, models, scans, path, tmp_path, cli
):
    assert "Features of probe: vector and layers" in cli("evaluate", "scans", "--runs", 2).out
    embedded.select("scans", save=path)
    models.recipe_parts = ()
    plain = lexiscope.open(tmp_path / "plain")
    plain.add("scans", scans)
    plain.embed(workers=1)
    with pytest.raises(LexiscopeError, match=r"uses layer features.*embed --layers"):
        plain.predict("scans", path)
    assert plain.select("scans", save=path)["features"].to_pylist() == ["vector"]
    scores = [store.predict("scans", path)["score"] for store in (plain, embedded)]
    assert scores[0].equals(scores[1])
    embedded.embed("tiny/b", workers=1)
    shown = cli("compare", "scans", "--model", "tiny/a", "--model", "tiny/b", "--runs", 2).out
    assert "Features of tiny/a: vector and layers\nFeatures of tiny/b: vector\n" in shown


@pytest.mark.slow
def test_imported_vectors_beside_embedded_ones(embedded, tmp_path, capsys):
    for name in ("SICK/a", "SICK/b", "WELL/c", "WELL/d"):
        save(tmp_path / f"other/train/{name}.png")
    elsewhere = lexiscope.open(tmp_path / "elsewhere")
    for store in (elsewhere, embedded):
        store.add("other", tmp_path / "other")
    elsewhere.embed(workers=1)
    vectors = elsewhere.sql("SELECT image_id, vector FROM image_vectors")
    pq.write_table(vectors, tmp_path / "v.parquet")
    embedded.import_vectors("other", tmp_path / "v.parquet", model="tiny/a")
    transfer = {"test_dataset": "other", "test_split": "train", "shots": 2, "runs": 2}
    with pytest.raises(LexiscopeError, match="uses layer features"):
        embedded.evaluate("scans", **transfer)
    embedded.report("scans", output=tmp_path / "report.html", **transfer)
    assert "Left out probe" in capsys.readouterr().err
    embedded.add("scans", tmp_path / "other")
    assert embedded.select("scans")["features"].to_pylist() == ["vector"]


def test_a_file_whose_parts_disagree_is_refused(embedded, path):
    embedded.select("scans", save=path)
    text = path.read_text()
    for old, new, message in [
        ('"width": 6', '"width": 7', "need 31 means"),
        ('"vector": [', '"vector": [1,', "needs 30 numbers"),
        ('"block": 1', '"block": 3', "uses layer features"),
    ]:
        with pytest.raises(LexiscopeError, match=message):
            embedded.predict("scans", write(path, text.replace(old, new, 1)))


def test_draws_share_one_reading_of_features_that_do_not_fit_in_memory(three_classes, monkeypatch):
    def evaluated():
        return three_classes.evaluate("three", shots=2, runs=2, bootstrap=0)["auc"].to_pylist()

    expected, reads, read = evaluated(), [], joined_features.layer_batches
    width = sum(part.shape[1] for part in labels_and_parts(three_classes, "three", "train")[1])
    monkeypatch.setattr(joined_features, "_MAX_HELD_VALUES", 12 * width)
    monkeypatch.setattr(joined_features, "layer_batches", lambda *a: reads.append(a) or read(*a))
    assert evaluated() == pytest.approx(expected)
    assert len(reads) < 12
