import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import lexiscope
from lexiscope import LexiscopeError
from lexiscope.store import tiles
from lexiscope.store.data_files import CheckedFile
from support.files import DESCRIPTORS, rows, value, write_descriptors

KEYS = {
    "images": "dataset, image_id",
    "descriptors": "set_name, class, descriptor",
    "similarities": "dataset, image_id, descriptor",
    "set_similarities": "dataset, image_id, set_name, class, descriptor",
    "all_similarities": "model, dataset, image_id, descriptor",
    "image_vectors": "dataset, image_id",
    "layer_features": "dataset, image_id, part",
    "text_vectors": "descriptor",
    "models": "model",
}


def test_each_view_has_a_unique_key_despite_copies_sets_and_models(embedded, scans, tmp_path):
    shutil.copy(scans / "train/SICK/00.png", scans / "train/WELL/copy.png")
    embedded.add("scans", scans)
    embedded.add("again", scans)
    twice = {"sick": ["hazy patch", "new"], "well": ["hazy patch"]}
    embedded.import_descriptors(write_descriptors(tmp_path / "twice.json", twice))
    embedded.embed("tiny/b")
    embedded.embed()
    expected = [56, 10, 56 * 8, 56 * 10, 2 * 56 * 8, 56, 56 * 3, 8, 2]
    for (view, key), count in zip(KEYS.items(), expected, strict=True):
        query = f"SELECT count(*), count(DISTINCT ({key})) FROM {view}"
        assert rows(embedded, query, model="tiny/a") == [(count, count)], view


def test_similarities_are_the_products_of_the_vectors(embedded):
    found = embedded.sql(
        """SELECT similarity, i.vector AS image, t.vector AS text FROM similarities
        JOIN image_vectors i USING (dataset, image_id) JOIN text_vectors t USING (descriptor)"""
    ).to_pydict()
    assert len(found["similarity"]) == 27 * 7
    products = (np.array(found["image"]) * np.array(found["text"])).sum(axis=1)
    np.testing.assert_allclose(found["similarity"], products, atol=1e-6)


def test_labels_match_classes_whatever_their_case(embedded):
    own = value(embedded, "SELECT count(*) FROM set_similarities WHERE label = class")
    assert own == 15 * len(DESCRIPTORS["sick"]) + 12 * len(DESCRIPTORS["well"])
    assert rows(embedded, "SELECT DISTINCT label FROM images WHERE label = 'sick'") == [("SICK",)]


def test_models_never_meet(embedded):
    query = "SELECT avg(similarity) FROM similarities"
    first = value(embedded, query)
    embedded.embed("tiny/b")
    assert value(embedded, query, model="tiny/a") == pytest.approx(first)
    by_model = rows(
        embedded, "SELECT avg(similarity) FROM all_similarities GROUP BY model ORDER BY model"
    )
    assert by_model[0][0] == pytest.approx(first)
    assert by_model[1][0] == pytest.approx(value(embedded, query, model="tiny/b"))
    assert by_model[1][0] != pytest.approx(first)
    for verb in (lambda: embedded.sql(query), embedded.connect):
        with pytest.raises(LexiscopeError, match=r"several models.*tiny/a, tiny/b"):
            verb()


def test_views_exist_before_anything_is_embedded(catalogued):
    for view in (
        "similarities",
        "set_similarities",
        "image_vectors",
        "layer_features",
        "failures",
        "models",
    ):
        assert value(catalogued, f"SELECT count(*) FROM {view}") == 0
    assert rows(catalogued, "SELECT DISTINCT status FROM images") == [("pending",)]


@pytest.mark.parametrize("place", ["a [1] *?", 'it\'s "é" {a,b}', "label=x/dataset=y", "b\\s[1]"])
def test_the_stores_path_is_only_a_path(embedded, tmp_path, place):
    query = "FROM set_similarities ORDER BY ALL"
    shutil.copytree(embedded.path, tmp_path / place)
    shutil.copytree(embedded.path, tmp_path / "a 1 xy")  # what the first would match as a pattern
    assert lexiscope.open(tmp_path / place).sql(query).equals(embedded.sql(query))


@pytest.mark.parametrize("view", ["similarities", "set_similarities", "all_similarities"])
def test_a_filter_on_descriptor_reaches_the_parquet_scan(catalogued, models, monkeypatch, view):
    monkeypatch.setattr(tiles, "ROW_GROUP_ROWS", 27)
    catalogued.embed(workers=1)
    (path,) = (catalogued.path / "tables/similarities").iterdir()
    metadata, starts, read = pq.read_metadata(path), set(), CheckedFile.read

    def noting(file, size):
        starts.add((file._path, file.tell()))
        return read(file, size)

    monkeypatch.setattr(CheckedFile, "read", noting)
    connection = catalogued.connect()
    connection.execute("SET enable_external_file_cache = false")

    def groups_read(query):
        starts.clear()
        connection.sql(query).fetchall()
        offsets = [
            [metadata.row_group(g).column(c).data_page_offset for c in range(3)] for g in range(7)
        ]
        return [g for g, own in enumerate(offsets) if any((path, at) in starts for at in own)]

    query = f"SELECT image_id, similarity FROM {view}"
    wanted = DESCRIPTORS["sick"].index("rough texture")
    assert groups_read(f"{query} WHERE descriptor = 'rough texture'") == [wanted]
    assert groups_read(query) == list(range(7))
