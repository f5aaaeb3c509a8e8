import shutil
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lexiscope import LexiscopeError, UsageError
from lexiscope.jobs.ingest.splitting import assign_splits
from lexiscope.store.tables import IMAGES, SPLITS
from support.files import rows, save, value

SIDES = "SELECT image_id, split FROM images WHERE dataset = 'd'"


@pytest.fixture
def tree(tmp_path):
    """40 sick and 20 well images, two of each patient."""
    for number in range(60):
        label = "sick" if number < 40 else "well"
        save(tmp_path / f"tree/{label}/person{number // 2}_view{number % 2}.png")
    return tmp_path / "tree"


def test_the_split_is_stratified_seeded_and_keeps_patients_whole(store, tree):
    options = {"test_fraction": 0.3, "group_pattern": r"^person(\d+)_"}
    counts = store.add("d", tree, **options)
    assert counts["images"].to_pylist() == [12, 6, 28, 14]
    assert value(store, "SELECT group_id FROM images WHERE image_id LIKE '%n17_view1%'") == "17"
    assert value(store, "SELECT count(DISTINCT (group_id, split)) FROM images") == 30
    store.add("same", tree, **options, seed=0)
    store.add("other", tree, **options, seed=1)
    first, same, other = (
        dict(rows(store, SIDES.replace("'d'", f"'{name}'"))) for name in ("d", "same", "other")
    )
    assert first == same != other


def test_nothing_moves_when_files_come_go_change_or_return(store, tree, tmp_path):
    store.add("d", tree, test_fraction=0.25, group_column="")
    before = dict(rows(store, SIDES))
    away, renamed, edited, copied = [name for name, side in before.items() if side == "test"][:4]
    (tree / away).rename(tmp_path / "away.png")
    (tree / renamed).rename(tree / "well/renamed.png")
    save(tree / edited, format="BMP")
    shutil.copy(tree / copied, tree / "well/copy.png")
    for number in range(40):
        save(tree / f"sick/new{number}.png")
    store.add("d", tree)
    (tmp_path / "away.png").rename(tree / "sick/back.png")
    store.add("d", tree)
    after = dict(rows(store, SIDES))
    assert all(after[name] == side for name, side in before.items() if name in after)
    assert {after[n] for n in ("sick/back.png", "well/renamed.png", "well/copy.png")} == {"test"}
    assert 9 <= sum(side == "test" for name, side in after.items() if "new" in name) <= 13


def test_a_patient_in_another_source_decides_the_side(store, tree, tmp_path):
    for number in range(10):
        save(tmp_path / f"held/sick/person{number}_later.png")
    store.add("d", tmp_path / "held", split="test", group_pattern=r"person\d+")
    store.add("d", tree, test_fraction=0.1, group_pattern=r"person\d+")
    assert value(store, "SELECT count(DISTINCT (group_id, split)) FROM images") == 30


def test_groups_that_come_after_the_split_move_nothing_and_are_reported(store, tree, capsys):
    store.add("d", tree, test_fraction=0.5, group_column="")
    before = rows(store, SIDES)
    store.add("d", tree, group_pattern=r"person\d+")
    assert rows(store, SIDES) == before
    assert "left out of training" in capsys.readouterr().err


def test_a_split_is_not_made_twice_or_over_another(store, tree, scans):
    store.add("d", tree, test_fraction=0.2, group_column="")
    for options in ({"test_fraction": 0.3}, {"seed": 4}):
        with pytest.raises(LexiscopeError, match=r"made with --test-fraction 0\.2 and --seed 0"):
            store.add("d", tree, **options)
    with pytest.raises(LexiscopeError, match=r"already has a split \(test, train\)"):
        store.add("e", scans, test_fraction=0.2)
    assert store.add("e", scans, test_fraction=0.2, split_column="")["images"][0].as_py() == 3
    for options in ({"test_fraction": 1}, {"test_fraction": 0.2, "split": "a"}, {"seed": 1}):
        with pytest.raises(UsageError):
            store.add("f", tree, **options)


@pytest.mark.parametrize(
    "names", [("{}_left", "{}_right"), ("P{}_L_CC", "P{}_R_CC"), ("patient0{}_1", "patient0{}_2")]
)
def test_no_split_is_made_across_a_patient_in_the_names(store, tmp_path, names):
    for name in (name.format(number) for name in names for number in range(4)):
        save(tmp_path / f"flat/{name}.png")
    with pytest.raises(LexiscopeError, match="seem to show one patient") as refusal:
        store.add("d", tmp_path / "flat", test_fraction=0.5)
    store.add("d", tmp_path / "flat", test_fraction=0.5, **refusal.value.fix)
    sides = store.sql("SELECT DISTINCT group_id, split FROM images")
    assert len(sides) == len(set(sides["group_id"].to_pylist())) == 4


def test_a_pattern_with_a_slash_sees_the_folders(store, tree):
    store.add("d", tree, group_pattern=r"^(\w+)/person(\d)_")
    assert value(store, "SELECT min(group_id) FROM images") == "sick/0"
    assert value(store, "SELECT count(group_id) FROM images") == 20
    with pytest.raises(LexiscopeError, match=r"matches no image; .* such as person0_view0\.png"):
        store.add("d", tree, group_pattern="patient")
    with pytest.raises(UsageError, match="not a regular expression"):
        store.add("d", tree, group_pattern="(")


def images(records):
    return [
        {"image_id": f"i{n}", "label": c, "group_id": g, "content_hash": f"h{h}", "split": None}
        for n, (c, g, h) in enumerate(records)
    ]


def split(images, past, fraction):
    splits = assign_splits(
        IMAGES.from_rows(images), np.ones(len(images), bool), SPLITS.from_rows(past), fraction, 0
    )
    for row, side in zip(images, splits.to_pylist(), strict=True):
        row["split"] = side


groups = st.none() | st.integers(0, 20).map("p{}".format) | st.integers(0, 3).map("P{}".format)
records = st.lists(st.tuples(st.sampled_from("abc"), groups, st.integers(0, 99)), max_size=40)
fractions = st.floats(0.05, 0.95)


@given(records, fractions, st.randoms())
def test_no_group_or_file_is_on_both_sides_whatever_the_order(records, fraction, random):
    first, second = images(records), images(records)
    split(first, [], fraction)
    shuffled = random.sample(second, len(second))
    split(shuffled, [], fraction)
    assert first == second
    sides = defaultdict(set)
    for row in first:
        for tie in (row["content_hash"], (row["group_id"] or row["image_id"]).lower()):
            sides[tie].add(row["split"])
    assert all(own in ({"train"}, {"test"}) for own in sides.values())


@given(st.lists(st.sampled_from("abc"), max_size=60), st.integers(0, 60), fractions)
def test_each_class_keeps_its_share_as_images_are_added(labels, cut, fraction):
    every = [(label, None, number) for number, label in enumerate(labels)]
    past, now = images(every[:cut]), images(every)
    split(past, [], fraction)
    split(now, past, fraction)
    assert now[:cut] == past
    for label in "abc":
        tested = sum(row["split"] == "test" for row in now if row["label"] == label)
        assert abs(tested - fraction * labels.count(label)) <= 0.5001


def test_large_groups_are_tested_as_often_as_small_ones():
    sizes = [30] * 10 + [1] * 300
    patients = [f"p{number}" for number, size in enumerate(sizes) for _ in range(size)]
    every = images(("a", patient, number) for number, patient in enumerate(patients))
    split(every, [], 0.2)
    assert sum(row["split"] == "test" for row in every[:300]) == 60
