import csv
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from lexiscope import LexiscopeError, UsageError
from lexiscope.queries import suggest
from lexiscope.queries.stats.coverage import medoids
from support.files import manifest_of, noise, rows, save, write, write_table
from support.pictures import stack


def suggested(store, dataset, **options):
    return store.suggest(dataset, **options)["image_id"].to_pylist()


def unit(points):
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


def import_points(store, tmp_path, name, points, labels):
    columns = {"image_id": [f"p{n:03d}" for n in range(len(points))], "label": labels}
    pq.write_table(pa.table(columns | {"vector": list(points)}), tmp_path / f"{name}.parquet")
    store.import_vectors(name, tmp_path / f"{name}.parquet", model="external:points")


@pytest.mark.parametrize("seed", range(6))
def test_each_medoid_is_the_one_that_adds_most_coverage(seed):
    generator = np.random.default_rng(seed)
    points, known = (unit(generator.normal(size=(count, 5))) for count in (30, seed))
    weights = generator.random(30)

    def coverage(chosen):
        return weights @ np.exp(3 * (points @ np.vstack([known, points[chosen]]).T - 1)).max(axis=1)

    expected = []
    for _ in range(12):
        expected.append(max({*range(30)} - {*expected}, key=lambda n: coverage([*expected, n])))
    assert medoids(points, known, weights, 12).tolist() == expected
    assert sorted(medoids(points[[0] * 4], known, weights[:4], 4)) == [0, 1, 2, 3]


def test_it_covers_the_clusters_that_have_no_label_also_from_a_sample(store, tmp_path, monkeypatch):
    clusters = np.repeat(range(4), [60, 20, 10, 10])
    points = np.eye(4)[clusters] + np.random.default_rng(0).normal(0, 0.02, (100, 4))
    import_points(store, tmp_path, "blobs", points, ["a", *[""] * 99])
    for sample in (100, 50):
        monkeypatch.setattr(suggest, "_SAMPLE", sample)
        found = [clusters[int(name[1:])] for name in suggested(store, "blobs", count=3)]
        assert sorted(found) == [1, 2, 3]


@pytest.mark.parametrize("classes", [2, 3])
def test_with_enough_labels_it_prefers_images_between_the_classes(store, tmp_path, classes):
    """Of two new clusters, the smaller lies between two classes, and the larger leans to one."""
    axes = np.eye(5)
    centres = np.array([*axes[:classes], axes[0] + axes[3], axes[0] + axes[1] + axes[4]])
    clusters = np.repeat(range(classes + 2), [*[8] * classes, 12, 10])
    points = centres[clusters] + np.random.default_rng(0).normal(0, 0.02, (len(clusters), 5))
    for name, labels, expected in (("few", 2, classes), ("many", 8, classes + 1)):
        given = ["abc"[c] if c < classes and n % 8 < labels else "" for n, c in enumerate(clusters)]
        import_points(store, tmp_path, name, points, given)
        assert clusters[int(suggested(store, name, count=1)[0][1:])] == expected


def test_a_sample_of_the_labelled_images_keeps_the_rare_classes():
    classes = np.array([0, 0, 0, 1, 0, 2, 1])
    assert suggest._evenly_by_class(np.arange(7), classes).tolist() == [0, 3, 5, 1, 6, 2, 4]


def test_no_test_image_leak_label_or_second_copy_is_suggested_or_changes_anything(
    store, models, scans, embed_quickly
):
    def unlabelled(records):
        return [
            [path, label * ("00" in path), split, "p1" * ("shared" in path)]
            for path, label, split, _ in records
        ]

    train = scans / "train/SICK"
    shutil.copy(train / "00.png", train / "labelled-copy.png")
    shutil.copy(train / "01.png", train / "same.png")
    Image.open(train / "02.png").save(train / "resaved.png", "BMP")
    store.add("before", manifest_of(scans, unlabelled))
    shutil.copy(scans / "test/SICK/01.png", train / "leak.png")
    Image.open(scans / "test/SICK/02.png").save(train / "resaved-leak.png", "BMP")
    for path in ("train/WELL/shared.png", "valid/WELL/shared.png", "test/WELL/new.png"):
        save(scans / path)
    store.add("after", manifest_of(scans, unlabelled))
    with pytest.raises(LexiscopeError, match="embed"):
        store.suggest("after")
    embed_quickly(store)

    table = store.suggest("after", count=100)
    expected = [
        f"train/{c}/{n:02d}.png" for c, s in (("SICK", 9), ("WELL", 7)) for n in range(1, s)
    ]
    assert sorted(table["image_id"].to_pylist()) == expected
    assert table["image_id"].to_pylist() == suggested(store, "before", count=100)
    assert table["image_id"].to_pylist()[:3] == suggested(store, "after", count=3)
    first = table.to_pylist()[0]
    assert [first[f"{n}_images"] for n in ("labelled", "candidate", "leaked")] == [2, 14, 3]
    assert first["features"] == "vector and layers"
    assert "train/WELL/shared.png" in suggested(store, "after", count=100, test_split="test")
    with pytest.raises(UsageError, match="never suggested"):
        store.suggest("after", train_split="Testing")


def test_the_filled_file_labels_a_dataset_that_had_no_labels_or_splits(
    store, models, embed_quickly, cli, tmp_path
):
    for number in range(1, 5):
        save(tmp_path / f"new/{number}.png")
    write(tmp_path / "new/cine.tif", stack([noise(1), noise(2)]))
    store.add("new", tmp_path / "new")
    embed_quickly(store)
    assert "6 to choose from" in cli("suggest", "new").out
    files, given = [], {}
    for name in ("first", "second"):
        files.append(tmp_path / f"{name}.csv")
        assert cli("suggest", "new", "--count", 3, "--output", files[-1]).status == 0
        header, *lines = csv.reader(files[-1].read_text().splitlines())
        write_table(files[-1], [header, *([image, name, path] for image, _, path in lines)])
        given |= {image: name for image, _, _ in lines}
        store.add("new", tmp_path / "new", labels=files)
        assert dict(rows(store, "SELECT image_id, label FROM images WHERE label > ''")) == given
    with pytest.raises(LexiscopeError, match="no training image left to label"):
        store.suggest("new")
