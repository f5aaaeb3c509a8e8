"""Hugging Face's image folders, and its Parquet with the images inside."""

import json

import pytest

from lexiscope import LexiscopeError
from support.exports import (
    CLASSES,
    class_label,
    concepts,
    described,
    picture,
    write_coco,
    write_imagefolder,
    write_shard,
)
from support.files import lesion_mask, save, vectors, write, write_zip
from support.pictures import encoded


@pytest.mark.parametrize("ending", [".csv", ".jsonl", ".parquet"])
def test_an_image_folder(store, tmp_path, ending):
    expected = write_imagefolder(tmp_path / "in", ending)
    store.add("d", tmp_path / "in")
    assert described(store) == expected
    assert described(store, "group_id, metadata['id']")["test/0003.png"] == ("test1", "3")


def test_an_image_folder_a_split_at_a_time(store, tmp_path):
    expected = write_imagefolder(tmp_path / "in")
    for split in ("train", "test"):
        store.add("d", tmp_path / "in" / split / "metadata.csv", split=split)
    assert described(store) == expected
    save(tmp_path / "alone/train/a.png")
    store.add("alone", write(tmp_path / "alone/train/metadata.csv", "file_name\na.png"))
    assert described(store, dataset="alone") == {"a.png": (None, None)}


def test_an_image_folder_with_one_table_in_a_zip(store, tmp_path):
    lines = [
        {"file_name": "train/a.png", "objects": {"bbox": [[1.5] * 4] * 2, "categories": [0, 1]}},
        {"file_name": "test/a.png", "objects": {"bbox": [], "categories": []}},
    ]
    lines[0]["mask_file_name"] = "outlines/1.png"
    members = {f"repo/{name}.png": picture(name) for name in ("train/a", "test/a", "test/b")}
    members["repo/outlines/1.png"] = encoded(lesion_mask(0))
    members["repo/metadata.jsonl"] = "\n".join(map(json.dumps, lines))
    store.add("d", write_zip(tmp_path / "a.zip", members))
    assert described(store, "split, len(masks)") == {
        "repo/train/a.png": ("train", 1),
        "repo/test/a.png": ("test", 0),
        "repo/test/b.png": ("test", 0),
    }
    assert concepts(store)["repo/train/a.png"] == ["0", "1"]


def test_class_folders_keep_their_labels_beside_a_table_without_any(store, tmp_path):
    for label in CLASSES:
        save(tmp_path / f"in/{label}/a.png")
    table = "file_name,patient,biopsy,pain\nbenign/a.png,p1,0,1\nmalignant/a.png,p2,1,0"
    write(tmp_path / "in/metadata.csv", table)
    store.add("d", tmp_path / "in")
    assert sorted(described(store, "label, group_id").values()) == [
        ("benign", "p1"),
        ("malignant", "p2"),
    ]


def test_parquet_with_the_images_inside(store, models, embed_quickly, tmp_path):
    path = tmp_path / "data/train-00000-of-00001.parquet"
    store.add("d", write_shard(path, range(4), {"label": class_label()}, label=[0, 1, 0, 1]))
    assert described(store) == {
        f"{path.name}/image/000000{n}/{n}.png": ("train", CLASSES[n % 2]) for n in range(4)
    }
    embed_quickly(store)
    store.add("loose", write(tmp_path / "loose/a.png", picture(3)).parent)
    assert vectors(store, "loose")["a.png"] == vectors(store, "d")[max(described(store))]


@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_repository_of_shards(store, tmp_path, capsys, is_zipped):
    root, features = tmp_path / "repo", {"kind": class_label(), "sex": class_label(["f", "m"])}
    for name, kind in (("train-00000-of-00002", 1), ("validation", 0), ("ood-00000-of-00001", -1)):
        columns = {"kind": [kind], "sex": [1], "patient_id": [name[0]], "id": [0]}
        write_shard(root / f"data/{name}.parquet", [name], features, **columns)
    save(root / "figure.png")
    source = write_zip(tmp_path / "a.zip", root) if is_zipped else root
    with pytest.raises(LexiscopeError, match=r"only 1 of the 2 files.*add .* --read-as parquet"):
        store.add("d", source)
    store.add("d", source, read_as="parquet")
    assert sorted(described(store, "split, label, group_id, metadata['sex']").values()) == [
        ("ood", None, "o", "m"),
        ("train", "malignant", "t", "m"),
        ("valid", "benign", "v", "m"),
    ]
    assert "only 1 of the 2 files of 'train'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("feature", "cells"),
    [
        ({"labels": {"_type": "Sequence", "feature": class_label()}}, [[0, 1], [1], []]),
        ({"labels": [class_label()]}, [[0, 1], [1], []]),
        (
            {"objects": {"_type": "Sequence", "feature": {"category": class_label()}}},
            [{"category": some, "bbox": [[0.5]] * len(some)} for some in ([0, 1], [1, 1], [])],
        ),
    ],
)
def test_lists_of_labels_are_concepts(store, tmp_path, feature, cells):
    store.add(
        "d", write_shard(tmp_path / "a.parquet", "abc", feature, **dict.fromkeys(feature, cells))
    )
    found = {name[-5]: names for name, names in concepts(store).items()}
    assert (found["a"], found["b"]) == (CLASSES, ["malignant"])


def test_lists_of_flags_give_the_numbers_of_their_classes(store, tmp_path):
    store.add("d", write_shard(tmp_path / "a.parquet", "ab", labels=[[0, 0, 1], [1, 1, 0]]))
    assert sorted(concepts(store).values()) == [["0", "1"], ["2"]]


def test_withheld_labels_are_no_blanks(store, tmp_path):
    write_shard(tmp_path / "in/test.parquet", "a", {"label": class_label()}, label=[-1])
    write_shard(tmp_path / "in/valid.parquet", "b")
    write_shard(tmp_path / "in/train.parquet", "c", label=[""])
    store.add("d", tmp_path / "in", relabel="=normal")
    assert dict(described(store).values()) == {"test": None, "valid": None, "train": "normal"}


def test_a_files_own_name_gives_its_split_whatever_folder_it_is_in(store, tmp_path):
    store.add("d", write_shard(tmp_path / "test/train-00000-of-00001.parquet", "a"))
    assert list(described(store, "split").values()) == ["train"]
    save(tmp_path / "test/elsewhere/a.png")
    source = write_coco(tmp_path / "test/export/boxes.json", {"a.png": [0]})
    with pytest.raises(LexiscopeError, match="with --root"):
        store.add("e", source)
    store.add("e", source, root=tmp_path / "test/elsewhere")
    assert described(store, dataset="e") == {"a.png": (None, "benign")}


def test_masks_and_files_beside_the_parquet(store, tmp_path):
    save(tmp_path / "in/b.png")
    images = [{"bytes": picture(0), "path": None}, {"bytes": None, "path": "b.png"}]
    masks = [{"bytes": encoded(lesion_mask(0)), "path": None}, None]
    write_shard(tmp_path / "in/a.parquet", [], image=images, label=masks)
    write_shard(tmp_path / "in/z.parquet", "c")
    store.add("d", tmp_path / "in")
    assert described(store, "label, len(masks), content_hash IS NULL") == {
        "a.parquet/image/0000000": (None, 1, False),
        "b.png": (None, 0, False),
        "z.parquet/image/0000000/c.png": (None, 0, False),
    }


def test_parquet_takes_a_table_by_the_names_inside(store, tmp_path):
    source = write_shard(tmp_path / "a.parquet", "ab")
    store.add("d", source, labels=write(tmp_path / "t.csv", "image,label\nb,x\na,y"))
    assert [label for _, label in sorted(described(store, "label").items())] == ["y", "x"]


def test_a_manifest_with_thumbnails_is_still_a_manifest(store, tmp_path):
    save(tmp_path / "a.png")
    store.add("d", write_shard(tmp_path / "a.parquet", "a", path=["a.png"]))
    assert list(described(store)) == ["a.png"]


def test_doubtful_parquet_is_refused(store, tmp_path):
    for version in ("full", "mini"):
        write_shard(tmp_path / f"two/{version}/train/0000.parquet", "a")
    write(tmp_path / "lfs/data/train-00000-of-00001.parquet", "version https://git-lfs")
    write_shard(tmp_path / "odd/a.parquet", "a", {"label": class_label()}, label=[2])
    write_shard(tmp_path / "pair/a.parquet", [], image=[1], **{n: [{"bytes": b""}] for n in "lr"})
    for name, cause in (
        ("two", r"'train' in each of full, mini.*two/full"),
        ("lfs", "is not Parquet, or is damaged"),
        ("odd", "row 1: class 2 is none of benign, malignant"),
        ("pair", "columns l, r; name that of the images with --path-column"),
    ):
        with pytest.raises(LexiscopeError, match=cause):
            store.add("d", tmp_path / name)
