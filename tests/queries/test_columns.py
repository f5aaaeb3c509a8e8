import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lexiscope import LexiscopeError
from lexiscope.queries.data.columns import Column, Metadata
from lexiscope.store.folder import StoreFolder
from support.files import save, write


def column(cells, cut_points=None):
    return Column(
        "c",
        pa.array([cell if cell is None else str(cell) for cell in cells], pa.string()),
        cut_points,
    )


def named(one):
    names, codes = one.categories
    return [names[code] if code >= 0 else None for code in codes]


def test_spellings_of_one_value_are_one_category():
    cells = ["male", "Male ", None, "female", " ", "1", "1.0", "10", "2"]
    assert named(column(cells)) == ["Male", "Male", None, "female", None, "1", "1", "10", "2"]
    assert column(cells).categories.names == ["1", "2", "10", "female", "Male"]


@pytest.mark.parametrize("cells", [["1_2", "12"], ["12345678901234567890", "12345678901234567891"]])
def test_identifiers_that_resemble_one_number_stay_apart(cells):
    assert named(column(cells)) == cells


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["18", "20,5", "1,250"], [18, 20.5, 1.25]),
        (["950", "1,250", "1,000,000.5"], [950, 1250, 1000000.5]),
    ],
)
def test_commas_are_decimal_unless_they_all_group_thousands(cells, numbers):
    assert column(cells).numbers.tolist() == numbers


def test_the_usual_marks_of_a_missing_value_are_no_category():
    assert named(column(["yes", "NA", "n/a", "NaN", "None"])) == ["yes", None, None, None, "None"]


def test_a_quantity_is_cut_at_its_quartiles_and_text_keeps_its_name():
    ages = column([*range(20, 32), "unknown", None])
    bins = ["under 23", "23 to under 26", "26 to under 29", "29 or more"]
    assert ages.is_quantity
    assert named(ages) == [*np.repeat(bins, 3), "unknown", None]
    assert not column(range(5)).is_quantity


@given(st.lists(st.integers(-3, 30), min_size=1))
def test_bins_keep_the_order_of_numbers_and_none_is_empty(numbers):
    names, codes = column(sorted(numbers)).categories
    assert sorted(set(codes)) == list(range(len(names)))
    assert (np.diff(codes) >= 0).all()
    assert (len(names) > 1) == (len(set(numbers)) > 1)


@pytest.fixture
def metadata(store, tmp_path):
    for name, header, age in (("a", "Age", 61), ("b", "AGE", 40), ("c", "a:b", "x")):
        save(tmp_path / f"{name}.png")
        store.add(
            "d", write(tmp_path / f"{name}.csv", f"path,label,{header}\n{name}.png,{name},{age}")
        )
    ids = pa.chunked_array([["c.png", "a.png", "b.png"]])
    return Metadata(StoreFolder(store.path).latest(), "d", ids)


def test_a_column_is_found_in_any_spelling_and_can_be_cut(metadata):
    assert named(metadata.column("age")) == named(metadata.column("age:each")) == [None, "61", "40"]
    assert named(metadata.column("age:60, 40")) == [None, "60 or more", "40 to under 60"]
    assert named(metadata.column("a:b")) == ["x", None, None]
    assert named(metadata.column("Label")) == ["c", "a", "b"]
    for written, message in {
        "aeg": "unknown column",
        "age:old": "cannot cut",
        "label:3": "no numbers",
    }.items():
        with pytest.raises(LexiscopeError, match=message):
            metadata.column(written)
