import shutil

import numpy as np
from PIL import Image

from lexiscope.render.text import grouped
from support import encoder
from support.files import manifest_of, noise, save, write


def clusters(table):
    return [
        (*(own[0][name] for name in ("finding", "conflicting_labels", "crosses_splits")), ids)
        for own in grouped(table.to_pylist(), "cluster").values()
        for ids in [[row["image_id"] for row in own]]
    ]


def test_each_kind_of_finding(store, models, scans, cli, monkeypatch):
    monkeypatch.setattr(encoder, "DIMENSIONS", 128)
    shutil.copy(scans / "train/SICK/00.png", scans / "train/SICK/copy.png")
    shutil.copy(scans / "train/SICK/01.png", scans / "test/WELL/copy.png")
    Image.open(scans / "train/WELL/02.png").save(scans / "test/WELL/resaved.jpg", quality=97)
    (scans / "test/WELL/resaved.jpg").rename(scans / "test/WELL/resaved.png")
    patients = {"train/SICK/03.png": "p1", "test/WELL/03.png": "P1"}
    patients |= {"train/SICK/04.png": "p2", "train/WELL/04.png": "p2"}
    store.add("a", manifest_of(scans, lambda r: [[*x[:3], patients.get(x[0], "")] for x in r]))
    store.embed(workers=1)
    table = store.audit("a")
    assert clusters(table) == [
        ("identical", True, True, ["test/WELL/copy.png", "train/SICK/01.png"]),
        ("identical", False, False, ["train/SICK/00.png", "train/SICK/copy.png"]),
        ("near_identical", False, True, ["test/WELL/resaved.png", "train/WELL/02.png"]),
        ("group_across_splits", False, True, ["test/WELL/03.png", "train/SICK/03.png"]),
        ("suspect_label", False, False, ["test/WELL/copy.png"]),
    ]
    assert table["group_id"].drop_null().to_pylist() == ["P1", "p1"]
    cosine = store.neighbours("a", "resaved", top=1)["similarity"][0].as_py()
    assert np.allclose(table["similarity"].drop_null(), cosine)
    for least, count in ((cosine, 4), (1, 3)):
        assert len(clusters(store.audit("a", similarity=least, copies_only=True))) == count
    assert "resaved" in cli("audit", "a").out


def test_a_clean_dataset_and_tiny_ones(store, models, scans, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(encoder, "DIMENSIONS", 128)
    store.add("scans", scans)
    store.add("one", save(tmp_path / "pair/a.png", noise(0)).parent)
    save(tmp_path / "pair/b.bmp", noise(0))
    store.add("pair", tmp_path / "pair")
    store.add("broken", write(tmp_path / "broken/a.png", "no picture").parent)
    store.embed(workers=1)
    assert [len(store.audit(name)) for name in ("scans", "one", "pair", "broken")] == [0, 0, 2, 0]
    assert cli("audit", "scans").out.startswith("No identical")
    assert cli("audit", "scans", "--format", "json").out.split() == ["[", "]"]
