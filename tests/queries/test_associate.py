import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import lexiscope
from lexiscope import LexiscopeError
from lexiscope.queries import associate
from lexiscope.queries.data.variables import split_cells
from support.files import write_descriptors, write_table

COUNT = 90
PATIENTS = np.r_[np.arange(60), np.arange(15), np.arange(15)]
MARGINS = ["smooth", "rough - spiky&blurred", "rough - blurred", "rough - spiky", ""]
COLUMNS = {
    "View": np.array(["AP", "PA", "side"])[PATIENTS % 3],
    "margin": np.array(MARGINS)[np.arange(COUNT) % 5],
    "age": np.where(PATIENTS < 55, (PATIENTS * 7 % 50).astype(str), "unknown"),
    "grade": (PATIENTS % 4).astype(str),
    "site": np.full(COUNT, "here"),
    "name": np.char.add("n", np.arange(COUNT).astype(str)),
}
WORDS, CONTROLS = ["a", "b", "c"], [f"x{n}" for n in range(9)]


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """A store, and each phrase's similarities."""
    folder, generator = tmp_path_factory.mktemp("clinic"), np.random.default_rng(0)
    images, texts = (generator.normal(size=(count, 8)) for count in (COUNT, 12))
    images += texts[0] * (COLUMNS["View"] == "AP")[:, None]
    images, texts = (own / np.linalg.norm(own, axis=1, keepdims=True) for own in (images, texts))
    ids, patients = [f"{n:03d}" for n in range(COUNT)], [f"p{n}" for n in PATIENTS]
    records = zip(
        ids, patients, images.tolist(), *map(np.ndarray.tolist, COLUMNS.values()), strict=True
    )
    path = write_table(folder / "v.parquet", [("id", "patient_id", "vector", *COLUMNS), *records])
    phrases = [("descriptor", "vector"), *zip(WORDS + CONTROLS, texts.tolist(), strict=True)]
    store = lexiscope.open(folder / "store", quiet=True)
    store.import_vectors(
        "d", path, model="external:d", texts=write_table(folder / "t.parquet", phrases)
    )
    for name, members in (("words", WORDS), ("control", CONTROLS)):
        store.import_descriptors(write_descriptors(folder / f"{name}.json", members))
    return store, dict(zip(WORDS + CONTROLS, texts @ images.T, strict=True))


def test_each_figure_follows_from_the_vectors(clinic):
    store, similarities = clinic
    table = store.associate("d", "words", columns=["view", "margin", "age", "grade"])

    def strength(row, text):
        cells = COLUMNS[row["column"].replace("view", "View")]
        known = ~np.isin(cells, ["", "unknown"])
        cells, scores = cells[known], similarities[text][known]
        repeats = 6 // np.bincount(PATIENTS[known])[PATIENTS[known]]
        assert (row["images"], row["units"]) == (known.sum(), len(set(PATIENTS[known])))
        if row["value"] is None:
            return stats.spearmanr(cells.astype(int).repeat(repeats), scores.repeat(repeats))[0]
        has = [row["value"] in cell for cell in cells]
        return roc_auc_score(has, scores, sample_weight=repeats) - 0.5

    for row in table.to_pylist():
        own, metric = strength(row, row["descriptor"]), "auc" if row["value"] else "spearman"
        assert row[metric] == pytest.approx(own + 0.5 * (metric == "auc"))
        assert row[f"{metric}_low"] < row[metric] < row[f"{metric}_high"]
        if row["descriptor"] == "b":
            stronger = sum(abs(strength(row, text)) >= abs(own) - 1e-9 for text in CONTROLS)
            assert (row["control_rank"], row["controls"]) == (stronger + 1, 9)
    assert table["value"].to_pylist()[::3] == [
        *["AP", "PA", "side", "blurred", "rough", "smooth", "spiky"],
        *[None, None, "0", "1", "2", "3"],
    ]
    assert table["q_value"].to_pylist() == pytest.approx(
        stats.false_discovery_control(table["p_value"])
    )
    first = table.to_pylist()[0]
    assert (first["descriptor"], first["control_rank"], first["tests"]) == ("a", 1, 39)


def test_batches_change_nothing_and_a_control_string_is_not_its_own_rival(clinic, monkeypatch):
    store, _ = clinic
    whole = store.associate("d", "control", columns="age")
    assert whole["control_rank"].to_pylist() == list(range(1, 10))
    monkeypatch.setattr(associate, "_PAIRS_PER_READ", 5 * COUNT)
    monkeypatch.setattr(associate, "_PAIRS_PER_BATCH", 2 * COUNT)
    in_batches = store.associate("d", "control", columns="age").to_pylist()
    assert in_batches == [pytest.approx(row) for row in whole.to_pylist()]


def test_the_user_may_cut_numbers_or_keep_cells_whole(clinic):
    found = clinic[0].associate("d", descriptors="a", columns=["age:30", "margin:each"])
    expected = ["under 30", "30 or more", "unknown", *sorted(MARGINS[:4])]
    assert found["value"].to_pylist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "site"}, r"do not differ in 'site' \(here\)"),
        ({"columns": "name"}, "not an identifier"),
        ({"columns": "split"}, "none of these images has a value of 'split'"),
        ({"columns": "roundness"}, "none of these images has a value of 'roundness'"),
        ({"columns": "concepts"}, "has no concepts"),
        ({"columns": "veiw"}, "unknown column"),
        ({"columns": []}, "name one with --column"),
        ({"columns": "age", "set": None}, "give --set or --descriptor"),
    ],
)
def test_what_cannot_be_measured_is_refused(clinic, options, message):
    with pytest.raises(LexiscopeError, match=message):
        clinic[0].associate("d", **{"set": "words"} | options)


def test_cells_are_split_only_where_they_share_values():
    assert split_cells(["H&E", "PAS"]) == [["H&E"], ["PAS"]]
    assert split_cells(["a | b", "B;c", "x - y", "&"]) == [["a", "b"], ["B", "c"], ["x - y"], ["&"]]


def test_concepts_are_findings(annotated, cli, tmp_path, embed_quickly):
    annotated.import_descriptors(write_descriptors(tmp_path / "signs.json"))
    embed_quickly(annotated)
    found = annotated.associate("figures", "signs", columns=["concepts", "label"], splits="test")
    aucs = {(row["value"], row["descriptor"]): row["auc"] for row in found.to_pylist()}
    assert {value for value, _ in aucs} == {"is-ct", "is-mr", "left", "top", "ct", "mr"}
    assert aucs["is-ct", "even grey"] == aucs["ct", "even grey"]
    assert found["control_rank"].null_count == len(found)
    outcome = cli("associate", "figures", "--set", "signs", "--column", "findings")
    assert "32 of 64" in outcome.out
    assert "import builtin:control" in outcome.err


def test_shape_is_the_special_case_also_with_patients(lesions, tmp_path, embed_quickly):
    masks = sorted((tmp_path / "lesions").rglob("*_mask.png"))
    records = [(str(m).replace("_mask", ""), m, f"p{min(n, 8)}") for n, m in enumerate(masks)]
    lesions.add("some", write_table(tmp_path / "m.csv", [("path", "mask", "patient"), *records]))
    embed_quickly(lesions)
    general = lesions.associate("some", "signs", columns=["roundness", "rectangularity"])
    assert set(general["units"].to_pylist()) == {9}
    order = [("descriptor", "ascending"), ("spearman", "ascending")]
    special, general = (
        table.select(["descriptor", "spearman", "p_value"]).sort_by(order).to_pylist()
        for table in (lesions.shape("some", "signs"), general)
    )
    assert special == [pytest.approx(row) for row in general]
