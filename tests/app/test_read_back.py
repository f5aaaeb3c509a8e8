"""What Lexiscope writes as CSV, it reads back equal."""

import csv

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from lexiscope import LexiscopeError
from lexiscope.store.scan import literal
from support.files import DESCRIPTORS, manifest_of, rows, value, write, write_descriptors

SIGNED = {"SICK": "+ve", "WELL": "-ve"}


@pytest.fixture
def signed(store, models, scans, tmp_path):
    """The dataset `scans` and the set `signs`, with the classes +ve and -ve."""
    manifest = manifest_of(scans, lambda records: [[r[0], SIGNED[r[1]], *r[2:]] for r in records])
    store.add("scans", manifest)
    classes = {"+ve": [*DESCRIPTORS["sick"], "=round", "'@home"], "-ve": DESCRIPTORS["well"]}
    store.import_descriptors(write_descriptors(tmp_path / "signs.json", classes))
    store.embed(workers=1)
    return store


def test_predictions_score_the_same_once_they_are_read_back(signed, cli, tmp_path):
    saved, path = tmp_path / "saved.json", tmp_path / "predicted.csv"
    signed.select("scans", "signs", save=saved)
    assert cli("predict", "scans", "--classifier", saved, "--output", path).status == 0
    assert ",'+ve," in path.read_text()
    query = """SELECT avg((images.label = prediction)::INT)
        FROM p JOIN images USING (image_id) WHERE images.split = 'test'"""
    accuracy = signed.evaluate("scans", "signs", shots="all")["accuracy"][0].as_py()
    assert value(signed, query, tables={"p": path}) == accuracy > 0


def test_a_manifest_and_descriptors_that_sql_wrote_read_back(signed, cli, tmp_path):
    images = "SELECT path, label, split, '=' || label AS \"@note\" FROM images ORDER BY path"
    cli("sql", images, "--output", tmp_path / "m.csv")
    before = rows(signed, images)
    signed.add("again", tmp_path / "m.csv")
    again = "SELECT path, label, split, metadata['@note'] FROM images WHERE dataset = 'again'"
    assert rows(signed, f"{again} ORDER BY path") == before

    descriptors = "SELECT class, descriptor FROM descriptors WHERE set_name = '{}' ORDER BY ALL"
    cli("sql", descriptors.format("signs"), "--output", tmp_path / "again.csv")
    signed.import_descriptors(tmp_path / "again.csv")
    assert rows(signed, descriptors.format("again")) == rows(signed, descriptors.format("signs"))


@pytest.mark.parametrize("concept", ["+ve", "'-ve", "[left lung]", "mass, solid"])
def test_a_submission_reads_back(store, models, scans, cli, tmp_path, concept):
    truth = {}
    for split in ("train", "test"):
        ids = (path.relative_to(scans).with_suffix("") for path in scans.glob(f"{split}/*/*"))
        cell = f"'{concept}" if concept[0] in "+'" else concept
        lines = ["ID,CUIs", *(f'{image_id},"{cell};"' for image_id in ids)]
        truth[split] = write(tmp_path / f"{split}.csv", "\n".join(lines))
    store.add("scans", scans, concepts=list(truth.values()))
    store.embed(workers=1)
    assert rows(store, "SELECT DISTINCT concept FROM concepts") == [(concept,)]
    path = tmp_path / "submission.csv"
    assert cli("concepts", "predict", "scans", "--method", "frequent", "--output", path).status == 0
    assert store.concepts.score(path, truth["test"])["f1"].to_pylist() == [1]


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("'+-=@ \t\r\n\",;1.ea", min_size=1), min_size=1, max_size=8))
@example(["+1", "-1"])
@example(["1.10", "1.1"])
@example(["12345678901234567890123"])
@example(["'+1", "''=a", "'tis", "a\rb"])
@pytest.mark.slow
def test_any_label_reads_back_and_is_no_formula(catalogued, cli, tmp_path, labels):
    path, listed = tmp_path / "labels.csv", ", ".join(map(literal, labels))
    cli("sql", f"SELECT -0.5 AS score, unnest([{listed}]) AS label", "--output", path)
    found = rows(catalogued, "SELECT score, label::VARCHAR FROM t", tables={"t": path})
    assert found == [(-0.5, label) for label in labels]
    with path.open(newline="") as file:
        assert not any(cell.lstrip().startswith(("=", "@")) for _, cell in csv.reader(file))


def test_labels_that_are_plain_numbers_stay_numbers(catalogued, tmp_path):
    path = write(tmp_path / "mine.csv", "label,dose\n0,1.50\n1,2\n")
    query = "SELECT avg(label), sum(dose) FROM t"
    assert rows(catalogued, query, tables={"t": path}) == [(0.5, 3.5)]


def test_predictions_join_the_views_from_a_file_or_a_table(embedded, cli, tmp_path):
    classifier, saved = tmp_path / "saved.json", tmp_path / "predicted.parquet"
    embedded.select("scans", "signs", save=classifier)
    predicted = embedded.predict("scans", classifier)
    cli("predict", "scans", "--classifier", classifier, "--output", saved)
    query = """SELECT image_id, probabilities['sick'] FROM p JOIN images USING (dataset, image_id)
        ORDER BY image_id"""
    expected = [(row["image_id"], row["probability"]) for row in predicted.to_pylist()]
    for table in (predicted, saved):
        assert rows(embedded, query, tables={"p": table}) == expected
        with pytest.raises(LexiscopeError, match="a view already has that name"):
            embedded.sql(query, tables={"predictions": table})
    assert expected[0][0] in cli("sql", query, "--table", f"p={saved}").out
    assert "holds only concepts" in cli("sql", "FROM predictions").err
