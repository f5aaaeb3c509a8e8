import random
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import lexiscope
from lexiscope import LexiscopeError
from lexiscope.store import tiles
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tables import SIMILARITIES
from lexiscope.store.writer import writing
from support.files import DESCRIPTORS, make_scans, manifest_of, rows, save, write, write_descriptors

FIGURES = ["accuracy", "auc", "sensitivity", "specificity", "kept_positive", "kept_negative"]


def figures(store, dataset="scans", set_name="signs", **options):
    return store.evaluate(dataset, set_name, runs=5, **options).select(FIGURES).to_pylist()


def only_row(table):
    (row,) = table.to_pylist()
    return row


def test_zero_shot_is_the_same_from_sql_numpy_and_evaluate(embedded):
    labels, from_sql = zip(
        *rows(
            embedded,
            """SELECT any_value(label) = 'sick', avg(similarity) FILTER (class = 'sick')
                - avg(similarity) FILTER (class = 'well')
            FROM set_similarities WHERE split = 'test' GROUP BY image_id ORDER BY image_id""",
        ),
        strict=True,
    )
    texts = dict(rows(embedded, "SELECT descriptor, vector FROM text_vectors"))
    sick, well = (np.mean([texts[t] for t in DESCRIPTORS[c]], axis=0) for c in ("sick", "well"))
    query = "SELECT vector FROM image_vectors WHERE image_id LIKE 'test/%' ORDER BY image_id"
    from_numpy = np.array(rows(embedded, query))[:, 0] @ (sick - well)
    np.testing.assert_allclose(from_sql, from_numpy, atol=1e-6)

    row = only_row(embedded.evaluate("scans", "signs", shots=0))
    assert row["auc"] == pytest.approx(roc_auc_score(labels, from_numpy))
    assert row["accuracy"] == pytest.approx(np.mean((from_numpy > 0) == labels))
    assert (row["runs"], row["auc_sd"], row["positive"], row["test_images"]) == (
        1,
        None,
        "sick",
        11,
    )


@pytest.mark.parametrize("shots", [0, 3, "all"])
def test_selects_weights_applied_in_sql_give_evaluates_figures(embedded, shots):
    connection = embedded.connect()
    connection.register("fitted", embedded.select("scans", "signs", shots=shots, seed=4))
    labels, scores, cutoffs = np.array(
        connection.sql(
            """SELECT any_value(label) = 'sick', sum(weight * similarity), any_value(cutoff)
            FROM set_similarities JOIN fitted USING (class, descriptor)
            WHERE split = 'test' GROUP BY image_id"""
        ).fetchall()
    ).T
    row = only_row(embedded.evaluate("scans", "signs", shots=shots, runs=1, seed=4))
    assert row["auc"] == pytest.approx(roc_auc_score(labels, scores))
    assert row["accuracy"] == pytest.approx(np.mean((scores > cutoffs) == labels))


def test_descriptor_scores_are_half_the_gap_between_class_means(embedded):
    expected = rows(
        embedded,
        """SELECT descriptor, (avg(similarity) FILTER (label = class)
            - avg(similarity) FILTER (label != class)) / 2
        FROM set_similarities WHERE split = 'train' GROUP BY descriptor""",
    )
    found = {
        row["descriptor"]: row["score"] for row in embedded.select("scans", "signs").to_pylist()
    }
    assert found == pytest.approx(dict(expected))


def test_the_order_of_rows_changes_nothing_and_the_seed_does(embedded, scans):
    embedded.add("shuffled", manifest_of(scans, lambda r: random.Random(0).sample(r, len(r))))
    assert figures(embedded, "shuffled") == figures(embedded)
    assert figures(embedded, shots=2, seed=1) != figures(embedded, shots=2)


def test_naming_the_other_class_positive_swaps_the_rates(embedded):
    (usual,), (swapped,) = figures(embedded, shots=0), figures(embedded, shots=0, positive="WELL")
    assert usual["sensitivity"] != usual["specificity"]
    assert (swapped["auc"], swapped["sensitivity"]) == (usual["auc"], usual["specificity"])


def test_training_images_that_share_bytes_or_a_group_with_the_test_split_are_left_out(
    embedded, scans
):
    clean = figures(embedded, shots="3,all")
    shutil.copy(scans / "test/SICK/00.png", scans / "train/SICK/copy.png")
    save(scans / "train/WELL/relative.png")
    patients = {
        "train/WELL/relative.png": "p1",
        "test/WELL/01.png": "P1",
        "train/WELL/00.png": "p2",
    }
    embedded.add(
        "leaky", manifest_of(scans, lambda r: [[*x[:3], patients.get(x[0], "")] for x in r])
    )
    embedded.embed()
    row = only_row(embedded.evaluate("leaky", "signs", shots="all"))
    assert (row["train_images"], row["leaked_images"]) == (16, 2)
    assert figures(embedded, "leaky", shots="3,all") == clean
    assert set(embedded.select("leaky", "signs")["leaked_images"].to_pylist()) == {2}


def test_copies_within_a_split_all_count_and_the_rest_are_reported(embedded, scans):
    shutil.copy(scans / "test/SICK/00.png", scans / "test/SICK/copy.png")
    write(scans / "test/SICK/bad.png", "no image")
    for name in ("test/unlabelled.png", "test/OTHER/a.png", "valid/STRANGE/a.png"):
        save(scans / name)
    save(scans / "nowhere.png")
    embedded.add("scans", scans, layout="split-class")
    embedded.embed()
    with pytest.raises(LexiscopeError, match=r"labels \(OTHER\).*--ignore-label"):
        embedded.evaluate("scans", "signs")
    row = only_row(embedded.evaluate("scans", "signs", shots=1, ignore_labels=["other"]))
    kinds = ("test", "failed", "unlabelled", "ignored", "unsplit")
    assert [row[f"{kind}_images"] for kind in kinds] == [12, 1, 1, 1, 1]


def test_an_analysis_waits_for_its_own_images_and_descriptors_only(embedded, scans, tmp_path):
    save(scans / "train/SICK/new.png")
    embedded.add("scans", scans)
    embedded.import_descriptors(
        write_descriptors(tmp_path / "new.json", {"sick": ["x"], "well": ["y"]})
    )
    assert figures(embedded, shots=0)
    with pytest.raises(
        LexiscopeError, match="split 'train' of 'scans' has 1 image not yet embedded"
    ):
        figures(embedded)
    with pytest.raises(LexiscopeError, match="set 'new' has 2 descriptors not yet embedded"):
        figures(embedded, set_name="new", shots=0)


def test_missing_similarities_are_refused_and_embed_restores_them(embedded, models):
    expected = figures(embedded)
    with writing(StoreFolder(embedded.path)) as writer, writer.transaction("test") as transaction:
        transaction.overwrite(SIMILARITIES, SIMILARITIES.from_rows([]))
    with pytest.raises(LexiscopeError, match="lacks 77 similarities"):
        figures(embedded)
    embedded.embed()
    assert (figures(embedded), models.loads) == (expected, [])


def test_a_glob_gives_each_set_and_pool_their_union(embedded, tmp_path):
    for number, part in enumerate((slice(0, 2), slice(1, None))):
        classes = {
            name.title() if number else name: texts[part] for name, texts in DESCRIPTORS.items()
        }
        embedded.import_descriptors(
            write_descriptors(tmp_path / "s.json", classes), f"part/{number}"
        )
    each = embedded.evaluate("scans", "part/*", shots=0)
    assert each["set_name"].to_pylist() == ["part/0", "part/1"]
    assert figures(embedded, set_name="part/*", pool=True) == figures(embedded)


def test_the_default_shots_are_those_that_fit(embedded, scans, capsys):
    assert embedded.evaluate("scans", "signs")["shots"].to_pylist() == ["0", "1", "all"]
    assert "Left out shots 10, 20" in capsys.readouterr().err
    embedded.add("only-test", scans / "test", split="test")
    assert embedded.evaluate("only-test", "signs")["shots"].to_pylist() == ["0"]


def test_spread_fallbacks_and_options_reach_the_result(embedded):
    one, two = (only_row(embedded.evaluate("scans", "signs", shots=1, runs=n)) for n in (1, 2))
    second_auc = 2 * two["auc"] - one["auc"]
    assert two["auc_sd"] == pytest.approx(abs(one["auc"] - second_auc) / np.sqrt(2))
    assert two["auc_sd"] > 0
    assert 0 < only_row(embedded.evaluate("scans", "signs", shots=1))["fallback_runs"] < 100
    assert only_row(embedded.evaluate("scans", "signs", shots=50, replace=True))["runs"] == 100
    low, high = (
        embedded.select("scans", "signs", **{rate: 0.85})["cutoff"][0].as_py()
        for rate in ("sensitivity", "specificity")
    )
    assert low < high


def test_a_result_states_the_options_that_shaped_it(embedded):
    options = {"train_split": "test", "test_split": "train", "replace": True}
    row = only_row(
        embedded.evaluate("scans", "signs", shots=np.int64(5), sensitivity=0.7, **options)
    )
    assert row.items() >= (options | {"cutoff_rule": "sensitivity 0.7", "shots": "5"}).items()


@pytest.mark.parametrize(("table", "column"), [("similarities", 2), ("images", 6)])
def test_a_flipped_bit_is_an_error_and_never_another_figure(embedded, table, column):
    (path,) = (embedded.path / "tables" / table).iterdir()
    chunk, content = (
        pq.read_metadata(path).row_group(0).column(column),
        bytearray(path.read_bytes()),
    )
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    content[start + chunk.total_compressed_size - 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(LexiscopeError, match=f"{path.name} is damaged"):
        figures(embedded)


def test_similarities_are_gathered_across_many_row_groups(embedded, scans, tmp_path, monkeypatch):
    monkeypatch.setattr(tiles, "ROW_GROUP_ROWS", 10)
    monkeypatch.setattr(tiles, "MAX_TILE_IMAGES", 10)
    other = lexiscope.open(tmp_path / "other")
    other.add("first", make_scans(tmp_path / "first", train=(12, 1), test=(0, 0)))
    other.import_descriptors(
        write_descriptors(tmp_path / "s.json", ["even grey", "x", "hazy patch"])
    )
    other.embed()
    other.add("scans", scans)
    other.import_descriptors(tmp_path / "signs.json")
    other.embed()
    assert figures(other) == figures(embedded)
