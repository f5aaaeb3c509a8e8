import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest

from lexiscope import LexiscopeError
from lexiscope.queries import export
from support.files import rows, save, vectors, write, write_descriptors

PAIRS = "SELECT dataset, image_id, descriptor, similarity FROM {} ORDER BY ALL"


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(export, "_VALUES_PER_READ", 200)
    monkeypatch.setattr(export, "_PAIRS_PER_BATCH", 60)


def test_parquet_files_hold_what_the_views_do(embedded, cli, tmp_path):
    assert cli("export", tmp_path / "out").status == 0
    exported = duckdb.sql(PAIRS.format(f"'{tmp_path}/out/similarities.parquet'")).fetchall()
    assert len(exported) == 27 * 7
    assert exported == rows(embedded, PAIRS.format("similarities"))
    images = pq.read_table(tmp_path / "out/image_vectors.parquet").to_pydict()
    assert dict(zip(images["image_id"], images["vector"], strict=True)) == vectors(
        embedded, "scans"
    )


def test_arrays_are_in_the_order_of_their_tables(embedded, scans, tmp_path):
    embedded.add("part", scans / "test")
    embedded.import_descriptors(write_descriptors(tmp_path / "few.json", ["even grey", "new"]))
    embedded.embed(workers=1)
    out = tmp_path / "out"
    embedded.export(out)
    embedded.export(out, format="npy", datasets="part", set="few")
    assert not (out / "similarities.parquet").exists()
    ids = pq.read_table(out / "images.parquet")["image_id"].to_pylist()
    texts = pq.read_table(out / "descriptors.parquet")["descriptor"].to_pylist()
    image, text, pairs = (
        np.load(out / f"{name}.npy") for name in ("image_vectors", "text_vectors", "similarities")
    )
    stored = {
        (i, t): s for d, i, t, s in rows(embedded, PAIRS.format("similarities")) if d == "part"
    }
    assert pairs.shape == (11, 2)
    assert pairs.tolist() == [[stored[i, t] for t in texts] for i in ids]
    np.testing.assert_allclose(image @ text.T, pairs, atol=1e-6)


def test_plain_duckdb_gets_the_same_views(embedded, tmp_path):
    embedded.export(tmp_path / "out", only="sql")
    plain = duckdb.connect().execute((tmp_path / "out/views.sql").read_text())
    for view in [
        *embedded.sql("SHOW TABLES")["name"].to_pylist(),
        "image_scores('scans', 'signs')",
    ]:
        query = f"SELECT COLUMNS(*)::VARCHAR FROM {view} ORDER BY ALL"
        assert plain.execute(query).fetchall() == rows(embedded, query)


def test_half_done_work_and_other_peoples_files_are_refused(embedded, scans, tmp_path):
    mine = write(tmp_path / "mine/images.parquet", "mine")
    with pytest.raises(LexiscopeError, match="not from `export`"):
        embedded.export(mine.parent)
    save(scans / "test/SICK/new.png")
    embedded.add("scans", scans)
    with pytest.raises(LexiscopeError, match="1 image not yet embedded"):
        embedded.export(tmp_path / "out")
    assert not (tmp_path / "out").exists()
