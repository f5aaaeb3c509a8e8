"""A cropped, resized, recompressed or marked copy counts as identical bytes do."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lexiscope import LexiscopeError
from lexiscope.jobs.images.copies import job, shortlist
from lexiscope.jobs.images.copies.job import Clusters
from lexiscope.jobs.images.copies.keypoints import MAX_KEYPOINTS, find_keypoints
from lexiscope.queries.data.cohorts import case_numbers
from lexiscope.store.common.reporting import SILENT
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tables import COPIES, KEYPOINTS
from lexiscope.store.writer import writing
from support.files import noise, rows, save, value, write, write_descriptors, write_table
from support.nights import assert_sound


def tissue(seed, shape=(200, 260)):
    """Texture of several scales, over a shading that all share."""
    layers = (s * gaussian_filter(noise((seed, s), shape) - 127.5, s) for s in (1, 3, 8))
    shading = np.linspace(150, 70, shape[0])[:, None]
    return Image.fromarray((shading + sum(layers) / 2).clip(0, 255).astype(np.uint8))


def marked(picture):
    picture = picture.convert("RGB")
    draw = ImageDraw.Draw(picture)
    draw.line([60, 50, 150, 120], "yellow", 2)
    draw.text((10, 10), "LEFT 2:00 1.4 cm", "white")
    return picture


CHANGES = {
    "cropped": lambda picture: picture.crop((30, 8, 252, 176)),
    "halved": lambda picture: picture.resize((130, 100)),
    "squashed": lambda picture: picture.resize((400, 400)),
    "brightened": lambda picture: ImageEnhance.Brightness(picture).enhance(1.25),
    "marked": marked,
    "all": lambda picture: marked(picture.crop((10, 15, 240, 190)).resize((170, 130))),
}


def clusters(store):
    query = "SELECT list(image_id ORDER BY image_id) FROM copies GROUP BY cluster ORDER BY ALL"
    return [ids for (ids,) in rows(store, query)]


@pytest.fixture
def study(store, models, tmp_path):
    """Each of the first six training images has a changed copy in the test split."""
    root = tmp_path / "study"
    for number in range(16):
        save(root / "train" / ("sick", "well")[number % 2] / f"{number:02d}.png", tissue(number))
    for number, (name, change) in enumerate(CHANGES.items()):
        path = root / "test" / ("sick", "well")[number % 2] / f"{name}.jpg"
        save(path, change(tissue(number)), quality=70)
    store.add("study", root)
    store.import_descriptors(write_descriptors(tmp_path / "signs.json"))
    store.embed(workers=1)
    return root


def test_each_kind_of_copy_is_found_and_listed(store, study):
    labels = ("sick", "well") * 3
    expected = [
        [f"test/{label}/{name}.jpg", f"train/{label}/{number:02d}.png"]
        for number, (name, label) in enumerate(zip(CHANGES, labels, strict=True))
    ]
    assert clusters(store) == sorted(expected)
    found = store.audit("study").to_pylist()
    assert len(found) == 12
    assert {(row["finding"], row["crosses_splits"]) for row in found} == {("near_identical", True)}
    assert min(row["correlation"] for row in found) > 0.8


def test_every_analysis_leaves_copies_out_of_training(store, study, tmp_path):
    (row,) = store.evaluate("study", "signs", shots="all").to_pylist()
    assert (row["leaked_images"], row["train_images"]) == (6, 10)
    selected = store.select("study", "signs").sort_by("descriptor")
    in_sql = store.sql("FROM descriptor_scores('study', 'signs') ORDER BY descriptor")
    assert in_sql["score"].to_pylist() == pytest.approx(selected["score"].to_pylist(), abs=1e-6)
    lines = [f"{path.relative_to(study)},{path.parent.name}" for path in study.rglob("*.*")]
    store.add("study", study, concepts=write(tmp_path / "c.csv", "\n".join(["ID,CUIs", *lines])))
    assert store.concepts.evaluate("study", method="frequent")["leaked_images"].to_pylist() == [6]
    for split in ("train", "test"):
        store.add(split, study / split, split=split)
    other = store.evaluate("train", "signs", shots="all", test_dataset="test", separate_groups=True)
    assert other["leaked_images"].to_pylist() == [6]


def test_a_copy_is_of_the_whole_file_whatever_its_mask(store, models, tmp_path):
    for name, corner in (("a", 0), ("b", 150)):
        mask = np.zeros((200, 260), bool)
        mask[corner : corner + 30, corner : corner + 30] = True
        save(tmp_path / f"d/{name}_mask.png", mask)
    save(tmp_path / "d/a.png", tissue(0))
    save(tmp_path / "d/b.png", marked(tissue(0)))
    store.add("d", tmp_path / "d")
    store.embed(workers=1)
    assert clusters(store) == [["a.png", "b.png"]]


def test_a_scanners_frame_links_nothing_and_blank_or_tiny_pictures_do_no_harm(
    store, models, tmp_path
):
    for number in range(6):
        screen = Image.new("L", (320, 240))
        for line in range(0, 240, 14):
            ImageDraw.Draw(screen).text((2, line), f"MI {line} Hz" + " " * 105 + "TIS 0.4", 255)
        screen.paste(tissue(number, (170, 190)), (65, 40))
        save(tmp_path / f"d/{number}.png", screen)
    for number, shape in enumerate([(1, 1), (2, 150), (64, 64)]):
        save(tmp_path / f"d/blank{number}.png", np.full(shape, number, np.uint8))
    store.add("d", tmp_path / "d")
    assert store.embed(workers=1)["images"].to_pylist() == [9]
    assert clusters(store) == []


def test_only_new_pictures_are_compared(store, study, monkeypatch):
    before, aligned, align = clusters(store), [], job.align
    monkeypatch.setattr(job, "align", lambda *pair: aligned.append(pair) or align(*pair))
    store.embed("tiny/a", workers=1)
    assert aligned == []
    save(study / "test/sick/later.png", CHANGES["halved"](tissue(0)))
    store.add("study", study)
    store.embed(workers=1)
    assert len({row.tobytes() for own, *_ in aligned for row in own}) == 1
    grown = ["test/sick/cropped.jpg", "test/sick/later.png", "train/sick/00.png"]
    assert [ids for ids in clusters(store) if ids not in before] == [grown]


def test_a_picture_that_was_away_is_compared_with_those_that_came_meanwhile(store, study, tmp_path):
    away = shutil.move(study / "train/sick/10.png", tmp_path / "away.png")
    save(study / "test/sick/meanwhile.png", marked(tissue(10)))
    for _ in range(2):
        store.add("study", study)
        store.embed(workers=1)
        shutil.copy(away, study / "train/sick/10.png")
    assert ["test/sick/meanwhile.png", "train/sick/10.png"] in clusters(store)


def test_a_close_copy_of_a_file_that_has_gone_is_still_found(store, study, tmp_path):
    (study / "train/sick/10.png").unlink()
    store.add("new", save(tmp_path / "new/again.jpg", tissue(10), quality=95).parent)
    store.embed(workers=1)
    assert ["again.jpg", "train/sick/10.png"] in clusters(store)


def test_an_interrupted_search_cannot_pass_for_a_clean_result(store, study, monkeypatch):
    save(study / "test/sick/later.png", marked(tissue(10)))
    store.add("study", study)
    with monkeypatch.context() as patch:
        patch.setattr(job, "shortlist", None)
        with pytest.raises(TypeError):
            store.embed(workers=1)
    with pytest.raises(LexiscopeError, match="1 image not yet searched for copies"):
        store.evaluate("study", "signs", shots="all")
    store.embed(workers=1)
    assert store.evaluate("study", "signs", shots="all")["leaked_images"].to_pylist() == [7]


def test_imported_vectors_of_files_that_are_at_hand_are_searched_too(store, tmp_path):
    pictures = {"a.png": tissue(0), "b.png": marked(tissue(0)), "c.png": tissue(1)}
    for name, picture in pictures.items():
        save(tmp_path / "d" / name, picture)
    store.add("d", tmp_path / "d")
    records = [("image_id", "vector"), *zip(pictures, np.eye(3).tolist(), strict=True)]
    store.import_vectors("d", write_table(tmp_path / "v.parquet", records), model="external:x")
    assert clusters(store) == [["a.png", "b.png"]]


@pytest.mark.slow
def test_erasure_leaves_no_keypoints_and_repair_finds_the_copies_again(store, study):
    content = value(store, "SELECT content_hash FROM images WHERE image_id = 'train/sick/00.png'")
    store.remove("images", "study", ["train/sick/00.png"])
    store.compact(erase=True)
    assert content not in str([rows(store, f"FROM '{p}'") for p in store.path.rglob("*.parquet")])
    assert len(StoreFolder(store.path).latest().read(KEYPOINTS)) == 21

    def lose(table):
        for file in StoreFolder(store.path).latest().files_of(table):
            write(store.path / file.path, "damaged")
        store.verify(repair=True)

    lose(COPIES)
    store.embed(workers=1)
    lose(KEYPOINTS)
    assert len(clusters(store)) == 5
    (study / "train/well/01.png").unlink()
    store.add("new", save(study.parent / "new/copy.png", marked(tissue(10))).parent)
    store.embed(workers=1)
    assert len(clusters(store)) == 6
    assert_sound(store)


@pytest.mark.parametrize("first_new", [0, 25])
def test_the_shortlist_is_the_same_in_small_batches(monkeypatch, first_new):
    pictures = [tissue(n) for n in range(20)] + [marked(tissue(n)) for n in range(20)]
    codes = [find_keypoints(picture)["code"] for picture in pictures]
    rows = np.array([np.resize(some, MAX_KEYPOINTS) for some in codes])
    arguments = (rows, np.array(list(map(len, codes))), np.arange(40), first_new, SILENT)
    whole = np.transpose(shortlist.shortlist(*arguments)).tolist()
    assert whole == [[n, n - 20] for n in range(max(20, first_new), 40)]
    for limit, small in {"_BATCH_CODES": 300, "_PASS_CODES": 700, "_GROUP_PICTURES": 8}.items():
        monkeypatch.setattr(shortlist, limit, small)
    assert np.transpose(shortlist.shortlist(*arguments)).tolist() == whole


_SOME = st.none() | st.integers(0, 8)


@given(st.lists(st.tuples(st.integers(0, 20), _SOME, _SOME), min_size=1, max_size=25))
def test_a_unit_of_an_interval_is_all_that_bytes_groups_and_copies_join(images):
    columns = [pa.array(own, pa.int32()) for own in zip(*images, strict=True)]
    units = case_numbers(pa.table(columns, ["content_hash", "group_id", "cluster"]))
    ties = [{tie for tie in enumerate(image) if tie[1] is not None} for image in images]
    tied = [[bool(a & b) for a in ties] for b in ties]
    assert units.tolist() == connected_components(coo_array(tied))[1].tolist()


def test_a_new_link_joins_two_stored_clusters(store, tmp_path):
    columns = [list("abcdef"), [None] * 6, [4, 4, 7, 7, None, None], [0.9] * 4 + [None] * 2]
    found = Clusters(pa.table(columns, schema=COPIES.schema))
    for earlier in (0, 3):
        found.link(4, earlier, 0.95)
    with writing(StoreFolder(store.path)) as writer, writer.transaction("test") as transaction:
        found.save(transaction)
    stored = writer.snapshot.read(COPIES).to_pydict()
    assert stored["cluster"] == [4, 4, 4, 4, 4, None]
    assert stored["correlation"] == [0.95, 0.9, 0.9, 0.95, 0.95, None]
