import json

import pytest

from lexiscope import LexiscopeError
from support.files import rows, value, write, write_descriptors

SET = "SELECT class, descriptor, is_positive FROM descriptors ORDER BY position"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.json", '{"no": ["a, b", "1.0"], "yes": ["a, b"]}'),
        ("s.json", '\ufeff{"no": [" a, b ", "a,\xa0b", ""], "No ": ["1.0"], "yes": ["a, b"]}'),
        ("s.json", '{"no": ["a, b"], "no": ["1.0"], "yes": ["a, b"]}'),
        ("s.yaml", "no:\n  - a, b\n  - 1.0\nyes:\n  - a, b\n"),
        ("s.YML", "no:\r\n- a, b\r\nno: [1.0]\r\nyes: ['a, b']\r\n"),
        ("s.csv", 'class,descriptor\nno,"a, b"\nno,1.0\nyes,"a, b"\n'),
        ("s.csv", "My list\n\nDescriptor;Class;Note\na, b;no;x\n1.0;NO;\n;;\na, b;yes;\n"),
    ],
)
def test_every_form_gives_the_same_set(store, tmp_path, name, text):
    store.import_descriptors(write(tmp_path / name, text))
    assert rows(store, SET) == [("no", "a, b", True), ("no", "1.0", True), ("yes", "a, b", False)]
    assert value(store, "SELECT DISTINCT set_name FROM descriptors") == "s"


@pytest.mark.parametrize(("name", "text"), [("s.json", '["a"]'), ("s.csv", "descriptor\na\n")])
def test_descriptors_need_no_class(store, tmp_path, name, text):
    store.import_descriptors(write(tmp_path / name, text))
    assert rows(store, SET) == [(None, "a", None)]


def test_a_set_never_changes(store, tmp_path):
    path = write_descriptors(tmp_path / "s.json", {"a": ["x"], "b": ["y"]})
    store.import_descriptors(path, positive="B")
    store.import_descriptors(path)
    with pytest.raises(LexiscopeError, match="already has the positive class 'b'"):
        store.import_descriptors(path, positive="a")
    with pytest.raises(LexiscopeError, match="already holds other descriptors"):
        store.import_descriptors(write_descriptors(path, {"a": ["y"], "b": ["x"]}))
    assert rows(store, SET) == [("a", "x", False), ("b", "y", True)]
    assert len(list((store.path / "snapshots").iterdir())) == 1


@pytest.mark.parametrize(
    ("name", "positive"), [("chest-xray", "pneumonia"), ("breast-ultrasound", "malignant")]
)
def test_the_published_sets_ship_with_their_credit(store, name, positive):
    first, second = store.import_descriptors(f"builtin:{name}").to_pylist()
    assert first == {"set_name": name, "class": positive, "descriptors": 20, "is_positive": True}
    assert second["descriptors"] == 20
    assert "Byra" in value(store, "SELECT DISTINCT origin FROM descriptors")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("s.json", '{"a": ["x",]}', "not valid JSON.*line 1"),
        ("s.json", '{"a": "x"}', "class 'a': expected a list"),
        ("s.json", '{"a": {"b": ["x"]}}', "class 'a': expected a list"),
        ("s.json", '{"a": ["x"], "b": []}', "class 'b': there are no descriptors"),
        ("s.json", '{"a": ["x", null]}', "item 2 is not text"),
        ("s.json", r'["\ud800"]', "not valid Unicode"),
        ("s.json", json.dumps(["x" * 10_001]), "the limit is 10,000"),
        ("s.json", "{}", "there are no descriptors"),
        ("s.yaml", "a:\n  - edge: sharp\n", "item 1 is not text"),
        ("s.yaml", "a: [x\n", "not valid YAML"),
        ("s.csv", "sick,well\nx,y\n", "no column 'descriptor'; its columns are: sick, well"),
        ("s.csv", "kind,descriptor\nx,y\n", "no column 'class'"),
        ("s.csv", "class,descriptor\na,x\n,y\n", "line 3: the descriptor has no class"),
        ("s.docx", "x", r"ends in \.json"),
        ("s*.json", '["x"]', "pattern"),
    ],
)
def test_a_bad_file_names_its_fault_and_stores_nothing(store, tmp_path, name, text, cause):
    with pytest.raises(LexiscopeError, match=cause):
        store.import_descriptors(write(tmp_path / name, text))
    assert not store.path.exists()


@pytest.mark.parametrize(
    ("name", "count", "digest"),
    [
        ("bank", 2962, "d86b6a93e304ef81a6cbda2ead6cb136"),
        ("bank-2", 5391, "bcf7619baf4963dbb705a351fb5e05d0"),
        ("control", 1000, "8e5dbc5018e675d1f45ff959ed862b57"),
    ],
)
def test_the_composed_sets_never_change(store, name, count, digest):
    (row,) = store.import_descriptors(f"builtin:{name}").to_pylist()
    assert (row["class"], row["descriptors"]) == (None, count)
    texts = value(
        store, "SELECT md5(string_agg(descriptor, ',' ORDER BY position)) FROM descriptors"
    )
    assert texts == digest
