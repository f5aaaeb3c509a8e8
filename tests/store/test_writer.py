import hashlib
import json
import shutil

import pytest

import lexiscope
from lexiscope import LexiscopeError
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tables import IMAGE_KEYS, TEXT_KEYS
from lexiscope.store.vectors import assign_keys
from lexiscope.store.writer import writing
from support.files import value, write


@pytest.fixture
def folder(store):
    return StoreFolder(store.path)


def commit_keys(folder, *texts):
    with writing(folder) as writer, writer.transaction("test") as transaction:
        return assign_keys(transaction, TEXT_KEYS, texts)


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_tables_appear_together_or_not_at_all(folder):
    commit_keys(folder, "first")
    with writing(folder) as writer, writer.transaction("test") as transaction:
        assign_keys(transaction, TEXT_KEYS, ["second"])
        assign_keys(transaction, IMAGE_KEYS, ["hash"])
        during = folder.latest()
    after = folder.latest()
    assert [len(during.read(table)) for table in (TEXT_KEYS, IMAGE_KEYS)] == [1, 0]
    assert [len(after.read(table)) for table in (TEXT_KEYS, IMAGE_KEYS)] == [2, 1]


def test_a_failed_transaction_leaves_nothing(folder):
    def fail():
        with writing(folder) as writer, writer.transaction("test") as transaction:
            assign_keys(transaction, TEXT_KEYS, ["second"])
            raise ZeroDivisionError

    commit_keys(folder, "first")
    before = contents(folder.root)
    with pytest.raises(ZeroDivisionError):
        fail()
    assert contents(folder.root) == before


def test_keys_are_stable_and_never_reused(folder):
    assert commit_keys(folder, "a", "b", "a") == {"a": 0, "b": 1}
    with writing(folder) as writer, writer.transaction("test") as transaction:
        transaction.overwrite(TEXT_KEYS, transaction.snapshot.read(TEXT_KEYS).slice(0, 1))
    assert commit_keys(folder, "c", "a") == {"a": 0, "c": 2}


def test_a_second_writer_is_told_who_has_the_lock_and_readers_go_on(catalogued, folder, scans):
    with writing(folder):
        with pytest.raises(LexiscopeError, match=r"process \d+ on .* is writing"):
            catalogued.add("again", scans)
        assert value(catalogued, "SELECT count(*) FROM images") == 27
    catalogued.add("again", scans)


def test_readers_write_nothing(embedded):
    before = contents(embedded.path)
    embedded.status()
    embedded.sql("FROM set_similarities")
    embedded.evaluate("scans", "signs", runs=2)
    assert contents(embedded.path) == before


def test_a_connection_keeps_its_snapshot(embedded, scans):
    connection = embedded.connect()
    next(scans.rglob("*.png")).unlink()
    embedded.add("scans", scans)
    assert connection.sql("SELECT count(*) FROM images").fetchall() == [(27,)]
    assert value(embedded, "SELECT count(*) FROM images") == 26


def test_snapshots_record_each_files_checksum(embedded, folder):
    files = folder.latest().files
    found = [hashlib.sha256((folder.root / file.path).read_bytes()).hexdigest() for file in files]
    assert found == [file.sha256 for file in files] != []


def test_a_moved_store_opens(embedded, tmp_path):
    shutil.move(embedded.path, tmp_path / "moved")
    assert value(lexiscope.open(tmp_path / "moved"), "SELECT count(*) FROM similarities") == 27 * 7


def test_a_newer_format_is_refused_by_name(catalogued, folder, scans):
    write(folder.snapshot_path(99), json.dumps({"format": 6, "other": "fields"}))
    for verb in (catalogued.status, lambda: catalogued.add("scans", scans)):
        with pytest.raises(LexiscopeError, match=r"format version 6.*up to version 5"):
            verb()


def test_a_damaged_file_is_named(embedded, folder):
    damaged = folder.root / folder.latest().files_of(TEXT_KEYS)[0].path
    damaged.write_bytes(damaged.read_bytes()[:50])
    for verb in (embedded.embed, lambda: embedded.sql("FROM similarities")):
        with pytest.raises(LexiscopeError, match=damaged.name):
            verb()


def test_someone_elses_folder_is_not_taken_over(store, scans):
    precious = write(store.path / "staging" / "thesis.txt", "years of work")
    with pytest.raises(LexiscopeError, match="not a Lexiscope store"):
        store.add("scans", scans)
    assert precious.exists()


def test_only_adding_starts_a_store(store):
    for verb in (store.status, store.embed, store.connect):
        with pytest.raises(LexiscopeError, match="there is no store at"):
            verb()
    assert not store.path.exists()


def test_extending_keeps_every_row_in_order_and_old_snapshots_whole(tmp_path):
    folder, snapshots = StoreFolder(tmp_path / "store"), []
    with writing(folder) as writer:
        for key in range(20):
            with writer.transaction("extend") as transaction:
                rows = TEXT_KEYS.from_rows([{"text_key": key, "descriptor": str(key)}])
                transaction.extend(TEXT_KEYS, rows)
            snapshots.append(writer.snapshot)
    for count, snapshot in enumerate(snapshots, start=1):
        assert snapshot.read(TEXT_KEYS)["text_key"].to_pylist() == list(range(count))
        assert len(snapshot.files) == count.bit_count()
