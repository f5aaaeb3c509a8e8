import numpy as np
import pytest

from lexiscope import LexiscopeError
from support.files import noise, save, write_descriptors


def points(table):
    return np.column_stack([table["x"], table["y"]])


def test_like_images_lie_together_whatever_their_labels(store, models, tmp_path, capsys):
    for number in range(24):
        pixels = noise(number % 3) // 2 + noise(number) // 32
        save(tmp_path / f"x/label-{number % 2}/{number % 3}-{number}.png", pixels)
    store.add("x", tmp_path / "x")
    store.import_descriptors(write_descriptors(tmp_path / "plain.json", list("abcdefgh")))
    store.embed(workers=1)
    found = store.tsne("x", "plain")
    assert not capsys.readouterr().out
    labels, names = zip(*(id_.split("/") for id_ in found["image_id"].to_pylist()), strict=True)
    assert found["label"].to_pylist() == list(labels)
    kinds = np.array([name[0] for name in names])
    distances = np.linalg.norm(points(found)[:, None] - points(found), axis=2)
    same = kinds[:, None] == kinds
    assert distances[same].max() < distances[~same].min()


def test_a_seed_gives_one_sample_and_one_map(embedded):
    first, again, other = (embedded.tsne("scans", "signs", sample=10, seed=s) for s in (1, 1, 2))
    assert first.equals(again)
    assert first["image_id"] != other["image_id"]
    assert (len(first), first["usable_images"][0].as_py()) == (10, 27)


def test_splits_labels_and_sets_choose_the_rows(embedded, tmp_path):
    embedded.import_descriptors(tmp_path / "signs.json", "signs again")
    apart = embedded.tsne("scans", "signs*", splits="test", ignore_labels="well")
    assert apart["set_name"].to_pylist() == ["signs"] * 6 + ["signs again"] * 6
    pooled = embedded.tsne("scans", "signs*", splits="test", ignore_labels="well", pool=True)
    np.testing.assert_array_equal(points(pooled), points(apart)[:6])


def test_too_little_is_refused(embedded, tmp_path):
    embedded.import_descriptors(write_descriptors(tmp_path / "one.json", ["hazy patch"]))
    with pytest.raises(LexiscopeError, match="needs 4 different images and 2 descriptors"):
        embedded.tsne("scans", "one")
