"""Manifests, descriptors and concepts as workbooks, Parquet and JSON Lines."""

from datetime import datetime
from operator import itemgetter

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lexiscope import LexiscopeError
from lexiscope.jobs.descriptors.files import read_descriptors
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources.manifest import list_manifest
from lexiscope.jobs.ingest.tables import workbook
from lexiscope.jobs.ingest.tables.concept_files import read_concepts
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.common.formulas import guarded
from support.files import save, write, write_table

ENDINGS = [".csv", ".tsv", ".xlsx", ".parquet", ".jsonl"]


def entries(path, **options):
    return list_manifest(str(path), SourceOptions(**options), Reader()).entries


def book(path, **sheets):
    made = openpyxl.Workbook()
    made.remove(made.active)
    for title, records in sheets.items():
        sheet = made.create_sheet(title)
        for record in records:
            sheet.append(record)
    made.save(path)
    return made


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_format_gives_the_same_text(tmp_path, ending):
    records = [
        ("id", "path", "label", "patient", "size"),
        ("000123", "im\\a.png", "NA", 17, 0.25),
        ("1e5", "im/b.png", "None", None, None),
    ]
    found = entries(write_table(tmp_path / f"m{ending}", records))
    assert [(e.image_id, e.path, e.label, e.group_id, e.metadata) for e in found] == [
        ("000123", f"{tmp_path}/im/a.png", "NA", "17", {"size": "0.25"}),
        ("1e5", f"{tmp_path}/im/b.png", "None", None, {"size": None}),
    ]
    path = write_table(tmp_path / f"d{ending}", [("Class", "Descriptor"), ("no", "a, b; c")])
    assert read_descriptors(path) == [("no", "a, b; c")]


def test_a_workbook_as_people_make_it(tmp_path):
    made = book(
        tmp_path / "m.xlsx",
        About=[["Collected in 2024"]],
        Legend=[["Column", "Meaning"], ["File", "the scan"], ["Class", "its kind"], ["ID", "No."]],
        Cases=[
            ["Study of lesions"],
            [],
            [None, "ID", "File", "Class", "Seen"],
            [None, 123, "a.png", "benign", datetime(2024, 2, 1), None, "a remark"],
            [None, 124.0, "b.png", None, True],
            [],
            [None, 125, "c.png", None],
        ],
        Old=[["File"], ["z.png"]],
    )
    sheet = made["Cases"]
    sheet.merge_cells("A1:E1")
    sheet.merge_cells("D4:D6")
    for place in ("B4", "B5", "XFD1048576"):
        sheet[place].number_format = "000000"
    made["Old"].sheet_state = "hidden"
    made.save(tmp_path / "m.xlsx")
    assert [(e.image_id, e.label, e.metadata) for e in entries(tmp_path / "m.xlsx")] == [
        ("000123", "benign", {"Seen": "2024-02-01"}),
        ("000124", "benign", {"Seen": "true"}),
        ("125", "", {"Seen": None}),
    ]


def test_one_of_several_sheets_is_never_chosen_unasked(tmp_path):
    path = tmp_path / "m.xlsx"
    header = ["path", "label", "x"]
    book(path, train=[header, ["a.png", "x", 1]], test=[header, ["b.png", "y", 0]])
    with pytest.raises(LexiscopeError, match=r"several sheets .*\(train, test\).*--sheet"):
        entries(path)
    assert [entry.label for entry in entries(path, sheet="test")] == ["y"]
    with pytest.raises(LexiscopeError, match="unknown sheet 'x'; choose from: test, train"):
        entries(path, sheet="x")


def test_a_formula_with_no_value_is_not_an_empty_cell(tmp_path):
    book(tmp_path / "m.xlsx", cases=[["path", "label"], ["a.png", '=IF(1,"x","y")']])
    with pytest.raises(LexiscopeError, match="formula in B2 has never been calculated"):
        entries(tmp_path / "m.xlsx")


def test_a_workbook_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(LexiscopeError, match="unpacks to more than the limit"):
        entries(write_table(tmp_path / "m.xlsx", [["path"], ["a.png"]]))


def test_parquet_as_pandas_writes_it(tmp_path):
    columns = {
        "path": pa.array(["a.png", "b.png"]).dictionary_encode(),
        "label": [1.0, float("nan")],
        "mask": [["m&n.png", "o.png"], []],
        "embedding": [[0.5, 1.0]] * 2,
        "image": [{"bytes": b"\xff"}] * 2,
    }
    pq.write_table(pa.table(columns), tmp_path / "m.parquet")
    assert [(e.label, e.masks, e.metadata) for e in entries(tmp_path / "m.parquet")] == [
        ("1", (f"{tmp_path}/m&n.png", f"{tmp_path}/o.png"), {}),
        ("", (), {}),
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.xlsx", "path\na.png\n", "not an .xlsx workbook"),
        ("m.xls", "old", "save it as .xlsx"),
        ("m.parquet", "path\na.png\n", "not Parquet"),
        ("m.jsonl", '{"path": "a.png"}\n{"path": ', "line 2 is not valid JSON"),
        ("m.jsonl", '["a.png"]', "line 1: expected one object"),
        ("m.jsonl", '{"path": "a\\u0000.png"}', "line 1: .* holds a NUL"),
        ("m.jsonl", '{"path": "a.png", "note": "\\ud800"}', "not valid Unicode"),
        ("m.jsonl", f'{{"path": "a.png", "note": "{"x" * 200_000}"}}', "limit of 131,072 char"),
        ("m.csv", f"path,note\na.png,{'x' * 200_000}", "limit of 131,072 char"),
        ("m.csv", f"path,label\na.png,{'x' * 5000}", "limit of 4,096 characters"),
        ("m.csv", "path,patient\na.png,#N/A", "line 2: the group is #N/A"),
        ("m.jsonl", "", "has no rows"),
        ("m.7z", "packed", "unpack it first"),
    ],
    ids=lambda case: case[:30],
)
def test_a_bad_table_names_its_fault(store, tmp_path, name, content, cause):
    save(tmp_path / "a.png")
    with pytest.raises(LexiscopeError, match=cause):
        store.add("d", write(tmp_path / name, content))


PIECES = ["a", "B", "0", " ", '"', "'", "=cmd", "[bold]", "../", "é", "<b>", "%s", "-", "NA"]
words = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join).map(str.strip)
cells = st.lists(words | st.sampled_from(",;\t|\n"), max_size=3).map("".join).map(str.strip)
formats = st.tuples(st.sampled_from(ENDINGS), st.sampled_from(",;\t"))


@given(
    st.lists(
        st.tuples(cells.filter(bool), words, cells), min_size=1, max_size=5, unique_by=itemgetter(0)
    ),
    formats,
)
def test_a_manifest_is_read_back_as_it_was_written(tmp_path_factory, records, kind):
    path = tmp_path_factory.getbasetemp() / f"written{kind[0]}"
    spelt = str if kind[0] in (".xlsx", ".parquet", ".jsonl") else guarded
    lines = [("id", "label", "note", "path"), *((*map(spelt, own), "a.png") for own in records)]
    found = entries(write_table(path, lines, kind[1]))
    assert [(e.image_id, e.label, e.metadata["note"] or "") for e in found] == records


def is_plain(name):
    """Not spelt as our CSV files guard a formula, nor as pandas writes a list."""
    return name and not name.lstrip("' ").startswith(("=", "-")) and "  " not in name


names = words.filter(is_plain)
concept_lists = st.lists(
    names.map("c{}".format) | st.just("[bold]"), max_size=4, unique_by=str.lower
)


@given(st.dictionaries(names, concept_lists, min_size=1, max_size=5), formats)
def test_concepts_are_read_back_as_they_were_written(tmp_path_factory, annotations, kind):
    path = tmp_path_factory.getbasetemp() / f"concepts{kind[0]}"
    lines = [("ID", "CUIs"), *((name, ";".join(own)) for name, own in annotations.items())]
    assert read_concepts(write_table(path, lines, kind[1])) == annotations


@pytest.mark.parametrize("ending", [".parquet", ".jsonl"])
def test_concepts_may_be_lists(tmp_path, ending):
    lines = [("image_id", "cui"), ("a", ["C1", "C2"]), ("b", [])]
    assert read_concepts(write_table(tmp_path / f"c{ending}", lines)) == {
        "a": ["C1", "C2"],
        "b": [],
    }
