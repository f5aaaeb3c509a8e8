"""Suspect labels and shortcuts, on vectors in which we know what is hidden."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from scipy.stats import mannwhitneyu
from sklearn.metrics import roc_auc_score

from lexiscope.queries.auditing import out_of_fold
from lexiscope.queries.auditing.evidence import case_weights, link, stratified_auc
from lexiscope.store.common.errors import LexiscopeError
from support.files import save

DIMENSIONS = 24


def shown(generator, values, strength=1.0):
    """A direction for each value."""
    names, codes = np.unique(values, return_inverse=True)
    return strength * generator.normal(size=(len(names), DIMENSIONS))[codes]


def noisy(generator, flags, share):
    return flags ^ (generator.random(len(flags)) < share)


def named(flags):
    return np.where(flags, "sick", "well")


@pytest.fixture
def simulate(store, tmp_path):
    def add(generator, signal, **columns):
        points = signal + generator.normal(size=signal.shape)
        points = (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)
        ids = [f"{number:04d}.png" for number in range(len(points))]
        table = pa.table({"image_id": ids, "vector": list(points), **columns})
        pq.write_table(table, tmp_path / "points.parquet")
        store.import_vectors("points", tmp_path / "points.parquet", model="external:points")

    return add


def findings(store, finding, dataset="points", **options):
    return [row for row in store.audit(dataset, **options).to_pylist() if row["finding"] == finding]


def suspects(store, **options):
    return [int(row["image_id"][:4]) for row in findings(store, "suspect_label", **options)]


def shortcuts(store, dataset="points"):
    return {row["column"]: row for row in findings(store, "shortcut", dataset)}


@pytest.mark.parametrize(
    ("classes", "share", "least"), [(8, 0.05, 0.9), (2, 0.05, 0.9), (2, 0.2, 0.8)]
)
def test_swapped_labels_are_the_top_suspects(store, simulate, monkeypatch, classes, share, least):
    monkeypatch.setattr(out_of_fold, "MAX_FITTED", 300)
    generator = np.random.default_rng(classes)
    truth = np.arange(600) % classes
    swapped = generator.choice(600, round(600 * share), replace=False)
    labels = truth.copy()
    labels[swapped] += generator.integers(1, classes, len(swapped))
    simulate(generator, shown(generator, truth), label=[f"c{n % classes}" for n in labels])
    rows = findings(store, "suspect_label")
    top = [int(row["image_id"][:4]) for row in rows[: len(swapped)]]
    assert np.isin(top, swapped).sum() >= least * len(swapped)
    assert len(rows) <= 1.2 * len(swapped)
    assert rows[0]["prediction"] == f"c{truth[top[0]]}" != rows[0]["label"]
    margins = [row["margin"] for row in rows]
    assert margins == sorted(margins)
    assert margins[-1] < 0


@pytest.mark.parametrize(("strength", "most"), [(0, 0), (0.15, 25)])
def test_a_hard_task_and_a_rare_class_have_few_suspects(store, simulate, strength, most):
    generator = np.random.default_rng(0)
    labels = np.r_[np.arange(490) % 4, [4] * 10]
    simulate(generator, shown(generator, labels, strength), label=[f"c{n}" for n in labels])
    found = suspects(store)
    assert len(found) <= most
    assert (labels[found] == 4).sum() <= 1


@pytest.mark.parametrize("link_by", ["group", "similarity"])
def test_a_patients_other_images_cannot_vouch_for_a_wrong_label(store, simulate, link_by):
    generator = np.random.default_rng(1)
    patients = np.r_[[0] * 40, np.arange(1, 161)]
    sick = patients % 2 == 0
    signal = 10 * (shown(generator, sick, 0.8) + shown(generator, patients))
    groups = {"group": patients.astype(str)} if link_by == "group" else {}
    simulate(generator, signal, label=named(sick ^ (patients == 0)), **groups)
    assert set(range(40)) <= set(suspects(store, similarity=None if groups else 0.98))


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_only_the_true_shortcuts_are_named(store, simulate, cli, seed):
    generator = np.random.default_rng(seed)
    sick = generator.random(600) < 0.4
    view, rare, sex = (noisy(generator, sick, share) for share in (0.3, 0.03, 0.5))
    age, subtype = 50 + 15 * sick + generator.normal(0, 15, 600), sick * 2 + sex
    signal = sum(shown(generator, values, 0.6) for values in (sick, view, rare, sex, age > 55))
    columns = {
        "view": np.where(view, "AP", "PA"),
        "marker": [True if has else None for has in rare],
        "age": age.round(),
        "sex": sex,  # readable, but no help
        "smoker": noisy(generator, sick, 0.2),  # readable only as the label is
        "code": sick.astype(int),
        "subtype": subtype,
        "second_reader": named(view),
        "ticket": np.argsort(np.argsort(view, kind="stable")),
        "note": [f"{flag} on day {number}" for number, flag in enumerate(view)],
    }
    columns |= {f"shuffled {number}": generator.permutation(view) for number in range(20)}
    simulate(generator, signal, label=named(sick), **columns)
    found = shortcuts(store)
    assert list(found) == ["marker", *sorted(["view", "age"], key=list(found).index)]
    row = found["view"]
    assert (row["value"], row["label"], row["within_labels"]) == ("AP", "sick", True)
    shares = row["share_in_label"], row["share_in_rest"]
    assert shares == pytest.approx((view[sick].mean(), view[~sick].mean()))
    assert (row["size"], row["crosses_splits"], row["conflicting_labels"]) == (1, False, False)
    outcome = cli("audit", "points")
    assert "Shortcuts: 3." in outcome.out
    assert "follow the label almost exactly: code, subtype;" in outcome.err
    assert not len(store.audit("points", copies_only=True))


def test_a_hospital_with_one_class_is_a_shortcut(store, simulate, cli):
    generator = np.random.default_rng(0)
    sick = np.arange(100) % 2 == 0
    simulate(generator, shown(generator, sick), label=named(sick), hospital=sick.astype(int))
    assert shortcuts(store)["hospital"]["within_labels"] is False
    assert "cannot be told apart" in cli("audit", "points").out


def test_patients_with_many_images_make_no_shortcut(store, simulate):
    generator = np.random.default_rng(0)
    patients = np.arange(900) // 30
    sick, *flags = generator.random((21, 30))[:, patients] < 0.5
    signal = shown(generator, patients) + sum(shown(generator, one) for one in (sick, *flags[:3]))
    columns = {f"flag {number}": one for number, one in enumerate(flags)}
    simulate(generator, signal, label=named(sick), group=patients.astype(str), **columns)
    assert not shortcuts(store)


def test_unfinished_layer_features_do_not_stop_the_audit(store, simulate, cli, monkeypatch):
    def refuse(*_):
        raise LexiscopeError("some have no layer features")

    monkeypatch.setattr(out_of_fold, "whole_layer_parts", refuse)
    generator, sick = np.random.default_rng(0), np.arange(60) % 2 == 0
    simulate(generator, shown(generator, sick), label=named(sick ^ (np.arange(60) == 7)))
    (row,) = store.audit("points").to_pylist()
    assert (row["image_id"], row["features"]) == ("0007.png", "vector")
    outcome = cli("audit", "points")
    assert "Suspect labels: 1." in outcome.out
    assert "Used the vectors alone, because some" in outcome.err


def test_concepts_stand_in_for_labels(store, simulate):
    generator = np.random.default_rng(0)
    fluid, mass = generator.random((2, 500)) < 0.4
    view = noisy(generator, fluid, 0.25)
    cells = [
        "|".join(["chest", "adult"] + ["fluid"] * int(a) + ["mass"] * int(b))
        for a, b in zip(fluid, mass, strict=True)
    ]
    signal = sum(shown(generator, flags) for flags in (fluid, mass, view))
    simulate(generator, signal, findings=cells, view=view, smoker=noisy(generator, mass, 0.2))
    assert [(row["column"], row["label"]) for row in store.audit("points").to_pylist()] == [
        ("view", "fluid")
    ]


@pytest.mark.parametrize("labels", [[None] * 12, ["a"] * 12, ["a"] * 9 + ["b"] * 3])
def test_too_few_labels_leave_the_other_findings(store, simulate, cli, labels):
    columns = {"label": pa.array(labels, pa.string()), "split": ["train", "test"] * 6}
    simulate(np.random.default_rng(0), np.zeros((12, 4)), group=list("aabcdefghijk"), **columns)
    outcome = cli("audit", "points")
    assert "group_across_splits" in outcome.out
    assert "Did not look for suspect labels or shortcuts" in outcome.err


@pytest.mark.slow
def test_the_source_the_size_and_a_mask_can_be_shortcuts(
    store, models, embed_quickly, tmp_path, cli
):
    generator = np.random.default_rng(0)
    mask = save(tmp_path / "mask.png", Image.new("L", (32, 32), 255))
    for label, side, colour in (("sick", 32, (200, 60, 60)), ("well", 40, (60, 60, 200))):
        rows = []
        for number in range(20):
            pixels = (colour + generator.integers(-40, 40, (side, side, 3))).astype(np.uint8)
            path = save(tmp_path / label / f"{label}{number}.png", Image.fromarray(pixels))
            rows.append(f"{path.name},{label},{mask if label == 'sick' else ''}")
        (tmp_path / label / "list.csv").write_text("\n".join(["path,label,mask", *rows]))
        store.add("two", tmp_path / label / "list.csv")
    embed_quickly(store)
    found = shortcuts(store, "two")
    assert found.keys() == {"source", "picture size", "has mask"}
    assert (found["picture size"]["value"], found["has mask"]["value"]) == ("32 × 32", "yes")
    shutil.rmtree(tmp_path / "well")
    outcome = cli("audit", "two")
    assert "Shortcuts: 2." in outcome.out
    assert "Cannot read 20 of 40 pictures" in outcome.err


@pytest.mark.parametrize("seed", range(3))
def test_the_auc_is_scikit_learns_and_repeating_an_image_adds_no_evidence(seed):
    generator = np.random.default_rng(seed)
    positive = generator.random(200) < 0.3
    scores, strata = generator.normal(size=200) + positive / 2, np.zeros(200, int)
    auc, p_value = stratified_auc(scores, positive, strata, np.ones(200))
    assert auc == pytest.approx(roc_auc_score(positive, scores))
    assert p_value > mannwhitneyu(scores[positive], scores[~positive], alternative="greater").pvalue
    cases = np.repeat(np.arange(200), generator.integers(1, 9, 200))
    repeated = stratified_auc(scores[cases], positive[cases], strata[cases], case_weights(cases))
    assert repeated == pytest.approx((auc, p_value))


def test_a_rare_class_and_rare_values_seldom_seem_linked():
    generator = np.random.default_rng(0)
    codes = np.repeat(np.arange(12), [5] * 10 + [100, 250])
    members = (generator.permutation(400) < 6 for _ in range(300))
    assert sum(link(codes, one, np.ones(400)).p_value < 0.01 for one in members) <= 3
