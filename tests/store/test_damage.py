"""A damaged byte gives an error, or was not read; it never gives another answer."""

import shutil

import duckdb
import numpy as np
import pytest

from lexiscope import LexiscopeError
from lexiscope.store import data_files, transaction
from lexiscope.store.folder import StoreFolder
from support.files import rows

QUERY = "SELECT image_id, descriptor, similarity FROM similarities ORDER BY ALL"


@pytest.fixture(params=["hashed whole", "by blocks"])
def sound(request, catalogued, models, monkeypatch):
    if request.param == "by blocks":
        monkeypatch.setattr(transaction, "MIN_BYTES_FOR_CRC_FILE", 0)
        monkeypatch.setattr(data_files, "_BLOCK_BYTES", 64)
    data_files._remembered_crcs.cache_clear()
    catalogued.embed(workers=1)
    yield catalogued
    data_files._remembered_crcs.cache_clear()


def similarities_file(store):
    (path,) = (store.path / "tables/similarities").glob("*.parquet")
    return path


def flipped(content, bit):
    changed = bytearray(content)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


def test_a_flipped_bit_is_an_error_through_sql(sound):
    path = similarities_file(sound)
    rows(sound, QUERY)
    content = path.read_bytes()
    for bit in np.random.default_rng(0).integers(0, 8 * len(content), 20).tolist():
        path.write_bytes(flipped(content, bit))
        with pytest.raises(LexiscopeError, match=rf"^the store's file {path} is damaged"):
            rows(sound, QUERY)


def test_so_it_is_through_connect_export_and_the_analyses(sound, tmp_path):
    connection, path = sound.connect(), similarities_file(sound)
    path.write_bytes(flipped(path.read_bytes(), 8 * 400))
    with pytest.raises((duckdb.Error, OSError), match="is damaged"):
        connection.cursor().sql(QUERY).fetchall()
    for only in ("sql", "similarities"):
        with pytest.raises(LexiscopeError, match="is damaged"):
            sound.export(tmp_path / only, only=only)
    with pytest.raises(LexiscopeError, match="is damaged"):
        sound.evaluate("scans", "signs", shots=0)


def test_a_short_file_or_another_in_its_place_is_an_error(sound):
    path = similarities_file(sound)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(LexiscopeError, match="is damaged"):
        rows(sound, QUERY)
    for other in (sound.path / "tables/image_vectors").iterdir():
        shutil.copy(other, path.with_suffix(other.suffix))
    with pytest.raises(LexiscopeError, match="is damaged"):
        rows(sound, QUERY)


def test_damaged_or_lost_crcs_change_no_answer(sound):
    expected, crcs = rows(sound, QUERY), similarities_file(sound).with_suffix(".crc")
    crcs.write_bytes(bytes(1000))
    assert rows(sound, QUERY) == expected
    crcs.unlink()
    assert rows(sound, QUERY) == expected


def test_crcs_spare_hashing_and_go_with_their_file(catalogued, models, monkeypatch):
    monkeypatch.setattr(transaction, "MIN_BYTES_FOR_CRC_FILE", 0)
    catalogued.embed(workers=1)
    hashed, remembered = [], data_files._remembered_crcs
    monkeypatch.setattr(
        data_files,
        "_remembered_crcs",
        lambda path, sha: hashed.append(path) or remembered(path, sha),
    )
    assert len(rows(catalogued, QUERY)) == 27 * 7
    assert hashed
    assert similarities_file(catalogued) not in hashed
    catalogued.remove("model", "tiny/a")
    catalogued.compact(keep_days=0)
    assert list((catalogued.path / "tables/similarities").iterdir()) == []


def test_a_flipped_bit_in_the_snapshot_cannot_hide_a_file(embedded):
    folder = StoreFolder(embedded.path)
    path = folder.snapshot_path(folder.latest().number)
    path.write_text(path.read_text().replace('"table": "similarities"', '"table": "similaritier"'))
    with pytest.raises(LexiscopeError, match=r"snapshot .* is damaged"):
        rows(embedded, QUERY)
