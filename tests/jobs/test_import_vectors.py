import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lexiscope
from lexiscope import LexiscopeError
from lexiscope.jobs.ingest.vectors import files as vector_files
from lexiscope.jobs.ingest.vectors import importer
from support.files import noise, rows, save, value, vectors, write, write_descriptors
from support.pictures import stack

PAIRS = "SELECT list(similarity ORDER BY image_id, descriptor) FROM similarities"


@pytest.fixture
def known(embedded):
    return dict(sorted(vectors(embedded, "scans").items(), reverse=True))


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_files, "_ROWS_PER_BATCH", 4)
    monkeypatch.setattr(importer, "MAX_TILE_IMAGES", 8)
    return lexiscope.open(tmp_path / "fresh")


def parquet(path, /, **columns):
    pq.write_table(pa.table({name: list(own) for name, own in columns.items()}), path)
    return path


def clip_retrieval(folder, paths, array):
    for name in ("img_emb", "metadata"):
        (folder / name).mkdir(parents=True)
    for number, part in enumerate((slice(0, 11), slice(11, None))):
        np.save(folder / f"img_emb/img_emb_{number}.npy", np.float16(array)[part])
        parquet(folder / f"metadata/metadata_{number}.parquet", image_path=paths[part])
    return folder


def test_imported_vectors_spare_the_embedding(embedded, known, fresh, models, scans, tmp_path):
    fresh.add("scans", scans)
    fresh.import_descriptors(tmp_path / "signs.json")
    scaled = 3 * np.array(list(known.values()))
    file = parquet(tmp_path / "v.parquet", image_id=[*known, "stray"], emb=[*scaled, scaled[0]])
    (row,) = fresh.import_vectors("scans", file, model="tiny/a", check=5).to_pylist()
    assert (row["images"], row["without_image"], row["checked"]) == (27, 1, 5)
    assert row["least_cosine"] == pytest.approx(1)
    assert fresh.embed()["images"].to_pylist() == [0]
    assert len(models.images) == 5
    assert value(fresh, PAIRS) == pytest.approx(value(embedded, PAIRS), abs=1e-6)
    assert rows(fresh, "SELECT DISTINCT computed_on FROM image_vectors") == [("imported",)]
    (again,) = fresh.import_vectors("scans", file, model="tiny/a").to_pylist()
    assert (again["images"], again["already_stored"]) == (0, 27)


@pytest.mark.parametrize("added_first", [True, False])
def test_clip_retrievals_folder(known, fresh, scans, tmp_path, added_first):
    if added_first:
        fresh.add("scans", scans)
    place = "/on/another/machine" if added_first else scans
    folder = clip_retrieval(tmp_path / "out", [f"{place}/{n}" for n in known], list(known.values()))
    assert fresh.import_vectors("scans", folder, model="tiny/a")["checked"].to_pylist() == [27]
    found = {name.removeprefix(f"{scans}/"): own for name, own in vectors(fresh, "scans").items()}
    np.testing.assert_allclose([found[name] for name in known], list(known.values()), atol=1e-3)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda v: np.roll(v, 1, axis=0), "has a cosine of .* another row"),
        (lambda v: np.vstack([v[:20], v[21:], v[:1]]), "has a cosine of"),
        (lambda v: v + 0.05, "another model"),
        (lambda v: v[:, :5], "vectors of 5 numbers, but tiny/a gives 12"),
        (lambda v: np.vstack([v[:-1], v[-1] * np.nan]), "row 27: the vector is zero or not finite"),
        (lambda v: [*v[:-1], v[-1][:3]], "all have one length"),
        (lambda v: [*v[:-1], None], "all have one length"),
    ],
)
def test_wrong_vectors_change_nothing(known, fresh, scans, tmp_path, spoil, cause):
    fresh.add("scans", scans)
    file = parquet(tmp_path / "v.parquet", id=known, vector=spoil(np.array(list(known.values()))))
    with pytest.raises(LexiscopeError, match=cause):
        fresh.import_vectors("scans", file, model="tiny/a", check=3)
    assert value(fresh, "SELECT count(*) FROM models") == 0
    assert value(fresh, "SELECT count(*) FROM image_vectors") == 0


def test_the_sample_has_each_kind_of_image(known, fresh, scans, tmp_path):
    """The other program embedded the whole image, where we would crop to its mask."""
    save(scans / "train/SICK/04_mask.png", np.pad(np.ones((4, 4), bool), 6))
    fresh.add("scans", scans, margin=0)
    file = parquet(tmp_path / "v.parquet", path=known, vector=known.values())
    with pytest.raises(LexiscopeError, match=r"SICK/04\.png' has a cosine"):
        fresh.import_vectors("scans", file, model="tiny/a", check=2)


def test_stored_vectors_are_never_replaced(embedded, known, tmp_path):
    first, second, *_ = known
    file = parquet(tmp_path / "v.parquet", id=[first], vector=[known[second]])
    with pytest.raises(LexiscopeError, match="the one stored for the same content"):
        embedded.import_vectors("scans", file, model="tiny/a")
    file = parquet(file, id=[first, first], vector=[known[first]] * 2)
    with pytest.raises(LexiscopeError, match="several rows for"):
        embedded.import_vectors("scans", file, model="tiny/a")


def test_a_folder_whose_parts_do_not_pair_is_refused(known, fresh, tmp_path):
    folder = clip_retrieval(tmp_path / "out", list(known)[:-1], list(known.values()))
    with pytest.raises(LexiscopeError, match="has 16 vectors, but its metadata has 15 rows"):
        fresh.import_vectors("d", folder, model="tiny/a")
    (folder / "img_emb/img_emb_1.npy").unlink()
    with pytest.raises(LexiscopeError, match=r"needs both img_emb_1\.npy"):
        fresh.import_vectors("d", folder, model="tiny/a")


@pytest.mark.parametrize("model", ["tiny/a", "external:lab"])
def test_an_export_is_a_whole_study_without_the_images(
    embedded, fresh, scans, tmp_path, capsys, model
):
    embedded.export(tmp_path / "out")
    shutil.rmtree(scans)
    files = (tmp_path / f"out/{side}_vectors.parquet" for side in ("image", "text"))
    fresh.import_vectors("scans", next(files), model=model, texts=next(files))
    assert "not checked against" in capsys.readouterr().err
    fresh.import_descriptors(tmp_path / "signs.json")
    assert vectors(fresh, "scans") == vectors(embedded, "scans")
    ours, theirs = (s.evaluate("scans", "signs", shots=[0, 2], runs=3) for s in (fresh, embedded))
    assert ours["auc"].to_pylist() == pytest.approx(theirs["auc"].to_pylist())


def test_a_dataset_of_vectors_alone(fresh, models, tmp_path):
    points = np.random.default_rng(0).normal(size=(30, 12))
    first = parquet(tmp_path / "a.parquet", id=range(20), label=[0, 1] * 10, vector=points[:20])
    more = parquet(tmp_path / "b.parquet", id=range(20, 30), vector=points[20:])
    fresh.import_vectors("d", first, model="external:lab", test_fraction=0.2)
    fresh.import_vectors("d", more, model="external:lab", split="extra")
    assert rows(fresh, "SELECT split, count(*) FROM images GROUP BY 1 ORDER BY 2") == [
        ("test", 4),
        ("extra", 10),
        ("train", 16),
    ]
    assert len(fresh.evaluate("d", method="discriminant", shots=2, runs=2)) == 1
    for refused in (fresh.embed, lambda: fresh.search("d", "round")):
        with pytest.raises(LexiscopeError, match="external:lab cannot be run"):
            refused()

    parquet(first, id=range(20), label=[0, 1] * 10, vector=[-points[0], *points[1:20]])
    assert fresh.import_vectors("d", first, model="external:lab")["images"].to_pylist() == [1]
    assert np.dot(vectors(fresh, "d")["0"], points[0]) < 0

    fresh.import_descriptors(write_descriptors(tmp_path / "signs.json"))
    assert fresh.embed("tiny/a")["failed"].to_pylist() == [30]
    assert "no image file" in value(fresh, "SELECT DISTINCT reason FROM failures", model="tiny/a")
    assert fresh.embed()["model"].to_pylist() == ["tiny/a"]


def test_an_exported_crop_is_never_filed_as_the_whole_image(lesions, fresh, tmp_path):
    lesions.export(tmp_path / "out")
    file = tmp_path / "out/image_vectors.parquet"
    fresh.import_vectors("copy", file, model="tiny/a")
    fresh.add("wider", tmp_path / "lesions", margin=3)
    with pytest.raises(LexiscopeError, match="another mask, margin or padding"):
        fresh.import_vectors("wider", file, model="tiny/a")
    fresh.add("same", tmp_path / "lesions")
    assert fresh.import_vectors("same", file, model="tiny/a")["images"].to_pylist() == [12]


def test_exported_frames_stay_on_one_side(store, models, fresh, tmp_path):
    for number in range(10):
        write(tmp_path / f"films/{number}.tif", stack(noise(number, (5, 16, 16))))
    store.add("d", tmp_path / "films")
    store.embed(workers=1)
    store.export(tmp_path / "out")
    fresh.import_vectors(
        "d", tmp_path / "out/image_vectors.parquet", model="tiny/a", test_fraction=0.2
    )
    assert value(fresh, "SELECT count(DISTINCT (content_hash, split)) FROM images") == 10


def test_ids_that_the_paths_contradict_are_refused(fresh, tmp_path):
    names = [save(tmp_path / f"{name}.png").name for name in "ab"]
    fresh.add("d", write(tmp_path / "m.csv", "id,path\n0,a.png\n1,b.png\n2,gone.png"))
    file = parquet(tmp_path / "v.parquet", id=[0, 1], path=names[::-1], vector=np.eye(2))
    with pytest.raises(LexiscopeError, match=r"gives the id '0' to b\.png"):
        fresh.import_vectors("d", file, model="external:x")
    fresh.import_vectors("d", file, model="external:x", id_column="")
    assert vectors(fresh, "d") == {"0": [0, 1], "1": [1, 0]}
    assert rows(fresh, "SELECT image_id, reason FROM failures") == [("2", "no vector was imported")]
    assert len(fresh.export(tmp_path / "out")) == 5


def test_a_second_model_joins_the_same_images(fresh, tmp_path):
    for model, place in (("external:a", "x"), ("external:b", "/data/x")):
        file = tmp_path / f"{len(place)}.parquet"
        parquet(file, path=[f"{place}/{n}.png" for n in "01"], vector=np.eye(2))
        fresh.import_vectors("d", file, model=model)
    assert rows(fresh, "SELECT status FROM images") == [("embedded",)] * 2
