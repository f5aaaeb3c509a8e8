import json
import shutil
from array import array

import pyarrow.parquet as pq
import pytest
from PIL import Image

import lexiscope
from lexiscope import LexiscopeError
from lexiscope.store import index
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tables import IMAGE_KEYS, IMAGES
from support.files import manifest_of, noise, rows, save, value, write, write_descriptors
from support.nights import assert_sound, contents, image_ids, outcomes, write_config

GONE = "test/SICK/03.png"


def everything_on_disk(store):
    """Of every file, whether a snapshot lists it or not."""
    return "".join(
        str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else path.read_text()
        for path in store.path.rglob("*")
        if path.is_file()
    )


def test_the_next_night_does_not_bring_an_image_back_even_renamed(embedded, scans, tmp_path):
    before = contents(embedded)
    embedded.remove("images", "scans", [GONE])
    (scans / GONE).rename(scans / "test/SICK/renamed.png")
    assert "failed" not in embedded.run(write_config(tmp_path))["outcome"].to_pylist()
    assert len(image_ids(embedded)) == 26
    (scans / "test/SICK/renamed.png").rename(scans / GONE)
    embedded.remove("images", "scans", [GONE], undo=True)
    embedded.run(write_config(tmp_path))
    assert contents(embedded) == before


def test_a_removed_patients_later_images_stay_out(store, scans):
    def by_number(records):
        return [[*record[:3], f"P{record[2]}{record[0][-6:-4]}"] for record in records]

    store.add("scans", manifest_of(scans, by_number))
    removed = store.remove("group", "scans", ["ptest03"])["name"].to_pylist()
    assert removed == [GONE, "test/WELL/03.png"]
    save(scans / "test/SICK/again03.png")
    store.add("scans", manifest_of(scans, by_number))
    assert len(image_ids(store)) == 25


@pytest.mark.parametrize(
    ("kind", "name", "step", "view"),
    [
        ("dataset", "scans", "add", "images"),
        ("set", "signs", "import", "descriptors"),
        ("model", "tiny/a", "embed", "models"),
    ],
)
def test_a_night_skips_what_was_removed_until_that_is_undone(
    embedded, tmp_path, kind, name, step, view
):
    before, config = contents(embedded), write_config(tmp_path)
    write(config, 'models = ["tiny/a"]' + config.read_text())
    embedded.remove(kind, name)
    steps = dict(outcomes(embedded.run(config)))
    assert (steps[step], "failed" in steps.values()) == ("skipped", False)
    embedded.compact(erase=True)
    assert rows(embedded, f"FROM {view}") == rows(embedded, "FROM stored.similarities") == []
    assert_sound(embedded)
    embedded.remove(kind, name, undo=True)
    embedded.run(config)
    assert contents(embedded) == before
    assert_sound(embedded)


def test_a_command_that_names_a_removed_thing_says_how_to_allow_it(embedded, scans):
    embedded.remove("dataset", "scans")
    with pytest.raises(LexiscopeError, match="`lexiscope remove dataset scans --undo`"):
        embedded.add("scans", scans)


def test_one_unknown_id_removes_nothing(embedded):
    with pytest.raises(LexiscopeError, match=r"no such images: typo\.png; nothing was changed"):
        embedded.remove("images", "scans", [GONE, "typo.png"])
    assert GONE in image_ids(embedded)


@pytest.mark.parametrize("deleted_first", [False, True])
@pytest.mark.slow
def test_erasing_leaves_no_trace_and_says_which_snapshots_end(
    store, models, scans, tmp_path, cli, deleted_first
):
    store.import_descriptors(write_descriptors(tmp_path / "signs.json"))
    store.add("scans", scans)
    store.embed(workers=1)
    store.pin("earlier")
    before = contents(store)
    secret = save(scans / "test/SICK/Jane-Doe.png")
    store.add("scans", scans)
    store.embed(workers=1)
    store.pin("later")
    own = "FROM images NATURAL JOIN image_vectors NATURAL JOIN similarities"
    traces = rows(
        store,
        f"""SELECT 'Jane-Doe', content_hash, vector[1], similarity {own}
        WHERE image_id LIKE '%Jane%'""",
    )
    traces = {str(trace) for row in traces for trace in row}
    if deleted_first:
        secret.unlink()
        store.add("scans", scans)
    store.remove("images", "scans", ["test/SICK/Jane-Doe.png"])
    assert all(trace in everything_on_disk(store) for trace in traces)

    (foretold,) = store.compact(erase=True, dry_run=True).to_pylist()
    outcome = cli("compact", "--erase", "--format", "json")
    (result,) = json.loads(outcome.out)
    assert result["ended_pins"] == foretold["ended_pins"] == ["later"]
    assert result["ended_snapshots"] == foretold["ended_snapshots"]
    assert "Erasing ends" in outcome.err
    store.add("scans", scans)
    assert not [trace for trace in traces if trace in everything_on_disk(store)]
    assert contents(store) == before == contents(lexiscope.open(store.path, snapshot="earlier"))
    assert value(store, "SELECT erased FROM removals")
    assert_sound(store)


def test_erasing_a_set_keeps_the_phrases_that_another_has(embedded, tmp_path):
    before = contents(embedded)
    embedded.import_descriptors(write_descriptors(tmp_path / "own.json", ["secret", "hazy patch"]))
    embedded.embed()
    embedded.remove("set", "o*")
    embedded.compact(erase=True)
    assert "secret" not in everything_on_disk(embedded)
    assert contents(embedded) == before


def test_a_copy_that_stays_is_named(embedded, scans, cli):
    shutil.copy(scans / GONE, scans / "test/SICK/copy.png")
    embedded.add("scans", scans)
    assert "test/SICK/copy.png" in cli("remove", "images", "scans", GONE).err
    embedded.add("scans", scans)
    assert {GONE, "test/SICK/copy.png"} & image_ids(embedded) == {"test/SICK/copy.png"}


@pytest.mark.slow
def test_erasing_builds_the_index_anew(store, models, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "INDEXED_ABOVE", 280)
    for number in range(300):
        save(tmp_path / f"many/{number}.png", noise(number, (8, 8)))
    store.add("many", tmp_path / "many")
    store.embed(workers=1)
    erased = value(store, "SELECT vector FROM image_vectors WHERE image_id = '7.png'")

    def is_indexed():
        files = store.path.rglob("*.faiss")
        return any(array("f", erased).tobytes() in path.read_bytes() for path in files)

    assert is_indexed()
    store.remove("images", "many", ["7"])
    store.compact(erase=True)
    assert (is_indexed(), value(store, "SELECT vectors FROM indexes")) == (False, 299)
    assert len(store.neighbours("many", "0", top=1000)) == 298
    assert_sound(store)


def test_another_file_ending_is_another_image(embedded, scans):
    (scans / GONE).unlink()
    save(scans / "test/SICK/03.jpg")
    embedded.add("scans", scans)
    assert embedded.remove("images", "scans", [GONE])["name"].to_pylist() == [GONE]
    with pytest.raises(LexiscopeError, match="no such images"):
        embedded.remove("images", "scans", ["test/SICK/03.bmp"])
    assert len(embedded.remove("images", "scans", ["test/SICK/03"])) == 1


@pytest.mark.parametrize(("kind", "name"), [("images", "a/Pa3x.tif"), ("group", "Pa3x")])
def test_frames_that_were_deleted_long_ago_are_erased_from_the_split(
    store, models, tmp_path, kind, name
):
    for label, number in ((label, number) for label in "ab" for number in range(6)):
        more = [Image.fromarray(noise((label, number)))]
        save(tmp_path / f"v/{label}/P{label}{number}x.tif", save_all=True, append_images=more)
    store.add("v", tmp_path / "v", test_fraction=0.3, group_pattern="P.*x")
    store.embed(workers=1)
    (tmp_path / "v/a/Pa3x.tif").unlink()
    store.add("v", tmp_path / "v")
    store.compact(keep_days=0)
    store.remove(kind, "v", [name])
    store.compact(erase=True)
    assert "Pa3x" not in everything_on_disk(store)
    assert value(store, "SELECT count(*) FROM stored.image_vectors") == 22


@pytest.mark.parametrize("renamed", [False, True])
def test_a_source_can_lose_all_its_images(embedded, tmp_path, renamed):
    only = save(tmp_path / "patient-77/only.png")
    config = write_config(tmp_path, '[[datasets]]\nname = "scans"\nsource = "patient-77"')
    embedded.run(config)
    embedded.remove("images", "scans", ["only"])
    embedded.compact(erase=True)
    only.rename(only.with_stem("other" if renamed else "only"))
    assert "failed" not in embedded.run(config)["outcome"].to_pylist()
    assert len(image_ids(embedded)) == len(StoreFolder(embedded.path).latest().read(IMAGE_KEYS))
    assert len(embedded.sql("FROM sources")) == 1


def test_a_damaged_old_catalogue_stops_neither_compaction_nor_erasure(embedded, scans):
    embedded.pin("paper")
    (catalogue,) = StoreFolder(embedded.path).latest().files_of(IMAGES)
    (embedded.path / catalogue.path).write_text("damaged")
    embedded.verify(repair=True)
    embedded.remove("images", "scans", [f"test/WELL/0{number}" for number in range(5)])
    embedded.compact()
    assert embedded.compact(erase=True)["ended_pins"].to_pylist() == [["paper"]]
    assert_sound(embedded)


def test_a_group_does_not_take_the_image_that_now_has_its_id(store, scans):
    def given_to(patient):
        return manifest_of(scans, lambda rows: [[*r[:3], patient * (r[0] == GONE)] for r in rows])

    store.add("scans", given_to("first"))
    save(scans / GONE, noise("another"))
    store.add("scans", given_to("second"))
    assert not store.remove("group", "scans", ["first"])
    assert GONE in image_ids(store)
