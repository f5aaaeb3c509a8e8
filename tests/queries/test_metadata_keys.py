import duckdb
import pytest

from support.files import rows, save, write


@pytest.fixture
def aged(store, models, tmp_path):
    """Two datasets that spell one column differently, and one with no metadata."""
    for name, column, age in (("a", "Age", 61), ("b", "AGE", 47)):
        save(tmp_path / f"{name}.png")
        store.add(name, write(tmp_path / f"{name}.csv", f"path,{column}\n{name}.png,{age}"))
    store.add("c", save(tmp_path / "c/c.png").parent)
    store.embed(workers=1)
    return store


AGES = [("61",), ("47",), (None,)]


@pytest.mark.parametrize(
    "lookup",
    [
        "metadata['age']",
        "metadata['Age']",
        "images.METADATA[ 'aGe' ]",
        "metadata.age",
        "element_at(metadata, 'age')[1]",
        "map_extract_value(images.metadata, 'age')",
        "(SELECT m['age'] FROM (SELECT metadata AS m))",
    ],
)
def test_a_key_is_found_whatever_its_case(aged, lookup, capsys):
    capsys.readouterr()
    assert rows(aged, f"SELECT {lookup} FROM images ORDER BY dataset") == AGES
    assert not capsys.readouterr().err


def test_lower_case_works_in_a_notebook_and_in_plain_duckdb(aged, tmp_path):
    aged.export(tmp_path / "out", only="sql")
    plain = duckdb.connect().execute((tmp_path / "out/views.sql").read_text())
    query = "SELECT metadata['age'], metadata['Age'] FROM images ORDER BY dataset"
    for connection in (aged.connect(), plain):
        assert connection.execute(query).fetchall() == [("61", "61"), ("47", None), (None, None)]


def test_a_key_that_no_image_has_is_named(aged, capsys):
    assert rows(aged, "SELECT count(metadata['years']) FROM images") == [(0,)]
    assert "No image has the metadata 'years'; the columns are: AGE, Age" in capsys.readouterr().err


def test_the_keys_are_listed_as_they_were_written(aged):
    query = "SELECT unnest(map_keys(metadata)) AS key FROM images ORDER BY dataset"
    assert rows(aged, f"FROM ({query}) WHERE lower(key) = 'age'") == [("Age",), ("AGE",)]
