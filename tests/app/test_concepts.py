import json
import shutil

import pytest
from PIL import Image

from lexiscope import LexiscopeError
from lexiscope.jobs.concepts.cnn import Network
from lexiscope.queries.concepts import predictor, study
from lexiscope.queries.concepts.methods import METHODS
from lexiscope.store.folder import StoreFolder
from lexiscope.store.writer import writing
from support.files import rows, save, value, write


def f1s(store, **options):
    table = store.concepts.evaluate("figures", **options)
    return dict(zip(table["method"].to_pylist(), table["f1"].to_pylist(), strict=True))


@pytest.mark.slow
def test_the_methods_beat_the_floor_and_modalities_help(annotated):
    snapshot = StoreFolder(annotated.path).latest().number
    pooled, apart = f1s(annotated), f1s(annotated, by_modality=True)
    assert pooled["frequent"] < min(pooled["knn"], pooled["ridge"])
    assert max(pooled.values()) < 0.95
    assert min(apart["knn"], apart["ridge"]) > 0.95
    assert StoreFolder(annotated.path).latest().number == snapshot


@pytest.mark.parametrize("method", ["frequent", "knn", "ridge"])
def test_a_submission_is_in_the_official_layout_and_scores_as_evaluated(
    cli, annotated, tmp_path, method
):
    path, truth = tmp_path / "submission.csv", tmp_path / "test.csv"
    assert cli("concepts", "predict", "figures", "--method", method, "--output", path).status == 0
    header, *lines = (line.split(",") for line in path.read_text().splitlines())
    assert header == ["ID", "CUIs"]
    assert [name for name, _ in lines] == [f"test{n}" for n in reversed(range(16))]
    assert all(set(own.split(";")) <= {"scan", "is-ct", "is-mr", "top", "left"} for _, own in lines)
    (row,) = annotated.concepts.evaluate("figures", method=method).to_pylist()
    (scored,) = json.loads(cli("concepts", "score", path, truth, "--format", "json").out)
    assert scored["f1"] == pytest.approx(row["f1"])
    assert row["f1_low"] < row["f1"] < row["f1_high"]

    by_sql = rows(
        annotated,
        """WITH each AS (
            SELECT image_id, any_value(modality) AS modality,
                2 * count(c.concept || p.concept) / (count(c.concept) + count(p.concept)) AS f1
            FROM (FROM concepts WHERE split = 'test') c FULL JOIN predictions p
            USING (image_id, concept) GROUP BY image_id)
        SELECT modality, count(*), avg(f1) FROM each GROUP BY ALL ORDER BY ALL""",
    )
    assert [tuple(own.values()) for own in row["modalities"]] == [
        (name, count, pytest.approx(f1)) for name, count, f1 in by_sql
    ]


@pytest.mark.slow
def test_a_large_dataset_is_sampled_and_says_so(annotated, cli, monkeypatch):
    def counts(**options):
        (row,) = annotated.concepts.evaluate("figures", method="ridge", **options).to_pylist()
        return row["train_images"], row["test_images"], row["unsampled_images"], row["f1"]

    def predicted():
        return annotated.concepts.predict("figures", method="knn", all_images=True)

    whole, at_once = counts(), predicted()
    monkeypatch.setattr(study, "MAX_TRAINED", 20)
    monkeypatch.setattr(study, "MAX_SCORED", 10)
    monkeypatch.setattr(predictor, "_PREDICTED_AT_ONCE", 5)
    monkeypatch.setitem(METHODS, "ridge", METHODS["ridge"]._replace(tuned_on=12))
    assert counts()[:3] == (20, 10, whole[0] + whole[1] - 30)
    assert counts(all_images=True) == whole
    assert predicted()["CUIs"] == at_once["CUIs"]
    run = cli("concepts", "predict", "figures", "--method", "frequent", "--format", "json")
    assert len(json.loads(run.out)) == 16
    assert f"Using a random 20 of the {whole[0]} training images" in run.err


@pytest.mark.slow
def test_the_test_concepts_change_no_prediction(annotated, tmp_path):
    def predictions():
        return [
            annotated.concepts.predict("figures", method=m) for m in ("frequent", "knn", "ridge")
        ]

    before, truth = predictions(), tmp_path / "test.csv"
    write(truth, truth.read_text().replace("top", "other").replace("scan;", ""))
    annotated.add("figures", tmp_path / "figures")
    assert predictions() == before


def test_fixed_settings_and_the_neighbours_behind_a_vote(annotated):
    nearest = annotated.neighbours("figures", "test3", splits="train", top=3)[
        "image_id"
    ].to_pylist()
    table = annotated.concepts.predict(
        "figures", method="knn", neighbours=3, unweighted=True, threshold=2 / 3
    )
    (row,) = (row for row in table.to_pylist() if row["ID"] == "test3")
    voted = (
        f"SELECT concept FROM concepts WHERE image_id IN {nearest} GROUP BY 1 HAVING count(*) > 1"
    )
    assert (row["neighbours"], set(row["concepts"])) == (
        nearest,
        {c for (c,) in rows(annotated, voted)},
    )
    table = annotated.concepts.predict("figures", method="frequent", top=1)
    assert set(table["CUIs"].to_pylist()) == {"scan"}


@pytest.mark.slow
def test_layer_features_are_used_where_the_model_has_them_and_a_result_says_so(
    annotated, models, cli
):
    def predicted(**options):
        table = annotated.concepts.predict("figures", method="ridge", **options)
        stored = value(
            annotated, "SELECT DISTINCT settings FROM predictions WHERE model = 'tiny/a'"
        )
        return table["scores"].to_pylist(), json.loads(stored)["features"]

    def features(**options):
        return annotated.concepts.evaluate("figures", bootstrap=0, **options)[
            "features"
        ].to_pylist()

    (layered, first), (plain, second) = predicted(), predicted(layers=False)
    assert (first, second) == ("vector and layers", "vector")
    assert layered != plain
    assert features(neighbours=3) == [None, "vector", "vector and layers"]
    models.recipe_parts = ()
    annotated.embed("tiny/b", workers=1)
    assert features(method="ridge", model="tiny/b") == ["vector"]
    shown = cli("concepts", "evaluate", "figures", "--method", "knn", "--model", "tiny/a").out
    assert "vector and layers" in shown


@pytest.mark.slow
def test_what_is_left_out_is_counted_and_a_submission_lacks_no_image(annotated, tmp_path):
    root = tmp_path / "figures"
    shutil.copy(root / "test/ct/test0.png", root / "train/ct/train0.png")
    write(root / "test/mr/test1.png", "spoilt")
    for name in ("train/ct/bare", "test/pet/bare2", "test/ct/empty"):
        save(root / f"{name}.png")
    write(tmp_path / "test.csv", (tmp_path / "test.csv").read_text() + "\nempty,")
    annotated.add("figures", root)
    annotated.embed(workers=1)
    (row,) = annotated.concepts.evaluate("figures", method="knn").to_pylist()
    kinds = ("train", "test", "leaked", "failed", "unannotated")
    assert [row[f"{kind}_images"] for kind in kinds] == [47, 15, 1, 1, 2]
    assert row["images_without_concepts"] == 1

    table = annotated.concepts.predict("figures", method="knn", by_modality=True)
    by_id = {row["ID"]: row for row in table.to_pylist()}
    assert (len(by_id), by_id["test1"]["CUIs"]) == (18, "")
    trained_on = [json.loads(by_id[name]["settings"])["trained_on"] for name in ("test2", "bare2")]
    assert trained_on == ["ct", "all modalities"]
    order = write(tmp_path / "order.txt", "ID\ntest5.png\nbare2\n")
    table = annotated.concepts.predict("figures", method="frequent", order=order)
    assert table["ID"].to_pylist() == ["test5", "bare2"]
    with pytest.raises(LexiscopeError, match="'train5', which is not in split 'test'"):
        annotated.concepts.predict("figures", method="knn", order=write(order, "train5"))


def test_stored_predictions_are_replaced_and_go_with_their_image(annotated, tmp_path):
    count = "SELECT count(*) FROM predictions"
    for top, method in ((3, "frequent"), (2, "frequent"), (1, "knn")):
        annotated.concepts.predict("figures", method=method, top=top)
    assert value(annotated, count) == 16 * 3
    save(tmp_path / "figures/test/ct/test0.png")
    annotated.add("figures", tmp_path / "figures")
    assert value(annotated, count) == 15 * 3


@pytest.mark.slow
def test_the_cnn_learns_and_is_stored_scored_and_drawn(annotated, tmp_path):
    options = {"method": "cnn", "input_size": 46, "epochs": 60, "by_modality": False}
    assert (
        f1s(annotated, feature_maps=tmp_path / "maps", **options)["cnn"]
        > f1s(annotated)["frequent"]
    )
    sheets = sorted((tmp_path / "maps").iterdir())
    assert [Image.open(sheet).size for sheet in sheets] == [(1038, 258)] * 4 + [(1038, 518)] * 4
    assert len(Image.open(sheets[0]).getcolors()) > 50
    assert value(annotated, "SELECT min(score) FROM predictions WHERE method = 'cnn'") > 0.5

    shutil.rmtree(tmp_path / "figures")  # so nothing can be trained again
    table = annotated.concepts.predict("figures", **options)
    assert all(
        ("top" in row["concepts"]) == (int(row["ID"][4:]) // 2 % 2) for row in table.to_pylist()
    )
    with pytest.raises(LexiscopeError, match="needs the image files"):
        annotated.concepts.predict("figures", **options | {"seed": 1})


@pytest.mark.slow
def test_by_default_each_modality_has_its_own_seeded_cnn(annotated, tmp_path):
    options = {"method": "cnn", "input_size": 46, "epochs": 1, "feature_maps": tmp_path / "maps"}
    first, again = (annotated.concepts.predict("figures", **options) for _ in range(2))
    assert first.equals(again)
    for row in first.to_pylist():
        own = "mr" if "/mr/" in row["image_id"] else "ct"
        assert json.loads(row["settings"])["trained_on"] == own
        assert {"is-ct", "is-mr"} & set(row["concepts"]) <= {f"is-{own}"}


@pytest.mark.slow
def test_the_network_is_the_papers():
    weights = [tuple(p.shape) for p in Network(600, 5).parameters() if p.ndim > 1]
    assert weights == [(16, 3, 3, 3), (16, 16, 3, 3), (32, 16, 3, 3), (32, 32, 3, 3), (5, 39200)]


def test_a_busy_store_is_met_before_any_training_and_can_still_be_evaluated(annotated):
    with writing(StoreFolder(annotated.path)):
        assert f1s(annotated, method="frequent")
        with pytest.raises(LexiscopeError, match="is writing"):
            f1s(annotated, method="cnn", epochs=10**6)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--method", "svm"], 2, "choose from: frequent, knn, ridge, cnn"),
        (["--method", "ridge", "--neighbours", 3], 2, "--neighbours is for knn"),
        (["--method", "cnn", "--input-size", 45], 2, "from 46"),
        (["--threshold", 0], 2, "--threshold must be"),
        (["--top", 101], 2, "--top must be"),
        (["--test-split", "train"], 2, "nothing may be fitted"),
        (["--test-split", "valid"], 1, "unknown split 'valid'"),
    ],
)
def test_a_mistake_is_named(cli, annotated, arguments, status, message):
    outcome = cli("concepts", "evaluate", "figures", *arguments)
    assert outcome.status == status
    assert message in outcome.err


def test_predictions_cannot_overwrite_the_truth(cli, annotated, tmp_path):
    truth = (tmp_path / "test.csv").read_text()
    outcome = cli(
        "concepts", "predict", "figures", "--method", "knn", "--output", tmp_path / "test.csv"
    )
    assert (outcome.status, (tmp_path / "test.csv").read_text()) == (2, truth)


def test_a_model_chosen_by_the_test_label_is_pointed_out(cli, annotated):
    for choice, count in (("--pooled", 0), ("--by-modality", 1)):
        outcome = cli("concepts", "evaluate", "figures", "--method", "frequent", choice)
        assert outcome.err.count("label (ct, mr) chooses its frequent model") == count
