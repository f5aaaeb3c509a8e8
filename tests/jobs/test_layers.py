"""Which images get layer features, and that the features follow their image."""

import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

import lexiscope
from lexiscope import LexiscopeError
from lexiscope.jobs.embed import commits
from lexiscope.store import layers, tables
from lexiscope.store.folder import StoreFolder
from lexiscope.store.models import layer_parts
from lexiscope.store.vectors import IMAGE_AXIS
from lexiscope.store.writer import writing
from support.encoder import PARTS, layer_features
from support.files import rows, save, value
from support.layers import layers_of
from support.nights import assert_sound, contents, write_config

pytestmark = pytest.mark.usefixtures("decoding_in_process")

MODEL = "tiny/a"
FEATURES = "FROM layer_features ORDER BY ALL"


def latest(store):
    return StoreFolder(store.path).latest()


def whole_parts(store):
    snapshot = latest(store)
    return layers.whole_layer_parts(snapshot, MODEL, IMAGE_AXIS.embedded_keys(snapshot))


def added(store, **options):
    (row,) = store.embed(workers=1, **options).to_pylist()
    return row["images"], row["layers"]


@pytest.fixture
def older(embedded, tmp_path):
    """A copy of `embedded`, as it would be if it had been made with no layer features."""
    folder = StoreFolder(shutil.copytree(embedded.path, tmp_path / "older"))
    with writing(folder) as writer, writer.transaction("test") as transaction:
        transaction.drop(transaction.snapshot.files_of(tables.LAYER_FEATURES))
        (row,) = transaction.snapshot.read(tables.MODELS).to_pylist()
        transaction.overwrite(tables.MODELS, tables.MODELS.from_rows([row | {"layers": None}]))
    return lexiscope.open(folder.root)


def test_any_keys_are_read_in_the_order_asked_for(catalogued, models, monkeypatch):
    monkeypatch.setattr(commits, "MAX_TILE_IMAGES", 16)
    monkeypatch.setattr(layers, "LAYER_FEATURES", replace(tables.LAYER_FEATURES, group_rows=2))
    monkeypatch.setattr(layers, "_GROUPS_PER_BATCH", 3)
    assert added(catalogued) == (27, 0)
    snapshot, random = latest(catalogued), np.random.default_rng(0)
    keys = IMAGE_AXIS.embedded_keys(snapshot)
    expected = np.stack([layer_features(MODEL, pixels) for pixels in models.images])
    for count in (0, 1, 5, 60):
        chosen = random.integers(27, size=count)
        found = layers_of(snapshot, MODEL, keys[chosen])
        np.testing.assert_array_equal(found, expected[chosen].astype(np.float32), strict=True)
    assert max(len(some) for some, _ in layers.layer_batches(snapshot, MODEL, keys)) == 6
    query = "SELECT vector FROM layer_features WHERE part = 'mean_2'"
    assert sorted(v for (v,) in rows(catalogued, query)) == sorted(expected[:, 6:12].tolist())


def test_an_older_model_gets_them_only_when_asked_and_then_keeps_them(older, embedded, scans):
    assert (added(older), whole_parts(older)) == ((0, 0), ())
    before = latest(older).files_of(tables.SIMILARITIES)
    assert added(older, layers=True) == (0, 27)
    assert latest(older).files_of(tables.SIMILARITIES) == before
    assert contents(older, 0) == contents(embedded, 0)
    save(scans / "test/SICK/new.png")
    older.add("scans", scans)
    assert (added(older), whole_parts(older)) == ((1, 0), PARTS)


def test_a_stopped_backfill_is_refused_and_then_goes_on(older, embedded, models, capsys):
    def stop_at_the_third_batch(vectors):
        if len(models.images) == 12:
            raise KeyboardInterrupt
        return -vectors  # the stored ones must stay

    models.spoil = stop_at_the_third_batch
    with pytest.raises(KeyboardInterrupt):
        older.embed(layers=True)
    assert older.status()["layers"].to_pylist() == [8, 0]
    with pytest.raises(LexiscopeError, match="no layer features for 19 of 27 images"):
        whole_parts(older)
    older.sql(FEATURES)
    assert "lack 19 embedded images" in capsys.readouterr().err
    assert_sound(older)
    assert added(older) == (0, 19)
    assert contents(older, 0) == contents(embedded, 0)


def test_an_image_whose_file_has_gone_waits_and_is_no_failure(older, scans, tmp_path, capsys):
    path = scans / "test/SICK/00.png"
    path.rename(tmp_path / "away.png")
    assert added(older, layers=True) == (0, 26)
    assert f"1 image whose files cannot be used, such as {path}" in capsys.readouterr().err
    assert rows(older, "SELECT DISTINCT status FROM images") == [("embedded",)]
    with pytest.raises(LexiscopeError, match="no layer features for 1 of 27"):
        whole_parts(older)
    (tmp_path / "away.png").rename(path)
    assert (added(older), whole_parts(older)) == ((0, 1), PARTS)


def test_a_model_keeps_its_recipe_when_the_default_changes(embedded, models, scans):
    models.recipe_parts = PARTS[:1]
    save(scans / "test/SICK/new.png")
    embedded.add("scans", scans)
    assert added(embedded, layers=True) == (1, 0)
    embedded.embed("tiny/b", workers=1)
    assert (whole_parts(embedded), layer_parts(latest(embedded), "tiny/b")) == (PARTS, PARTS[:1])


def test_a_model_that_gives_none_is_not_run_on_the_images_again(older, models):
    models.recipe_parts = ()
    assert (added(older, layers=True), models.images, whole_parts(older)) == ((0, 0), [], ())


def test_imported_vectors_get_them_only_when_asked(embedded, scans, tmp_path):
    pq.write_table(
        embedded.sql("SELECT image_id, vector FROM image_vectors"), tmp_path / "v.parquet"
    )
    fresh = lexiscope.open(tmp_path / "fresh")
    fresh.import_descriptors({"a": ["one"], "b": ["two"]}, name="two")
    fresh.embed(workers=1)
    fresh.add("scans", scans)
    fresh.import_vectors("scans", tmp_path / "v.parquet", model=MODEL)
    assert (added(fresh), whole_parts(fresh)) == ((0, 0), ())
    assert added(fresh, layers=True) == (0, 27)
    assert rows(fresh, FEATURES) == rows(embedded, FEATURES)


def test_they_are_merged_and_erased_with_their_image(catalogued, models, monkeypatch):
    monkeypatch.setattr(commits, "_MAX_WAITING_LAYER_BYTES", 8 * 18 * 2)
    catalogued.embed(workers=1)
    assert len(latest(catalogued).files_of(tables.LAYER_FEATURES)) == 4
    kept = [row for row in rows(catalogued, FEATURES) if row[1] != "test/SICK/00.png"]
    catalogued.remove("images", "scans", ["test/SICK/00.png"])
    catalogued.compact(erase=True, keep_days=0)
    assert rows(catalogued, FEATURES) == kept
    (file,) = catalogued.path.glob("tables/layer_features/*")
    assert pq.read_metadata(file).num_rows == 26
    catalogued.remove("model", MODEL)
    assert not latest(catalogued).files_of(tables.LAYER_FEATURES)


@pytest.mark.parametrize(
    ("table", "redone"), [("layer_features", (0, 27)), ("image_vectors", (27, 0))]
)
def test_a_repair_and_embed_bring_them_back(embedded, table, redone):
    before = contents(embedded)
    (file,) = embedded.path.glob(f"tables/{table}/*")
    file.write_bytes(b"damaged")
    embedded.verify(repair=True)
    assert value(embedded, "SELECT count(*) FROM layer_features") == 0
    assert added(embedded) == redone
    assert contents(embedded) == before


@pytest.mark.parametrize(
    ("key", "features", "fault"),
    [(0, [0.0] * 18, "repeated"), (99, [0.0] * 18, "no vector"), (0, [np.inf] * 18, "18 finite")],
)
def test_verify_finds_features_that_do_not_belong(embedded, key, features, fault):
    row = {"image_key": key, "vector": np.array(features, np.float16)}
    with writing(StoreFolder(embedded.path)) as writer, writer.transaction("test") as transaction:
        transaction.append(tables.LAYER_FEATURES, [tables.LAYER_FEATURES.from_rows([row])], MODEL)
    assert fault in " ".join(embedded.verify()["detail"].drop_null().to_pylist())


def test_their_bytes_are_forecast_and_must_fit_the_disk(older, models, tmp_path, monkeypatch):
    config = write_config(tmp_path, base='store = "older"\n[embed]\nlayers = true\n')
    (step,) = [row for row in older.run(config, dry_run=True).to_pylist() if row["step"] == "embed"]
    assert (dict(step["counts"]), models.loads) == ({"layers": 27}, [])
    assert step["disk_bytes"] >= 27 * 18 * 2
    monkeypatch.setattr(StoreFolder, "free_bytes", lambda _: 27 * 18 * 2 - 1)
    with pytest.raises(LexiscopeError, match="with layer features"):
        older.embed(layers=True)
    assert added(older) == (0, 0)
