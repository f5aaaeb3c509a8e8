"""The real model on the public datasets, against an independent implementation's figures.

The larger splits take minutes to embed, so they are used only with LEXISCOPE_TEST_FULL=1.
"""

import json
import math
import os
from pathlib import Path

import pytest

import lexiscope
from lexiscope.queries.data.cohorts import Identities
from lexiscope.render.text import by_statistic
from support.files import import_sets, rows

pytestmark = [pytest.mark.real_data, pytest.mark.real_model]

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
FULL = os.environ.get("LEXISCOPE_TEST_FULL") == "1"
RUNS = 1000
ONLY_FULL = pytest.mark.skipif(not FULL, reason="LEXISCOPE_TEST_FULL=1")
TRAINED_DATASETS = [
    "breast-ultrasound",
    pytest.param("chest-xray", marks=ONLY_FULL),
]


@pytest.fixture(scope="module")
def real(real_data, tmp_path_factory):
    store = lexiscope.open(tmp_path_factory.mktemp("real"))
    store.add("breast-ultrasound", real_data / "breast-ultrasound/manifest.csv", pad=False)
    if FULL:
        store.add("chest-xray", real_data / "chest-xray")
        folder = real_data / "radiology-concepts"
        concepts = [folder / f"{split}_concepts.csv" for split in ("train", "valid")]
        store.add("radiology", folder, concepts=concepts, metadata=folder / "modalities.csv")
    else:
        store.add("chest-xray", real_data / "chest-xray/test", split="test")
    for name in ("breast-ultrasound", "chest-xray"):
        store.import_descriptors(f"builtin:{name}")
    store.import_descriptors("builtin:bank")
    assert store.embed(REFERENCE["model"], fp32=True)["failed"].to_pylist() == [0]
    return store


def test_the_authors_workbook_gives_the_manifests_vectors(real, real_data):
    folder = real_data / "breast-ultrasound"
    counts = real.add(
        "workbook",
        folder / "clinical.xlsx",
        root=folder / "images",
        mask_column="Mask_tumor_filename",
        pad=False,
    )
    assert counts.select(["label", "images", "with_mask"]).to_pydict() == {
        "label": ["benign", "malignant", "normal"],
        "images": [154, 98, 4],
        "with_mask": [154, 98, 0],
    }
    assert real.embed(fp32=True)["images"].to_pylist() == [4]
    query = """SELECT path, label, vector FROM images NATURAL JOIN image_vectors
        WHERE dataset = '{}' AND label != 'normal' ORDER BY path"""
    from_workbook = rows(real, query.format("workbook"))
    assert len(from_workbook) == 252
    assert from_workbook == rows(real, query.format("breast-ultrasound"))


def check_single_run(row, expected):
    assert row["auc"] == pytest.approx(expected["auc"], abs=0.002)
    assert row["accuracy"] == pytest.approx(expected["accuracy"], abs=2 / row["test_images"] + 5e-5)


@pytest.mark.parametrize(("name", "images"), [("breast-ultrasound", 83), ("chest-xray", 624)])
def test_zero_shot(real, name, images):
    (row,) = real.evaluate(name, name, shots=0).to_pylist()
    assert row["test_images"] == images
    check_single_run(row, REFERENCE[name]["zero_shot"])


@pytest.mark.parametrize("name", TRAINED_DATASETS)
def test_selection_on_all_of_the_training_split(real, name):
    (row,) = real.evaluate(name, name, shots="all").to_pylist()
    expected = REFERENCE[name]["selection_on_all_of_train"]
    check_single_run(row, expected)
    assert [row["kept_positive"], row["kept_negative"]] == expected["kept_positive_negative"]


@pytest.mark.parametrize("shots", [1, 10, 20])
@pytest.mark.parametrize("method", ["selection", "discriminant"])
@pytest.mark.parametrize("name", TRAINED_DATASETS)
def test_means_over_draws(real, name, method, shots):
    (row,) = real.evaluate(
        name, name, method=method, shots=shots, runs=RUNS, bootstrap=0
    ).to_pylist()
    expected = REFERENCE[name][f"{method}_{shots}_shot_mean_of_1000"]
    for metric in ("accuracy", "auc"):
        spread = expected[f"{metric}_sd"]
        tolerance = 4 * spread * math.sqrt(1 / RUNS + 1 / 1000)
        assert row[metric] == pytest.approx(expected[metric], abs=tolerance)
        assert row[f"{metric}_sd"] == pytest.approx(spread, rel=0.25)


@pytest.mark.parametrize("name", TRAINED_DATASETS)
def test_a_few_phrases_of_the_bank_come_near_the_discriminant(real, name):
    table = real.compare(name, "bank", method="discriminant,sparse,propagated", shots=20)
    gaps = [row["difference"] for row in table.to_pylist() if row["metric"] == "auc"]
    assert len(gaps) == 2
    assert min(gaps) > -0.025


@pytest.mark.parametrize("name", TRAINED_DATASETS)
def test_variability_of_five_sets_of_four(real, real_data, name, tmp_path):
    published = json.loads((real_data / f"descriptors/{name}.json").read_text())
    fifths = [{c: texts[at : at + 4] for c, texts in published.items()} for at in range(0, 20, 4)]
    import_sets(real, tmp_path, f"{name} fifths", fifths)
    found = by_statistic(real.variability(name, f"{name} fifths/*"))
    for statistic, expected in REFERENCE[name]["five_sets_of_four_on_all_images"].items():
        values = [row["value"] for row in found[statistic]]
        assert values == pytest.approx(expected if statistic == "auc" else [expected], abs=0.002)


@ONLY_FULL
@pytest.mark.parametrize(
    ("baseline", "options"),
    [
        ("three_most_frequent_f1", {"method": "frequent", "top": 3}),
        ("nearest_neighbour_f1", {"method": "knn", "neighbours": 1}),
        (
            "at_least_6_of_15_neighbours_f1",
            {"method": "knn", "neighbours": 15, "unweighted": True, "threshold": 0.4},
        ),
    ],
)
def test_the_plain_concept_baselines(real, baseline, options, monkeypatch):
    # The reference left only identical bytes out of training.
    identities = Identities.of
    monkeypatch.setattr(Identities, "of", lambda rows: identities(rows)._replace(clusters=[]))
    (row,) = real.concepts.evaluate("radiology", test_split="valid", **options).to_pylist()
    assert row["f1"] == pytest.approx(REFERENCE["radiology-concepts"][baseline], abs=0.002)


@ONLY_FULL
def test_tuned_concept_methods_beat_the_plain_ones(real):
    table = real.concepts.evaluate("radiology", method="knn,ridge", test_split="valid")
    assert min(table["f1"].to_pylist()) > 0.66


@ONLY_FULL
def test_the_audit_finds_the_chest_sets_identical_files(real):
    rows = real.audit("chest-xray", copies_only=True).to_pylist()
    assert len({row["cluster"] for row in rows if row["finding"] == "identical"}) == 30
    assert not any(row["crosses_splits"] for row in rows)


def test_shape(real):
    rows = real.shape("breast-ultrasound").to_pylist()
    for feature in ("roundness", "rectangularity"):
        found = {row["descriptor"]: row["spearman"] for row in rows if row["feature"] == feature}
        expected = REFERENCE["breast-ultrasound"][f"spearman_with_{feature}"]
        assert found == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("name", ["breast-ultrasound", "chest-xray"])
def test_the_built_in_sets_are_the_published_ones(real_data, store, name):
    store.import_descriptors(f"builtin:{name}")
    pairs = store.sql("SELECT class, descriptor FROM descriptors ORDER BY position").to_pylist()
    published = json.loads((real_data / f"descriptors/{name}.json").read_text())
    assert pairs == [{"class": c, "descriptor": t} for c, texts in published.items() for t in texts]
