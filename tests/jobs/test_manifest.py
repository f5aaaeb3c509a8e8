import csv
import io
from operator import itemgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lexiscope import LexiscopeError
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources.manifest import list_manifest
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.common.formulas import guarded
from support.files import rows, save, value, write

CLEAN = (
    "path,label,split,age\nim/a.png,benign,train,07\nim/b.png,benign,test,\nim/c.png,NA,test,9\n"
)


@pytest.fixture
def add_manifest(store, tmp_path):
    for name in "abc":
        save(tmp_path / f"im/{name}.png")
    return lambda text, **options: store.add("d", write(tmp_path / "m.csv", text), **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        'Study of 2024; the "final" list, v2\n\n' + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("benign,train", "Benign ,Training"),
        CLEAN.replace("im/", "im\\"),
        CLEAN.replace("im/", "./im/"),
        CLEAN.replace("path,label,split", "File Name,Class,SPLIT"),
        CLEAN.replace("test,\n", "test\n"),
        CLEAN + "path,label,split,age\n",
    ],
)
def test_a_manifest_as_people_save_it(store, add_manifest, tmp_path, text):
    add_manifest(text)
    assert rows(
        store, "SELECT image_id, path, label, split, metadata['age'] FROM images ORDER BY 1"
    ) == [
        ("im/a.png", str(tmp_path / "im/a.png"), "benign", "train", "07"),
        ("im/b.png", str(tmp_path / "im/b.png"), "benign", "test", None),
        ("im/c.png", str(tmp_path / "im/c.png"), "NA", "test", "9"),
    ]


def test_columns_and_root_by_option(store, add_manifest, tmp_path):
    add_manifest(
        "No,scan,dx,fold,roi,who,label\n000123,a.png,None,test,b.png & c.png,p1,other\n",
        root=tmp_path / "im",
        path_column="scan",
        id_column="no",
        label_column="dx",
        split_column="fold",
        mask_column="roi",
        group_column="who",
    )
    masks = [str(tmp_path / "im" / name) for name in ("b.png", "c.png")]
    assert rows(store, "SELECT image_id, label, split, masks, group_id, metadata FROM images") == [
        ("000123", "None", "test", masks, "p1", [("label", "other")])
    ]


def test_a_recognised_column_can_be_switched_off(store, add_manifest):
    add_manifest("path,group\nim/a.png,control\n", group_column="")
    assert rows(store, "SELECT group_id, metadata['group'] FROM images") == [(None, "control")]


def test_accents_and_ampersands_in_file_names_are_found(store, add_manifest, tmp_path):
    image, mask = save(tmp_path / "e\u0301.png"), save(tmp_path / "H&E.png")
    add_manifest("path,mask\n\u00e9.png,H&E.png\n")
    assert value(store, "SELECT content_hash FROM images")
    assert rows(store, "SELECT masks FROM images") == [([str(mask)],)]
    assert image.samefile(value(store, "SELECT path FROM images"))


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("scan;dx\nz;b\n", {}, "no column 'path'.*--path-column.*its columns are: scan, dx"),
        (CLEAN, {"label_column": "dx"}, "no column 'dx'.*path, label, split, age"),
        (CLEAN.replace("age", "Label"), {}, "two columns named 'label'"),
        ("id,path\n1,im/a.png\n1,im/b.png", {}, r"same id \(1\)"),
        (CLEAN + "im/a.png,benign,test,1\n", {}, "the split 'train' and also 'test'"),
        (CLEAN + ",x,train,1\n", {}, "line 5: the column 'path' is empty"),
        (CLEAN.replace("NA", "a,b"), {}, "line 4: the row has 5 cells, but the header has 4"),
        (CLEAN.replace("07", '"07'), {}, "line 2: cannot read the row .* check its quotes"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        (CLEAN.encode("utf-16-le"), {}, "not UTF-8"),
        ("path,label\n", {}, "holds no images"),
        (CLEAN.replace("im/", "elsewhere/"), {}, "none of the images.*--root"),
        (CLEAN, {"margin": -1}, "--margin"),
        (CLEAN, {"layout": "class"}, "--layout is for a folder"),
    ],
)
def test_a_bad_manifest_names_its_fault(add_manifest, text, options, cause):
    with pytest.raises(LexiscopeError, match=cause):
        add_manifest(text, **options)


cells = st.text(st.sampled_from("ab0 ,;\t|\"'\n=é"), min_size=1, max_size=8).map(str.strip)


@given(
    st.lists(st.tuples(cells.filter(bool), cells), min_size=1, unique_by=itemgetter(0)),
    st.sampled_from(",;\t"),
)
def test_what_a_csv_writer_writes_is_read_back(tmp_path_factory, records, delimiter):
    text = io.StringIO()
    lines = [("id", "split", "path"), *((*map(guarded, record), "a.png") for record in records)]
    csv.writer(text, delimiter=delimiter).writerows(lines)
    path = write(tmp_path_factory.getbasetemp() / "written.csv", text.getvalue())
    entries = list_manifest(str(path), SourceOptions(), Reader()).entries
    assert [(entry.image_id, entry.split) for entry in entries] == records


def test_bare_names_are_found_at_any_depth_and_looked_for_again(store, add_manifest, tmp_path):
    text = "```csv\nimage,label\na,x\nb.jpg,y\nd,z\nTotal,3\n```"
    add_manifest(text)
    save(tmp_path / "im/new/d.png")
    add_manifest(text)
    assert rows(store, "SELECT image_id, label FROM images ORDER BY 1") == [
        ("im/a.png", "x"),
        ("im/b.png", "y"),
        ("im/new/d.png", "z"),
    ]


def test_a_missing_file_is_not_taken_from_a_folder_of_copies(store, add_manifest, tmp_path):
    save(tmp_path / "a.png"), save(tmp_path / "more/d.png")
    add_manifest("path\na.png\nb.png\nd.png")
    assert rows(store, "SELECT image_id, content_hash NOT NULL FROM images ORDER BY 1") == [
        ("a.png", True),
        ("b.png", False),
        ("more/d.png", True),
    ]
