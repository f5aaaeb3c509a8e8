import random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lexiscope
from lexiscope import LexiscopeError, UsageError
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tables import SIMILARITIES
from lexiscope.store.upkeep import compaction
from support.files import noise, rows, save, value, write_descriptors, write_table
from support.nights import assert_sound, contents, image_ids, outcomes, write_config


def grow(store, scans, night):
    save(scans / f"train/SICK/new{night}.png")
    store.add("scans", scans)
    store.embed(workers=1)


@pytest.mark.slow
def test_seeded_nights_with_compaction_equal_a_store_built_at_once(
    embedded, scans, tmp_path, days_pass, monkeypatch
):
    monkeypatch.setattr(compaction, "_PAIRS_PER_BATCH", 50)
    generator, sets, totals = random.Random(1), ["signs"], []
    for night in range(12):
        old = generator.sample(sorted(scans.rglob("*.png")), 2)
        old[0].unlink()
        save(old[1], noise(night))
        if night % 3 == 0:
            sets.append(f"set{night}")
            embedded.import_descriptors(write_descriptors(tmp_path / f"{sets[-1]}.json", sets[-1:]))
        grow(embedded, scans, night)
        before = contents(embedded, tolerance=0)
        totals += embedded.compact(keep_days=2).to_pylist()
        assert before == contents(embedded)
        assert_sound(embedded)
        days_pass(1)
    for count in ("merged_files", "dropped_vectors", "expired_snapshots", "freed_bytes"):
        assert sum(row[count] for row in totals)
    assert len(StoreFolder(embedded.path).latest().files_of(SIMILARITIES)) <= 4

    fresh = lexiscope.open(tmp_path / "fresh")
    fresh.add("scans", scans)
    for name in sets:
        fresh.import_descriptors(tmp_path / f"{name}.json")
    fresh.embed(workers=1)
    assert contents(embedded) == contents(fresh)


def test_a_large_file_is_not_rewritten_for_small_ones(embedded, scans):
    (large,) = StoreFolder(embedded.path).latest().files_of(SIMILARITIES)
    for night in range(3):
        grow(embedded, scans, night)
    embedded.compact()
    files = StoreFolder(embedded.path).latest().files_of(SIMILARITIES)
    assert (files[0], len(files)) == (large, 2)
    assert embedded.compact()["merged_files"].to_pylist() == [0]


@given(st.integers(0, 1000), st.integers(1, 10_000))
def test_a_year_of_nights_leaves_few_files_and_rewrites_a_row_few_times(seed, first):
    generator, sizes, rewritten = random.Random(seed), [first], 0
    for _ in range(365):
        sizes.append(generator.randint(1, 100))
        files = [SimpleNamespace(path=place, rows=size) for place, size in enumerate(sizes)]
        for group in compaction.to_merge(files, 10**9):
            merged = sum(file.rows for file in group)
            sizes = [*(file.rows for file in files if file not in group), merged]
            rewritten += merged
        assert len(sizes) <= 7
    assert rewritten < 15 * sum(sizes)


def test_a_snapshot_lasts_a_week_from_its_replacement_or_for_good_if_pinned(
    embedded, scans, days_pass, cli
):
    published = embedded.evaluate("scans", "signs", shots=2, runs=3)
    embedded.pin("paper")
    grow(embedded, scans, 0)
    number = StoreFolder(embedded.path).latest().number
    days_pass(30)
    grow(embedded, scans, 1)
    days_pass(6)
    embedded.compact()
    assert (
        value(lexiscope.open(embedded.path, snapshot=number), "SELECT count(*) FROM images") == 28
    )
    days_pass(2)
    foretold = embedded.compact(dry_run=True)
    assert foretold == embedded.compact()
    assert "has been ended" in cli("status", "--snapshot", number).err
    pinned = lexiscope.open(embedded.path, snapshot="paper")
    assert pinned.evaluate("scans", "signs", shots=2, runs=3) == published
    count = cli("sql", "SELECT count(*) FROM images", "--snapshot", "paper", "--format", "csv")
    assert count.out.split()[-1] == "27"

    embedded.pin("paper", remove=True)
    assert embedded.compact()["expired_snapshots"].to_pylist() == [1]


def test_pins_and_old_snapshots_refuse_what_would_mislead(embedded, scans):
    embedded.pin("paper")
    with pytest.raises(LexiscopeError, match="already keeps snapshot"):
        embedded.pin("paper")
    with pytest.raises(UsageError, match="looks like a snapshot's number"):
        embedded.pin("2026")
    with pytest.raises(UsageError, match="can only be read"):
        lexiscope.open(embedded.path, snapshot="paper").add("scans", scans)
    with pytest.raises(LexiscopeError, match="unknown pin 'papr'; choose from: paper"):
        lexiscope.open(embedded.path, snapshot="papr").status()
    with pytest.raises(LexiscopeError, match="there is no snapshot 99"):
        embedded.pin("later", snapshot=99)


def test_an_image_that_comes_back_soon_needs_no_model(embedded, scans, tmp_path, models):
    (scans / "test").rename(tmp_path / "away")
    embedded.add("scans", scans, prune=True)
    embedded.compact()
    (tmp_path / "away").rename(scans / "test")
    embedded.add("scans", scans)
    embedded.embed()
    assert (models.loads, rows(embedded, "SELECT count(*) FROM similarities")) == ([], [(27 * 7,)])


def test_imported_vectors_are_never_dropped_unasked(catalogued, scans, tmp_path, days_pass):
    vectors = [(name, [1.0, place]) for place, name in enumerate(image_ids(catalogued))]
    file = write_table(tmp_path / "vectors.parquet", [("image_id", "vector"), *vectors])
    catalogued.import_vectors("scans", file, model="external:lab")
    catalogued.add("scans", scans, pad=True)
    days_pass(30)
    assert dict(outcomes(catalogued.run(write_config(tmp_path))))["embed"] == "skipped"
    catalogued.remove("set", "signs")
    catalogued.compact(erase=True, keep_days=0)
    catalogued.add("scans", scans, pad=False)
    assert value(catalogued, "SELECT count(*) FROM image_vectors") == 27

    catalogued.remove("dataset", "scans")
    catalogued.compact(keep_days=0)
    for dry_run in (True, False):
        assert catalogued.compact(erase=True, dry_run=dry_run)["dropped_vectors"][0].as_py() == 27
