"""Tables and dicts that are given in Python in place of files."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from lexiscope import LexiscopeError, UsageError
from support.files import DESCRIPTORS, lesion_mask, rows, save, write, write_descriptors

COLUMNS = {"path": ["a.png", "b.png"], "label": [1.0, None], "patient": ["007", "NA"]}


@pytest.fixture(autouse=True)
def _in_a_folder_of_images(tmp_path, monkeypatch):
    for name in "abcd":
        save(tmp_path / f"here/{name}.png")
    monkeypatch.chdir(tmp_path / "here")


@pytest.mark.parametrize(
    "table",
    [
        pa.table(COLUMNS),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS | {"path": [Path("a.png"), Path("b.png")]}),
        pd.DataFrame(COLUMNS, index=[5, 3]),
        pd.DataFrame(COLUMNS).set_index(["patient", "path"]),
        pd.DataFrame(COLUMNS).set_index("path", drop=False),
        pd.DataFrame(COLUMNS).astype("category"),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).assign(path=[Path("a.png"), "b.png"], vector=list(np.eye(2))),
    ],
)
def test_a_table_is_read_as_its_manifest(store, tmp_path, table):
    store.add("d", table)
    found = rows(
        store, "SELECT path, label, group_id, cardinality(metadata) FROM images ORDER BY 1"
    )
    assert found == [
        (f"{tmp_path}/here/a.png", "1", "007", 0),
        (f"{tmp_path}/here/b.png", None, "NA", 0),
    ]


def test_cells_may_hold_lists(store):
    masks = [save(Path(f"m{number}.png"), lesion_mask(number)) for number in range(2)]
    columns = {"mask": [masks, np.nan], "label": [np.array(["x", "y"]), ("y",)]}
    store.add("d", pd.DataFrame(COLUMNS | columns))
    assert rows(store, "SELECT len(masks) FROM images ORDER BY image_id") == [(2,), (0,)]
    assert rows(store, "SELECT count(*) FROM concepts") == [(3,)]


def test_a_second_table_updates_the_first_and_loses_nothing_in_silence(store):
    def table(*names):
        return pa.table({"id": range(len(names)), "file": [f"{name}.png" for name in names]})

    store.add("d", table("a", "b"))
    assert store.add("d", table("a", "b", "c"))["images"].to_pylist() == [3]
    with pytest.raises(LexiscopeError, match=r"join the tables.*source=table, prune=True\)$"):
        store.add("d", table("d", "b", "c"))


def test_only_a_source_of_the_same_files_takes_a_tables_place(store, tmp_path):
    store.add("d", pa.table({"path": ["a.png"], "id": ["first"]}))
    copy = write(tmp_path / "copies/a.png", Path("a.png").read_bytes())
    assert store.add("d", copy.parent, prune=True)["images"].to_pylist() == [2]
    store.add("d", write(Path("saved.csv"), "path,id\na.png,first"), prune=True)
    assert not store.sql("FROM sources WHERE source LIKE 'python%'")


def test_each_split_may_have_a_table_of_its_own(store):
    store.add("d", pa.table({"path": ["a.png", "b.png"]}), split="train")
    counts = store.add("d", pa.table({"path": ["c.png"]}), split="test")
    assert counts["images"].to_pylist() == [1, 2]


def test_labels_may_be_a_table_which_must_then_be_given_again(store):
    labels = pd.Series(["x", "y"], pd.Index(["a", "b"], name="image"), name="diagnosis")
    groups = pl.DataFrame({"image": ["a", "b"], "patient": ["p", "q"]})
    store.add("d", ".", labels=[labels, groups])
    expected = [("x", "p"), ("y", "q"), (None, None), (None, None)]
    assert rows(store, "SELECT label, group_id FROM images ORDER BY image_id") == expected
    with pytest.raises(LexiscopeError, match="keeps no copy"):
        store.add("d", ".")


def test_its_images_are_embedded_verified_and_stay_removed(store, models, embed_quickly, capsys):
    store.add("d", pa.table(COLUMNS))
    embed_quickly(store)
    store.remove("images", "d", ["a.png"])
    assert store.add("d", pa.table(COLUMNS))["images"].to_pylist() == [1]
    assert set(store.verify()["outcome"].to_pylist()) == {"ok"}
    for file in store.path.glob("tables/images/*.parquet"):
        file.write_bytes(b"damaged")
    store.verify(repair=True)
    assert "until you repeat that `store.add`" in capsys.readouterr().err
    assert store.add("d", pa.table(COLUMNS))["images"].to_pylist() == [1]


@pytest.mark.parametrize("wrong", [COLUMNS, 7, pa.chunked_array([["a.png"]])])
def test_what_is_no_table_is_refused(store, wrong):
    with pytest.raises(UsageError, match="SOURCE cannot be"):
        store.add("d", wrong)


def test_a_dict_is_the_same_set_as_its_file(store, tmp_path):
    from_file = store.import_descriptors(write_descriptors(tmp_path / "descriptors.json"))
    assert store.import_descriptors({k: tuple(v) for k, v in DESCRIPTORS.items()}) == from_file
    assert store.import_descriptors({0: ["flat"]}, "numbered")["class"].to_pylist() == ["0"]
    with pytest.raises(LexiscopeError, match="class 'sick': expected a list"):
        store.import_descriptors({"sick": "hazy patch"}, "wrong")


@pytest.mark.slow
def test_the_nightly_file_may_hold_the_descriptors(store, models, tmp_path):
    text = '[[sets]]\nname = "s"\nsource = {sick = ["hazy patch"]}'
    store.run(write(tmp_path / "lexiscope.toml", text))
    assert rows(store, "SELECT descriptor FROM descriptors") == [("hazy patch",)]
