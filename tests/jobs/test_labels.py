import shutil

import pytest

from lexiscope import LexiscopeError
from lexiscope.store.common import names
from support.files import manifest_of, noise, rows, save, value, write, write_descriptors
from support.pictures import dicom

LABELS = "SELECT label, metadata['original_label'], count(*) FROM images GROUP BY ALL ORDER BY ALL"


@pytest.fixture
def tree(tmp_path):
    for label in ("benign", "malignant", "Normal"):
        for number in range(2):
            save(tmp_path / f"tree/{label}/{number}.png")
    return tmp_path / "tree"


def test_a_class_is_left_out_without_prune_and_can_come_back(store, cli, tree):
    store.add("d", tree)
    assert "Left out by label: 2 images" in cli("add", "d", tree, "--ignore-label", "normal").err
    store.add("d", tree)
    assert rows(store, LABELS) == [("benign", None, 2), ("malignant", None, 2)]
    cli("add", "d", tree, "--ignore-label", "")
    assert len(rows(store, LABELS)) == 3


def test_classes_are_merged_and_keep_what_they_were(store, cli, tree):
    assert cli("add", "d", tree, "--relabel", "normal=Benign").status == 0
    assert [(label.lower(), *rest) for label, *rest in rows(store, LABELS)] == [
        ("benign", "Normal", 2),
        ("benign", "benign", 2),
        ("malignant", "malignant", 2),
    ]
    shutil.rmtree(tree / "Normal")
    assert sum(store.add("d", tree, prune=True)["images"].to_pylist()) == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ignore_labels": "nromal"}, "unknown label 'nromal'"),
        ({"relabel": "nromal=benign"}, "unknown label 'nromal'"),
        ({"relabel": "normal"}, "OLD=NEW"),
        ({"relabel": ["normal=a", "Normal=b"]}, "once for each old label"),
        (
            {"ignore_labels": ["benign", "malignant", "normal"]},
            "--ignore-label leaves out every image",
        ),
    ],
)
def test_a_slip_is_refused(store, tree, options, cause):
    with pytest.raises(LexiscopeError, match=cause):
        store.add("d", tree, **options)


def test_tables_are_kept_with_the_source_read_again_and_cleared(store, cli, tree, tmp_path):
    table = write(tmp_path / "l.csv", "path,dx\nbenign/0.png,1.0\nbenign/1.png,\nlost.png,0")
    listed = write(tmp_path / "test.txt", "benign/0.png")
    said = cli(
        "add", "d", tree, "--labels", table, "--split-list", f"dev={listed}", "--relabel", "=0"
    ).err
    assert "l.csv: key = path (file names), label = dx" in said
    assert "joined 2 rows to 2 images; no image for 1 row: lost.png" in said
    assert "4 of 6 images found no row" in said
    query = "SELECT image_id, label, split FROM images WHERE label NOT NULL ORDER BY 1"
    assert rows(store, query) == [("benign/0.png", "1", "valid"), ("benign/1.png", "0", None)]
    write(table, "path,dx\nbenign/0.png,2\nbenign/1.png,")
    write(listed, "benign/1.png")
    store.add("d", tree)
    assert rows(store, query) == [("benign/0.png", "2", None), ("benign/1.png", "0", "valid")]
    splits = write(tmp_path / "splits.csv", "path,split\nbenign/0.png,train")
    assert "would lose their label" in cli("add", "d", tree, "--labels", splits).err
    assert cli("add", "d", tree, "--labels", "", "--split-list", "", "--relabel", "").status == 0
    assert [label for label, *_ in rows(store, LABELS)] == ["benign", "malignant", "Normal"]


def test_images_that_share_a_row_stay_in_one_split(store, tmp_path):
    for number in range(24):
        save(tmp_path / f"scans/{'abcdef'[number % 6]}/{number}.png")
    table = write(tmp_path / "l.csv", "id,label\n" + "\n".join(f"{name},x" for name in "abcdef"))
    store.add("d", tmp_path / "scans", labels=table, test_fraction=0.5)
    assert rows(store, "SELECT count(*) FROM images GROUP BY group_id, split") == [(4,)] * 6


def test_a_refusal_ends_with_the_key_that_would_probably_work(cli, tmp_path):
    table = write(tmp_path / "l.csv", "nr,label\n1,x")
    outcome = cli("add", "d", save(tmp_path / "scans/1.png").parent, "--labels", table)
    assert (outcome.status, "--id-column nr" in outcome.err) == (1, True)
    outcome = cli("add", "d", tmp_path / "scans", "--labels", table, "--label-column", "dx")
    assert "choose --label-column from: nr, label" in outcome.err


def test_a_table_of_patients_finds_dicom_files_by_their_tag(store, tmp_path):
    for number, patient in enumerate(["17", "17", "18"]):
        write(tmp_path / f"scans/{'abc'[number]}.dcm", dicom(noise(number), PatientID=patient))
    store.add("d", tmp_path / "scans", labels=write(tmp_path / "l.csv", "patient,dx\n18,q\n17.0,p"))
    found = rows(store, "SELECT label, group_id FROM images ORDER BY image_id")
    assert found == [("p", "17"), ("p", "17"), ("q", "18")]


@pytest.mark.slow
def test_a_split_that_was_stored_as_dev_can_still_be_chosen(
    store, scans, models, embed_quickly, tmp_path, monkeypatch
):
    with monkeypatch.context() as earlier:
        earlier.delitem(names._SPLIT_SPELLINGS, "dev")
        store.add(
            "d",
            manifest_of(scans, lambda all: [[*r[:2], r[2].replace("test", "dev")] for r in all]),
        )
    assert value(store, "SELECT count(*) FROM images WHERE split = 'dev'") == 11
    store.import_descriptors(write_descriptors(tmp_path / "signs.json"))
    embed_quickly(store)
    as_dev, as_valid = (store.evaluate("d", "signs", test_split=name) for name in ("dev", "valid"))
    assert as_dev.equals(as_valid)
