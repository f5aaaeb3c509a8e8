import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from lexiscope import LexiscopeError
from lexiscope.queries.ablation import designs
from lexiscope.queries.ablation.summary import summarise
from lexiscope.queries.stats.sampling import draws
from support.files import DESCRIPTORS, TRIO, by_image, import_sets, write_descriptors

PAIRS = {(name, text) for name, texts in DESCRIPTORS.items() for text in texts}


@pytest.fixture
def controlled(embedded):
    embedded.import_descriptors("builtin:control")
    embedded.embed(workers=1)
    return embedded


def pairs(row):
    return list(zip(map(str.lower, row["member_classes"]), row["members"], strict=True))


def plain_aucs(store, shots):
    """A function from a subset to its two AUCs, written straight from the definitions."""
    (labels, _, phi), (test_labels, _, test_phi) = (
        by_image(store, "scans", split) for split in ("train", "test")
    )
    drawn = next(draws(1 * (labels == "well"), shots or "all", 1, seed=0, replace=False))
    labels, phi = labels[drawn], {text: values[drawn] for text, values in phi.items()}

    def score(members, similarities):
        total = 0
        for sign, name in ((1, "sick"), (-1, "well")):
            texts, own = [text for side, text in members if side == name], labels == name
            gaps = [max(0, phi[text][own].mean() - phi[text][~own].mean()) for text in texts]
            if texts:
                weights = gaps if shots and any(gaps) else None
                total += sign * np.average([similarities[t] for t in texts], 0, weights)
        return total

    return lambda members: (
        roc_auc_score(labels == "sick", score(members, phi)),
        roc_auc_score(test_labels == "sick", score(members, test_phi)),
    )


@pytest.mark.parametrize("shots", [0, 3, "all"])
@pytest.mark.slow
def test_every_design_gives_the_aucs_of_the_members_that_it_lists(controlled, shots):
    plain = plain_aucs(controlled, shots)
    whole = controlled.evaluate("scans", "signs", shots=shots, runs=1)["auc"][0].as_py()
    for design, options, count in [
        ("leave-one-out", {}, 7),
        ("single", {}, 7),
        ("subsets", {"subsets": 9, "sizes": "1,2,5"}, 27),
        ("forward", {"sizes": 5}, 5),
        ("control", {"subsets": 9}, 9),
    ]:
        rows = controlled.ablate(
            "scans", "signs", design=design, shots=shots, **options
        ).to_pylist()
        assert [row["subset"] for row in rows] == list(range(1, count + 1))
        for row in rows:
            members, subject = pairs(row), (row["class"], row["descriptor"])
            assert (row["train_auc"], row["test_auc"]) == pytest.approx(plain(members))
            assert (row["set_test_auc"], row["size"]) == (pytest.approx(whole), len(set(members)))
            if design == "leave-one-out":
                assert PAIRS - set(members) == {subject}
            elif design == "control":
                assert sorted(row["member_classes"]) == sorted(name for name, _ in PAIRS)
                assert len(set(row["members"]) - {text for _, text in PAIRS}) == 7
            elif design != "subsets":
                assert members[-1] == subject


@pytest.mark.parametrize("shots", [0, 4])
def test_forward_adds_the_best_by_training_auc(embedded, shots):
    plain, chosen = plain_aucs(embedded, shots), []
    for row in embedded.ablate("scans", "signs", design="forward", shots=shots).to_pylist():
        best = max(plain([*chosen, pair])[0] for pair in PAIRS - set(chosen))
        assert (pairs(row)[:-1], row["train_auc"]) == (chosen, pytest.approx(best))
        chosen = pairs(row)
    assert set(chosen) == PAIRS


@pytest.mark.parametrize("shots", [0, 3])
def test_with_several_classes_a_subset_scores_as_that_set_would(three_classes, tmp_path, shots):
    options = {"design": "subsets", "subsets": 4, "sizes": 5, "shots": shots}
    rows = three_classes.ablate("three", "trio", **options).to_pylist()
    sets = [{c: [t for side, t in pairs(row) if side == c] for c in TRIO} for row in rows]
    import_sets(three_classes, tmp_path, "subset", sets)
    expected = three_classes.evaluate("three", "subset/*", shots=shots, runs=1)["auc"].to_pylist()
    assert [row["test_auc"] for row in rows] == pytest.approx(expected)


def test_a_classless_set_takes_its_classes_from_the_draw(controlled):
    plain = plain_aucs(controlled, 3)
    table = controlled.ablate("scans", "control", design="subsets", shots=3, subsets=5)
    for row in table.to_pylist():
        assert (row["train_auc"], row["test_auc"]) == pytest.approx(plain(pairs(row)))


def test_runs_are_evaluates_draws_and_share_their_subsets(embedded):
    table = embedded.ablate("scans", "signs", design="subsets", shots=2, runs=5, subsets=3)
    assert table["run"].to_pylist() == np.repeat(range(1, 6), 3).tolist()
    assert table["members"].to_pylist() == table["members"].to_pylist()[:3] * 5
    expected = embedded.evaluate("scans", "signs", shots=2, runs=5)["auc"][0].as_py()
    assert np.mean(table["set_test_auc"]) == pytest.approx(expected)


def test_the_blocks_change_nothing_and_the_seed_does(embedded, monkeypatch):
    def ablated(**options):
        return embedded.ablate("scans", "signs", design="subsets", subsets=50, **options)

    whole = ablated()
    monkeypatch.setattr(designs, "_MAX_BLOCK_SUBSETS", 7)
    assert ablated().equals(whole)
    assert not ablated(seed=1)["members"].equals(whole["members"])


def test_effects_and_the_digest_are_those_of_the_rows(embedded, monkeypatch):
    monkeypatch.setattr(designs, "_MAX_BLOCK_SUBSETS", 16)
    options = {"design": "subsets", "subsets": 40, "sizes": [3, 4], "shots": 2, "runs": 2}
    table = embedded.ablate("scans", "signs", **options)
    effects = embedded.ablate("scans", "signs", effects=True, **options).to_pylist()
    assert len(effects) == 14
    for effect in effects:
        rows = [row for row in table.to_pylist() if row["size"] == effect["size"]]
        holds = np.array([effect["descriptor"] in row["members"] for row in rows])
        for split in ("train", "test"):
            aucs = np.array([row[f"{split}_auc"] for row in rows])
            assert effect[f"{split}_effect"] == pytest.approx(
                aucs[holds].mean() - aucs[~holds].mean()
            )

    (digest,) = summarise(embedded.stream_ablation("scans", "signs", **options))
    rows = [row for row in table.to_pylist() if row["size"] == 3]
    aucs, size = np.array([row["test_auc"] for row in rows]), digest.by_size[0]
    assert [size[f"test_auc{part}"] for part in ("", "_sd", "_min", "_max")] == pytest.approx(
        [aucs.mean(), aucs.std(ddof=1), aucs.min(), aucs.max()]
    )
    assert size["as_good_as_set"] == np.mean([r["test_auc"] >= r["set_test_auc"] for r in rows])
    assert digest.chosen[:3] == sorted(rows, key=lambda row: -row["train_auc"])[:3]


def test_with_no_training_split_only_the_test_auc_is_given(embedded, scans, cli):
    embedded.add("part", scans / "test", split="test")
    table = embedded.ablate("part", "signs", design="single")
    assert (table["train_auc"].null_count, table["test_auc"].null_count) == (7, 0)
    assert cli("ablate", "part", "--set", "signs", "--design", "subsets").status == 0
    with pytest.raises(LexiscopeError, match="unknown split 'train'"):
        embedded.ablate("part", "signs", design="forward")


def test_parquet_can_be_queried_beside_the_views(cli, embedded, tmp_path):
    path = tmp_path / "subsets.parquet"
    options = ["--design", "subsets", "--subsets", 20_000, "--sizes", 3, "--output", path]
    assert cli("ablate", "scans", "--set", "signs", *options).status == 0
    assert len(pq.read_table(path)) == 20_000
    query = "SELECT count(*) FROM found, descriptors d WHERE list_contains(members, d.descriptor)"
    outcome = cli("sql", query, "--table", f"found={path}", "--format", "csv")
    assert outcome.out.split()[1] == "60000"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": "other"}, "choose from: leave-one-out"),
        ({"design": "single", "sizes": 2}, "--sizes is for the design subsets or forward"),
        ({"design": "single", "effects": True}, "--effects is for"),
        ({"design": "subsets", "sizes": 8}, "more than the 7 descriptors"),
        ({"design": "subsets", "sizes": "2,0"}, "whole numbers from 1"),
        ({"design": "subsets", "subsets": 0}, "--subsets must be from 1"),
        ({"design": "single", "shots": 8}, "too many"),
        ({"design": "forward", "test_split": "train"}, "nothing may be fitted"),
        ({"design": "control"}, "import builtin:control"),
        ({"design": "control", "control_set": "few"}, "only 2"),
    ],
)
def test_a_mistake_is_refused_before_any_row(embedded, tmp_path, options, message):
    embedded.import_descriptors(write_descriptors(tmp_path / "few.json", DESCRIPTORS["well"][:2]))
    with pytest.raises(LexiscopeError, match=message):
        embedded.stream_ablation("scans", "signs", **options)


def test_a_descriptor_whose_class_changes_between_draws_is_summed_once(embedded, tmp_path):
    embedded.import_descriptors(write_descriptors(tmp_path / "plain.json", DESCRIPTORS["sick"]))
    options = {"design": "leave-one-out", "shots": 1, "runs": 12}
    table = embedded.ablate("scans", "plain", **options)
    assert len(table.group_by(["class", "descriptor"]).aggregate([])) > 4
    means = table.group_by("descriptor").aggregate([("test_auc", "mean")]).to_pylist()
    (digest,) = summarise(embedded.stream_ablation("scans", "plain", **options))
    assert len(digest.by_descriptor) == digest.by_size[0]["subsets"] == 4
    assert {row["descriptor"]: row["test_auc"] for row in digest.by_descriptor} == pytest.approx(
        {row["descriptor"]: row["test_auc_mean"] for row in means}
    )


def test_at_zero_shots_every_image_can_be_scored(embedded, scans):
    embedded.add("unsplit", scans / "test")
    for name, images in (("scans", 27), ("unsplit", 11)):
        row = embedded.ablate(name, "signs", design="single", test_split="*").to_pylist()[0]
        assert (row["test_images"], row["unsplit_images"], row["train_auc"]) == (images, 0, None)
