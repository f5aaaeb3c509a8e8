import json
import random
import sys
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

from lexiscope import LexiscopeError, UsageError
from lexiscope.queries.classify import methods
from lexiscope.queries.stats.cutoffs import choose_cutoff
from support.files import TRIO, by_image, manifest_of, save, write, write_descriptors

METHODS = methods.method_names()
PHRASES = [f"phrase {number}" for number in range(30)]


@pytest.fixture
def banked(embedded, tmp_path):
    embedded.import_descriptors(write_descriptors(tmp_path / "plain.json", PHRASES))
    embedded.embed(workers=1)
    return embedded


def check_figures(row, labels, scores, predicted):
    aucs = [roc_auc_score(labels == name, own) for name, own in scores.items()]
    assert (row["accuracy"], row["balanced_accuracy"], row["auc"]) == pytest.approx(
        (
            accuracy_score(labels, predicted),
            balanced_accuracy_score(labels, predicted),
            np.mean(aucs),
        )
    )
    assert (row["positive"], row["sensitivity"], row["classes"]) == (None, None, list(TRIO))


def test_of_several_classes_the_highest_zero_shot_score_wins(three_classes):
    labels, _, phi = by_image(three_classes, "three", "test")
    means = {name: np.mean([phi[text] for text in texts], axis=0) for name, texts in TRIO.items()}
    scores = {name: own - (sum(means.values()) - own) / 2 for name, own in means.items()}
    predicted = np.array(list(TRIO))[np.argmax(list(means.values()), axis=0)]
    (row,) = three_classes.evaluate("three", "trio", shots=0).to_pylist()
    check_figures(row, labels, scores, predicted)


def by_selection(name, train, images):
    labels, _, phi = train
    score = 0
    for sign, own in ((1, labels == name), (-1, labels != name)):
        texts = [t for other, ts in TRIO.items() for t in ts if (other == name) == (sign == 1)]
        gaps = np.array([max(0, phi[t][own].mean() - phi[t][~own].mean()) for t in texts])
        weights = gaps if gaps.any() else None
        score += sign * np.average([images[2][t] for t in texts], axis=0, weights=weights)
    return score


def by_discriminant(name, train, images):
    sides = train[1][train[0] == name], train[1][train[0] != name]
    scatter = sum(np.cov(side, rowvar=False) * (len(side) - 1) for side in sides)
    ridge = np.trace(scatter) / (len(train[1]) - 1) * np.eye(len(scatter))
    return images[1] @ np.linalg.solve(scatter + ridge, sides[0].mean(0) - sides[1].mean(0))


@pytest.mark.parametrize(
    ("method", "plain"), [("selection", by_selection), ("discriminant", by_discriminant)]
)
def test_each_of_several_classes_is_fitted_against_the_rest(three_classes, method, plain):
    train, test = (by_image(three_classes, "three", split) for split in ("train", "test"))
    scores, margins = {}, []
    for name in TRIO:
        drawn, scores[name] = plain(name, train, train), plain(name, train, test)
        margins.append((scores[name] - choose_cutoff(drawn, train[0] == name)) / drawn.std())
    (row,) = three_classes.evaluate("three", "trio", method=method, shots="all").to_pylist()
    check_figures(row, test[0], scores, np.array(list(TRIO))[np.argmax(margins, axis=0)])


def test_with_as_many_phrases_as_dimensions_sparse_is_the_discriminant(banked):
    table = banked.evaluate("scans", "plain", method="discriminant,sparse", shots="0,3", phrases=12)
    whole, said = table.to_pylist()
    assert (said["auc"], said["accuracy"]) == pytest.approx((whole["auc"], whole["accuracy"]))
    assert 11 < said["kept_positive"] + said["kept_negative"] <= 12
    assert (whole["kept_positive"], whole["phrases"], whole["shots"]) == (None, None, "3")


def test_sparse_pools_what_the_glob_matches_and_lists_signed_weights(banked):
    table = banked.evaluate("scans", "*", method=["selection", "sparse"], shots=2, runs=2)
    assert table["set_name"].to_pylist() == ["signs", "*"]
    picked = banked.select("scans", "*", method="sparse").to_pylist()
    assert {row["descriptor"] in PHRASES for row in picked} == {True, False}
    assert all(row["class"] == ("sick" if row["weight"] > 0 else "well") for row in picked)
    assert len(picked) == 10


def test_without_a_set_of_classes_the_labels_are_the_classes(banked, capsys):
    def positive(sets, **options):
        table = banked.evaluate("scans", sets, method="discriminant", shots=1, runs=1, **options)
        return table["positive"][0].as_py()

    assert [positive(None), positive("plain", positive="sick")] == ["WELL", "SICK"]
    assert positive(["plain", "signs"]) == "sick"
    assert capsys.readouterr().err.count("No set names the positive class, so it is WELL") == 1


def test_selection_gives_a_classless_descriptor_to_the_class_that_it_fits(banked):
    labels, _, phi = by_image(banked, "scans", "train")
    for row in banked.select("scans", "plain").to_pylist():
        own = labels == row["class"].lower()
        gap = phi[row["descriptor"]][own].mean() - phi[row["descriptor"]][~own].mean()
        assert row["score"] == pytest.approx(gap / 2)
        assert row["kept"]


def test_unlabelled_training_images_are_used_and_change_no_draw(banked, scans):
    def figures():
        table = banked.evaluate("scans", "plain", method=METHODS, shots=3, runs=4)
        return {row["method"]: row for row in table.to_pylist()}

    before = figures()
    for number in range(5):
        save(scans / f"train/{number}.png")
    save(scans / "valid/elsewhere.png")
    banked.add("scans", scans, layout="split-class")
    assert banked.evaluate("scans", "signs", shots=1, runs=1)["unlabelled_images"][0].as_py() == 5
    with pytest.raises(LexiscopeError, match="5 images not yet embedded"):
        figures()
    banked.embed(workers=1)
    for name, row in figures().items():
        uses_them = name in ("sparse", "propagated", "probe")
        assert (row["train_images"], row["background_images"]) == (16, 21 * uses_them)
        if name != "probe":  # its AUC is 1 either way
            assert (row["auc"] != before[name]["auc"]) == uses_them


def fitted(store, dataset, set_name, tmp_path):
    """Every weight, cut-off and chosen subset."""
    found = []
    for shots in (3, "all"):
        for name in METHODS:
            store.select(dataset, set_name, method=name, shots=shots, save=tmp_path / "c.json")
            found.append(json.loads((tmp_path / "c.json").read_text())["rules"])
    for shots in (0, 3):
        for design in ("forward", "subsets"):
            table = store.ablate(dataset, set_name, design=design, shots=shots, sizes=4)
            found.append(table.select(["members", "member_classes", "train_auc"]).to_pylist())
    return found


def shuffle_labels(split, records):
    own = [record for record in records if record[2] == split]
    labels = random.Random(0).sample([record[1] for record in own], len(own))
    for record, label in zip(own, labels, strict=True):
        record[1] = label
    return records


@pytest.mark.parametrize(
    ("fixture", "folder", "set_name"),
    [("embedded", "scans", "signs"), ("three_classes", "three", "trio")],
)
@pytest.mark.slow
def test_the_test_labels_change_nothing_that_is_fitted(
    request, tmp_path, fixture, folder, set_name
):
    store = request.getfixturevalue(fixture)
    found, aucs = {}, {}
    for split in ("neither", "test", "train"):
        store.add(split, manifest_of(tmp_path / folder, partial(shuffle_labels, split)))
        found[split] = fitted(store, split, set_name, tmp_path)
        aucs[split] = store.evaluate(split, set_name, shots="all")["auc"][0].as_py()
    assert found["test"] == found["neither"]
    assert aucs["test"] != aucs["neither"]
    assert all(a != b for a, b in zip(found["train"], found["neither"], strict=True))


def test_a_new_file_is_a_new_method(embedded, tmp_path, monkeypatch, request):
    source = """
from lexiscope.queries.classify.classifier import DecisionFunction
from lexiscope.queries.classify.methods import Method

def prepare(training):
    vectors = training.images.vectors
    return lambda draw: DecisionFunction(direction=vectors[draw.rows][draw.positive].mean(axis=0))

METHOD = Method(prepare, descriptors="none")
"""
    folder = write(tmp_path / "more/centroid.py", source).parent
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(folder)])
    request.addfinalizer(lambda: sys.modules.pop(f"{methods.__name__}.centroid"))
    train, test = (by_image(embedded, "scans", split) for split in ("train", "test"))
    expected = roc_auc_score(test[0] == "sick", test[1] @ train[1][train[0] == "sick"].mean(0))
    table = embedded.evaluate("scans", "signs", method="centroid", shots="all")
    assert table["auc"].to_pylist() == [pytest.approx(expected)]


@pytest.mark.parametrize(
    ("sets", "options", "message"),
    [
        ("signs", {"method": "sparse", "shots": 0}, "zero"),
        ("plain", {"shots": 0}, "classes"),
        ("plain", {"sensitivity": 0.9}, "needs --positive"),
        (None, {"method": "sparse"}, "needs descriptors"),
        ("signs", {"phrases": 5}, "no effect on selection"),
        ("signs", {"method": "sparse", "phrases": 0}, "from 1 to 200"),
        ("signs", {"method": []}, "at least one"),
    ],
)
def test_what_a_method_cannot_do_is_refused(banked, sets, options, message):
    for verb in (banked.evaluate, banked.select):
        with pytest.raises(UsageError, match=message):
            verb("scans", sets, **options)


def test_a_required_rate_needs_two_classes(three_classes):
    with pytest.raises(UsageError, match="need two classes"):
        three_classes.evaluate("three", "trio", sensitivity=0.9)
