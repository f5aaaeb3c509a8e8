import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import lexiscope
from lexiscope import LexiscopeError, UsageError
from lexiscope.queries.classify import frozen
from lexiscope.queries.classify.methods import method_names
from support.files import DESCRIPTORS, by_image, import_sets, manifest_of, save, write

FITS = [("selection", 0), *((name, 3) for name in method_names())]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "classifier.json"


@pytest.mark.parametrize(("method", "shots"), FITS)
@pytest.mark.parametrize(
    ("fixture", "dataset", "set_name"),
    [("embedded", "scans", "signs"), ("three_classes", "three", "trio")],
)
def test_predictions_give_evaluates_figures_and_their_parts_add_up(
    request, path, fixture, dataset, set_name, method, shots
):
    store, options = request.getfixturevalue(fixture), {"method": method, "shots": shots, "seed": 2}
    store.select(dataset, set_name, save=path, **options)
    (figures,) = store.evaluate(dataset, set_name, runs=1, **options).to_pylist()
    labels, _, phi = by_image(store, dataset, "test")
    rows = store.predict(dataset, path, splits="test", explain=99).to_pylist()
    assert np.mean(labels == [row["prediction"] for row in rows]) == figures["accuracy"]
    margins = [dict(row["margins"]) for row in rows]
    aucs = [roc_auc_score(labels == name, [m[name] for m in margins]) for name in margins[0]]
    assert np.mean(aucs) == pytest.approx(figures["auc"])

    saved = {rule["scored_class"]: rule for rule in json.loads(path.read_text())["rules"]}
    short = store.predict(dataset, path, splits="test", explain=2).to_pylist()
    for at, (row, cut) in enumerate(zip(rows, short, strict=True)):
        parts = row["explanation"]
        assert cut["explanation"] == parts[:2]
        if method in ("discriminant", "probe"):
            assert (parts, row["other_contribution"]) == ([], None)
            continue
        weights = {d["descriptor"]: d["weight"] for d in saved[row["scored_class"]]["descriptors"]}
        expected = {text: weight * phi[text][at] for text, weight in weights.items()}
        assert {p["descriptor"]: p["contribution"] for p in parts} == pytest.approx(expected)
        for own in (row, cut):
            total = sum(p["contribution"] for p in own["explanation"]) + own["other_contribution"]
            assert total == pytest.approx(row["score"])
        pushes = [p["push"] for p in parts]
        assert sum(pushes) == pytest.approx(row["score"] - row["cutoff"])
        assert pushes == sorted(pushes, reverse=row["prediction"] == row["scored_class"])


def test_unlabelled_images_are_scored_and_failed_ones_counted(
    embedded, path, tmp_path, monkeypatch
):
    embedded.select("scans", "signs", save=path)
    for number in range(5):
        save(tmp_path / f"new/{number}.png")
    write(tmp_path / "new/bad.png", "")
    embedded.add("new", tmp_path / "new")
    with pytest.raises(LexiscopeError, match="not yet embedded"):
        embedded.predict("new", path)
    embedded.embed(workers=1)
    table = embedded.predict("new", path)
    assert table["image_id"].to_pylist() == [f"{number}.png" for number in range(5)]
    assert set(table["failed_images"].to_pylist()) == {1}
    monkeypatch.setattr(frozen, "_VALUES_PER_BATCH", 24)
    assert embedded.predict("new", path).equals(table)


@pytest.mark.parametrize("unit", ["image", "group"])
def test_rows_keep_their_images_when_the_store_has_another_order(
    store, path, tmp_path, monkeypatch, unit
):
    random = np.random.default_rng(0)
    numbers, vectors = random.permutation(60), random.normal(size=(60, 6)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    columns = {"id": [f"{n:02}" for n in numbers], "label": numbers % 2, "group": numbers % 20}
    rows = pa.table(columns | {"split": ["train"] * 60, "vector": vectors.tolist()})
    for part in range(3):
        pq.write_table(rows[20 * part : 20 * part + 20], tmp_path / f"{part}.parquet")
        store.import_vectors("mixed", tmp_path / f"{part}.parquet", model="external:x")
    store.select("mixed", method="discriminant", save=path)
    monkeypatch.setattr(frozen, "_VALUES_PER_BATCH", 40)
    scores = (vectors @ json.loads(path.read_text())["rules"][0]["vector"])[np.argsort(numbers)]
    expected = scores if unit == "image" else scores.reshape(3, 20).mean(axis=0)
    found = store.predict("mixed", path, unit=unit)["score"].to_numpy()
    assert found == pytest.approx(expected, abs=1e-6)


def test_a_classifier_travels_to_a_store_with_the_same_model(
    embedded, models, scans, path, tmp_path
):
    embedded.select("scans", "signs", method="sparse", save=path)
    expected = embedded.predict("scans", path)["score"].to_pylist()
    other = lexiscope.open(tmp_path / "other")
    other.add("scans", scans)
    other.embed(workers=1)
    with pytest.raises(LexiscopeError, match=r"lacks 7 descriptors.*descriptors import"):
        other.predict("scans", path)
    other.import_descriptors(path)
    with pytest.raises(LexiscopeError, match="7 descriptors not yet embedded"):
        other.predict("scans", path)
    other.embed(workers=1)
    assert other.predict("scans", path)["score"].to_pylist() == pytest.approx(expected, abs=1e-5)


def test_another_models_vectors_are_refused_whatever_its_name(
    embedded, models, scans, path, tmp_path
):
    embedded.select("scans", "signs", method="discriminant", save=path)
    models.weights_hash = "retrained"
    embedded.embed("tiny/0", workers=1)
    assert embedded.predict("scans", path)["model"][0].as_py() == "tiny/a"
    with pytest.raises(LexiscopeError, match=r"cannot score those of tiny/0 \(other weights\)"):
        embedded.predict("scans", path, model="tiny/0")
    other = lexiscope.open(tmp_path / "other")
    other.add("scans", scans)
    other.embed("tiny/a", workers=1)
    with pytest.raises(LexiscopeError, match=r"tiny/a \(other weights\)"):
        other.predict("scans", path)


def test_a_file_saved_again_by_an_editor_gives_the_same(embedded, path):
    embedded.select("scans", "signs", save=path)
    expected, text = embedded.predict("scans", path), path.read_text().replace("\n", "\r\n")
    text = text.replace("even grey", "even\N{NO-BREAK SPACE}grey ").replace("hazy ", " hazy ")
    for encoding in ("utf-8-sig", "utf-16"):
        assert embedded.predict("scans", write(path, text.encode(encoding))).equals(expected)


def test_a_spoilt_file_is_refused_with_the_cause(embedded, path):
    embedded.select("scans", "signs", shots=0, save=path)
    text = path.read_text()
    for old, new, message in [
        ("}", "", "not valid JSON"),
        ("lexiscope-classifier", "other", "not a classifier"),
        ('"version": 3', '"version": 4', "version 4"),
        ('"cutoff": 0.0', '"cutoff": NaN', r"rules\.0\.cutoff.*finite"),
        ('"weight": 0.25', '"weight": true', "weight.*number"),
        ('"scale": 1.0', '"scale": 0', "greater than 0"),
        ('"weight"', '"wieght"', "weight: Field required"),
        ('"scored_class": "sick"', '"scored_class": "well"', "must score"),
        ("bright spots", "hazy patch", "a descriptor twice"),
        ('"scale"', '"vector": [1], "scale"', "needs 12 numbers"),
    ]:
        with pytest.raises(LexiscopeError, match=message):
            embedded.predict("scans", write(path, text.replace(old, new, 1)))


def test_a_failed_save_leaves_the_old_file(embedded, path, tmp_path):
    import_sets(embedded, tmp_path, "two", [DESCRIPTORS] * 2)
    write(path, "precious")
    with pytest.raises(UsageError, match="matches 2 sets"):
        embedded.select("scans", "two/*", save=path)
    assert path.read_text() == "precious"


def test_labels_compare_with_predictions_and_training_images_are_marked(embedded, path, scans):
    embedded.select("scans", "signs", save=path)
    embedded.add("copies", scans / "train")
    assert set(embedded.predict("copies", path)["in_training"].to_pylist()) == {True}
    unseen = [row for row in embedded.predict("scans", path).to_pylist() if not row["in_training"]]
    expected = embedded.evaluate("scans", "signs", shots="all")["accuracy"][0].as_py()
    assert np.mean([row["label"] == row["prediction"] for row in unseen]) == expected


def marks(store, dataset, path):
    table = store.predict(dataset, path)
    return dict(zip(table["image_id"].to_pylist(), table["in_training"].to_pylist(), strict=True))


def as_version_1(path):
    saved = json.loads(path.read_text())
    del saved["padded"], saved["training_images"]
    write(path, json.dumps(saved | {"version": 1}))


def test_in_training_follows_the_fitting_and_not_a_later_split(embedded, scans, path):
    embedded.add("listed", manifest_of(scans))
    embedded.select("listed", "signs", save=path)
    other = {"train": "test", "test": "train"}
    embedded.add("listed", manifest_of(scans, lambda r: [[*x[:2], other[x[2]], ""] for x in r]))
    embedded.compact(keep_days=0)
    marked = marks(embedded, "listed", path)
    assert marked == {name: name.startswith("train/") for name in marked}


def test_in_training_is_empty_once_copies_of_the_training_images_cannot_be_known(
    embedded, scans, path
):
    embedded.select("scans", "signs", save=path)
    embedded.add("later", scans / "test")
    embedded.remove("dataset", "scans")
    assert set(marks(embedded, "later", path).values()) == {None}


def test_in_training_knows_patients_and_copies_though_the_file_names_none(embedded, scans, path):
    def with_patients(records):
        return [[*x[:3], f"patient-{x[0][-6:-4]}-{x[2]}"] for x in records]

    embedded.add("listed", manifest_of(scans, with_patients))
    embedded.select("listed", "signs", save=path)
    assert "patient-" not in path.read_text()
    Image.open(scans / "train/SICK/00.png").save(scans / "copy.bmp")
    lines = ["path,patient", "copy.bmp,new", f"{save(scans / 'same.bmp').name},PATIENT-01-train"]
    embedded.add("later", write(scans / "later.csv", "\n".join([*lines, "test/SICK/00.png,new2"])))
    embedded.embed(workers=1)
    assert list(marks(embedded, "later", path).values()) == [True, True, False]
    embedded.add("renamed", scans / "manifest.csv")
    embedded.remove("dataset", "listed")
    embedded.compact(keep_days=0)
    assert list(marks(embedded, "later", path).values()) == [True, True, False]
    # With a training image gone for good, so is the knowledge of its patient.
    embedded.remove("dataset", "scans")
    embedded.remove("images", "renamed", ["train/SICK/05.png"])
    embedded.compact(keep_days=0)
    assert list(marks(embedded, "later", path).values()) == [True, True, None]


@pytest.mark.parametrize("version", [1, 2])
def test_another_framing_is_refused(lesions, scans, path, tmp_path, capsys, version):
    lesions.add("scans", scans)
    lesions.add("centred", tmp_path / "lesions", pad=False)
    lesions.embed(workers=1)
    lesions.select("centred", "signs", save=path)
    if version == 1:
        # As if from another store, whose dataset had the name of a padded one here.
        write(path, path.read_text().replace('"dataset": "centred"', '"dataset": "lesions"'))
        as_version_1(path)
    assert len(lesions.predict("centred", path)) == 12
    for name in ("lesions", "scans"):
        with pytest.raises(LexiscopeError, match=r"fitted on images cropped .* \(--no-pad\)"):
            lesions.predict(name, path)
        lesions.evaluate("centred", "signs", shots="all", test_dataset=name)
        assert "expect poor results" in capsys.readouterr().err


def test_the_command_says_which_way_each_phrase_pushed(cli, embedded, path):
    assert (
        cli("select", "scans", "--set", "signs", "--method", "sparse", "--save", path).status == 0
    )
    _, _, phi = by_image(embedded, "scans", "test")
    shown = cli("predict", "scans", "--classifier", path, "--split", "test", "--explain", 7).out
    for text, values in phi.items():
        lines = np.array(shown.splitlines()[2:])
        assert f"more {text!r}" in lines[values.argmax()]
        assert f"less {text!r}" in lines[values.argmin()]
    assert cli("predict", "scans", "--classifier", path, "--output", path).status == 2
