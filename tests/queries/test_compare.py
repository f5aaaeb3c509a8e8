import shutil

import numpy as np
import pytest

from lexiscope import LexiscopeError, UsageError
from support.files import DESCRIPTORS, make_scans, manifest_of, save, write_descriptors


def auc_rows(table):
    return [row for row in table.to_pylist() if row["metric"] == "auc"]


def test_differences_are_paired_draw_by_draw(embedded):
    options = {"method": "selection,discriminant", "shots": 2}
    totals = [
        runs * np.diff(embedded.evaluate("scans", "signs", runs=runs, **options)["auc"])[0]
        for runs in range(1, 7)
    ]
    gaps = np.diff([0, *totals]).round(9)
    (row,) = auc_rows(embedded.compare("scans", "signs", runs=6, **options))
    assert (row["method"], row["baseline_method"]) == ("discriminant", "selection")
    assert (row["difference"], row["difference_sd"]) == pytest.approx(
        (gaps.mean(), gaps.std(ddof=1))
    )
    assert (row["wins"], row["losses"]) == ((gaps > 0).sum(), (gaps < 0).sum())
    assert row["value"] - row["baseline_value"] == pytest.approx(row["difference"])
    assert row["difference_low"] < row["difference"] < row["difference_high"]


def test_a_set_does_not_differ_from_its_copy_in_any_resample(embedded, tmp_path):
    backwards = dict(reversed(DESCRIPTORS.items()))
    embedded.import_descriptors(write_descriptors(tmp_path / "copy.json", backwards))
    with pytest.raises(LexiscopeError, match="different positive classes"):
        embedded.compare("scans", ["signs", "copy"])
    table = embedded.compare("scans", ["signs", "copy"], positive="sick", runs=5)
    assert [row["shots"] for row in auc_rows(table)] == ["0", "1", "all"]
    for row in table.to_pylist():
        assert (row["difference_low"], row["difference_high"], row["p_value"]) == (0, 0, 1)


def test_models_are_compared_on_the_same_images(embedded, models, scans):
    embedded.embed("tiny/b", workers=1)
    options = {"shots": 3, "runs": 5}
    (row,) = auc_rows(embedded.compare("scans", "signs", model=["tiny/b", "tiny/a"], **options))
    own = embedded.evaluate("scans", "signs", model="tiny/b", **options)
    assert (row["baseline_model"], row["baseline_value"]) == ("tiny/b", own["auc"][0].as_py())

    for number in range(2):
        save(scans / f"test/SICK/new{number}.png")
    embedded.add("scans", scans)
    embedded.embed("tiny/a", workers=1)
    models.spoil = lambda vectors: vectors * [[np.nan], [1]]
    embedded.embed("tiny/b", workers=1)
    with pytest.raises(LexiscopeError, match="failed on different images"):
        embedded.compare("scans", "signs", model=["tiny/a", "tiny/b"], **options)


@pytest.mark.parametrize("options", [{}, {"method": "selection,sparse", "shots": 0}])
def test_one_thing_cannot_be_compared(embedded, options):
    with pytest.raises(UsageError, match="two or more"):
        embedded.compare("scans", ["signs", "s*"], runs=1, **options)


def figures(store, dataset, **options):
    table = store.evaluate(dataset, "signs", method="selection,sparse", shots=3, runs=4, **options)
    return table.select(["auc", "accuracy", "auc_low", "leaked_images", "test_images"]).to_pylist()


@pytest.mark.parametrize("split", [None, "test"])
def test_another_dataset_can_supply_the_test_images(embedded, scans, split):
    embedded.add("here", scans / "train", split="train")
    embedded.add("there", scans / "test", split=split)
    assert figures(embedded, "here", test_dataset="there") == figures(embedded, "scans")
    single = embedded.ablate("here", "signs", design="single", test_dataset="there")
    assert single["test_auc"] == embedded.ablate("scans", "signs", design="single")["test_auc"]


def test_no_training_image_shares_bytes_or_a_group_with_the_other_dataset(
    embedded, scans, tmp_path
):
    other = make_scans(tmp_path / "other", train=(0, 0))
    shutil.copy(scans / "train/SICK/00.png", other / "test/SICK/copy.png")
    save(other / "valid/WELL/extra.png")
    for name, root, path in (("a", scans, "train/WELL/00.png"), ("b", other, "test/WELL/00.png")):
        embedded.add(
            name, manifest_of(root, lambda r, p=path: [[*x[:3], "7" * (x[0] == p)] for x in r])
        )
    embedded.embed(workers=1)

    def counts(**options):
        row = figures(embedded, "a", test_dataset="b", **options)[0]
        return row["leaked_images"], row["test_images"]

    assert [counts(), counts(separate_groups=True), counts(test_split="*")] == [
        (2, 12),
        (1, 12),
        (2, 13),
    ]
    with pytest.raises(LexiscopeError, match="unknown split 'train'"):
        counts(test_split="train")
    with pytest.raises(UsageError, match="nothing may be fitted on test images"):
        figures(embedded, "a", test_split="*")
