import shutil

import pytest

from lexiscope import LexiscopeError
from support.files import rows, save, value, write

EVERYTHING = "FROM images ORDER BY ALL"


def test_add_returns_counts_by_split_and_label(store, scans):
    assert [tuple(row.values()) for row in store.add("d", scans).to_pylist()] == [
        ("d", "test", "SICK", 6, 0),
        ("d", "test", "WELL", 5, 0),
        ("d", "train", "SICK", 9, 0),
        ("d", "train", "WELL", 7, 0),
    ]


def test_adding_again_brings_a_source_up_to_date_with_its_options(store, scans, capsys):
    store.add("d", scans / "train", split="tune")
    (scans / "train/SICK/00.png").unlink()
    save(scans / "train/SICK/01.png")
    save(scans / "train/WELL/new.png")
    store.add("d", scans / "train")
    assert "1 new, 1 changed, 1 removed, 14 unchanged" in capsys.readouterr().err
    assert rows(store, "SELECT split, count(*) FROM images GROUP BY 1") == [("tune", 16)]


def test_an_unchanged_source_rewrites_no_catalogue(catalogued, scans):
    catalogued.add("scans", scans)
    assert len(list((catalogued.path / "tables/images").iterdir())) == 1


def test_sources_are_updated_one_at_a_time(store, tmp_path):
    for name in ("one/a.png", "two/b.png"):
        store.add("d", save(tmp_path / name).parent)
    store.add("d", save(tmp_path / "one/c.png").parent)
    assert rows(store, "SELECT image_id FROM images ORDER BY 1") == [
        ("a.png",),
        ("b.png",),
        ("c.png",),
    ]
    assert value(store, "SELECT count(*) FROM sources") == 2


def test_clashing_ids_are_refused(store, scans):
    store.add("d", scans / "train", split="train")
    with pytest.raises(LexiscopeError, match=r"the id 'SICK/00\.png' is already in dataset 'd'"):
        store.add("d", scans / "test", split="test", prune=True)
    assert value(store, "SELECT count(*) FROM images") == 16


def test_one_file_cannot_enter_a_dataset_through_two_sources(catalogued, scans):
    with pytest.raises(LexiscopeError, match=r"00\.png is already in dataset"):
        catalogued.add("scans", scans / "test", split="test")


def test_losing_over_a_tenth_takes_prune(catalogued, scans):
    before = catalogued.sql(EVERYTHING)
    for number in range(3):
        (scans / f"train/SICK/0{number}.png").unlink()
    with pytest.raises(LexiscopeError, match=r"3 of the 27 images .* --prune"):
        catalogued.add("scans", scans)
    assert catalogued.sql(EVERYTHING).equals(before)
    catalogued.add("scans", scans, prune=True)
    assert value(catalogued, "SELECT count(*) FROM images") == 24


def test_a_manifests_vanished_files_take_prune_too(store, tmp_path):
    manifest = write(tmp_path / "m.csv", "path\na.png\nb.png\n")
    first, _ = save(tmp_path / "a.png"), save(tmp_path / "b.png")
    store.add("d", manifest)
    first.unlink()
    with pytest.raises(LexiscopeError, match="1 of the 2 images"):
        store.add("d", manifest)


@pytest.mark.parametrize("left_empty", [True, False])
def test_an_unmounted_source_changes_nothing_even_with_prune(catalogued, scans, left_empty):
    before = catalogued.sql(EVERYTHING)
    shutil.rmtree(scans)
    if left_empty:
        scans.mkdir()
    with pytest.raises(LexiscopeError, match="no images" if left_empty else "cannot be reached"):
        catalogued.add("scans", scans, prune=True)
    assert catalogued.sql(EVERYTHING).equals(before)


def test_a_moved_source_keeps_its_vectors(embedded, scans, tmp_path):
    moved = shutil.move(scans, tmp_path / "moved")
    with pytest.raises(LexiscopeError, match="if it has moved here, add --prune"):
        embedded.add("scans", moved)
    embedded.add("scans", moved, prune=True)
    assert rows(embedded, "SELECT source, status, count(*) FROM images GROUP BY ALL") == [
        (str(moved), "embedded", 27)
    ]
    assert rows(embedded, "SELECT source FROM sources") == [(str(moved),)]


def test_a_moved_source_keeps_its_options(store, tmp_path):
    save(tmp_path / "old/a.png")
    manifest = write(tmp_path / "old/m.csv", "path,mask,case,no\na.png,a.png,p1,007\n")
    store.add("d", manifest, group_column="case", id_column="no", margin=2, root=manifest.parent)
    query = "SELECT image_id, group_id, margin, image_key FROM stored.images"
    before = rows(store, query)
    store.add("d", manifest.parent.rename(tmp_path / "new") / "m.csv", prune=True)
    assert rows(store, query) == before == [("007", "p1", 2, 0)]


def test_prune_does_not_mistake_other_images_for_a_moved_source(store, scans):
    store.add("d", scans / "train", split="train")
    shutil.rmtree(scans / "train")
    with pytest.raises(LexiscopeError, match="already in dataset"):
        store.add("d", scans / "test", split="test", prune=True)


def test_losing_the_masks_takes_prune(store, tmp_path):
    save(tmp_path / "flat/a.png")
    mask = save(tmp_path / "flat/a_mask.png")
    store.add("d", mask.parent)
    mask.unlink()
    with pytest.raises(LexiscopeError, match="1 of the 1 masks"):
        store.add("d", mask.parent)
