import pyarrow as pa
import pyarrow.compute as pc
import pytest

from lexiscope.store import index, tables
from lexiscope.store.folder import StoreFolder
from lexiscope.store.index_file import IndexFile
from lexiscope.store.writer import writing
from support.files import noise, save
from support.nights import assert_sound, contents


def faults(store, **options):
    return [row for row in store.verify(**options).to_pylist() if row["outcome"] == "failed"]


def flip_a_bit(store, table):
    path = store.path / StoreFolder(store.path).latest().files_of(table)[0].path
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)
    return path


def rewrite(store, table, edit):
    """As a faulty job would: the checksums are right."""
    with writing(StoreFolder(store.path)) as writer, writer.transaction("test") as transaction:
        file = transaction.snapshot.files_of(table)[0]
        rows = edit(transaction.snapshot.read_files(table, [file]))
        transaction.drop([file])
        transaction.append(table, [rows], file.partition, {a: file.span(a) for a in file.spans})


def reverse(column):
    return lambda rows: rows.set_column(
        rows.column_names.index(column), column, rows[column].combine_chunks()[::-1]
    )


@pytest.mark.parametrize(
    ("table", "needs_model"),
    [
        (tables.SIMILARITIES, False),
        (tables.IMAGES, False),
        (tables.IMAGE_KEYS, False),
        (tables.TEXT_KEYS, False),
        (tables.MASK_FEATURES, False),
        (tables.RUNS, False),
        (tables.IMAGE_VECTORS, True),
        (tables.TEXT_VECTORS, True),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_damaged_file_is_named_and_its_remedy_works(lesions, models, cli, table, needs_model):
    before = contents(lesions)
    assert cli("verify").status == 0
    path = flip_a_bit(lesions, table)
    (fault,) = faults(lesions)
    assert (fault["file"], cli("verify").status) == (str(path), 1)
    assert "verify --repair" in fault["remedy"]
    assert cli("verify", "--repair").status == 0
    lesions.embed(workers=1)
    assert bool(models.loads) == needs_model
    assert contents(lesions) == before
    assert_sound(lesions)


def test_what_cannot_be_rebuilt_is_left_for_a_backup(embedded):
    path = embedded.path / StoreFolder(embedded.path).latest().files_of(tables.SETS)[0].path
    backup = path.read_bytes()
    path.unlink()
    (fault,) = faults(embedded, repair=True)
    assert ("missing" in fault["detail"], "--repair" in fault["remedy"]) == (True, False)
    path.write_bytes(backup)
    assert_sound(embedded)


def test_a_file_that_only_a_pin_needs_is_checked(embedded, scans):
    embedded.pin("paper")
    path = embedded.path / StoreFolder(embedded.path).latest().files_of(tables.IMAGES)[0].path
    save(scans / "test/SICK/new.png")
    embedded.add("scans", scans)
    path.write_bytes(b"")
    (fault,) = faults(embedded)
    assert "pinned as paper" in fault["detail"]


@pytest.mark.parametrize(
    ("table", "edit", "check"),
    [
        (tables.SIMILARITIES, lambda rows: rows[1:], "completeness"),
        (tables.SIMILARITIES, lambda rows: pa.concat_tables([rows, rows[-1:]]), "completeness"),
        (tables.SIMILARITIES, reverse("similarity"), "completeness"),
        (tables.SIMILARITIES, lambda rows: rows[:0], "completeness"),
        (tables.IMAGE_KEYS, lambda rows: rows.filter(pc.field("image_key") != 3), "keys"),
    ],
)
def test_wrong_contents_under_a_right_checksum_are_found(embedded, table, edit, check):
    before = contents(embedded)
    rewrite(embedded, table, edit)
    assert [fault["check"] for fault in faults(embedded)] == [check]
    assert not faults(embedded, repair=True)
    assert contents(embedded) == before


@pytest.mark.parametrize("keys", [lambda keys: keys[::-1], lambda keys: keys + 1])
@pytest.mark.slow
def test_a_wrong_index_is_found_and_rebuilt(store, models, tmp_path, monkeypatch, keys):
    monkeypatch.setattr(index, "INDEXED_ABOVE", 280)
    for number in range(300):
        save(tmp_path / f"many/{number}.png", noise(number, (8, 8)))
    store.add("many", tmp_path / "many")
    store.embed(workers=1)
    assert_sound(store)
    with monkeypatch.context() as faulty:
        write = index.write_index_file
        faulty.setattr(index, "write_index_file", lambda p, d, own, *a: write(p, d, keys(own), *a))
        faulty.setattr(IndexFile, "depths", lambda self, query, own: own)
        store.embed(reindex=True)
    assert [fault["check"] for fault in faults(store)] == ["index"]
    assert not faults(store, repair=True)
    assert len(store.sql("FROM indexes")) == 1
