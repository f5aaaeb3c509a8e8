"""Datasets that come as zip files, as Hugging Face repositories, or as COCO and YOLO exports."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lexiscope
from lexiscope import LexiscopeError
from support.files import lesion_mask, noise, rows, save, vectors, write, write_table, write_zip
from support.pictures import encoded

CLASSES = ["benign", "malignant"]


def picture(seed):
    return encoded(noise(seed))


def described(store, columns="split, label", dataset="d"):
    query = f"SELECT image_id, {columns} FROM images WHERE dataset = '{dataset}'"
    return {name: rest[0] if len(rest) == 1 else tuple(rest) for name, *rest in rows(store, query)}


def concepts(store):
    query = "SELECT image_id, list(concept ORDER BY concept) FROM concepts GROUP BY 1"
    return dict(rows(store, query))


def test_a_kaggle_zip_that_holds_itself_twice(store, tmp_path):
    members = {
        f"{top}/{split}/{label}/{split}{label}.jpeg": picture((split, label))
        for top in ("chest_xray", "chest_xray/chest_xray")
        for split in ("train", "val", "test")
        for label in ("NORMAL", "PNEUMONIA")
    }
    archive = write_zip(tmp_path / "archive.zip", members | {"chest_xray/__MACOSX/._a.jpeg": "x"})
    with pytest.raises(LexiscopeError, match=r"second copy.*archive.zip/chest_xray/chest_xray"):
        store.add("d", archive)
    counts = store.add("d", archive / "chest_xray/chest_xray")
    assert counts["split"].to_pylist() == ["test", "test", "train", "train", "valid", "valid"]
    assert counts["label"].to_pylist() == ["NORMAL", "PNEUMONIA"] * 3


def test_a_kaggle_zip_holds_its_labels_and_masks(store, tmp_path):
    members = {f"train_images/{name}.png": picture(name) for name in "ab"}
    tables = {"train.csv": "id_code,diagnosis\na,0\nb,2", "cuis/ct.csv": "ID,CUIs\na,C1;C2"}
    archive = write_zip(tmp_path / "a.zip", members | tables)
    masks = write_zip(tmp_path / "m.zip", {"outlines/a.png": encoded(lesion_mask(0))})
    store.add("d", archive, labels=archive / "train.csv", masks=masks, concepts=archive / "cuis")
    assert concepts(store) == {"train_images/a.png": ["C1", "C2"]}
    assert described(store, "label, len(masks)") == {
        "train_images/a.png": ("0", 1),
        "train_images/b.png": ("2", 0),
    }


@pytest.mark.parametrize("inner", ["", "{}/"])
def test_zip_files_stand_for_folders(store, tmp_path, inner):
    for split in ("train", "test"):
        members = {f"{inner.format(split)}{c}/a.png": picture((split, c)) for c in CLASSES}
        write_zip(tmp_path / f"in/{split}.zip", members)
    expected = [(split, label) for split in ("test", "train") for label in CLASSES]
    for name, options in (("d", {}), ("told", {"layout": "split-class"})):
        store.add(name, tmp_path / "in", **options)
        assert sorted(described(store, dataset=name).values()) == expected


def test_a_folder_of_zip_files_takes_a_table(store, tmp_path):
    for part in "12":
        write_zip(tmp_path / f"in/images_00{part}.zip", {f"images/0{part}.png": picture(part)})
    table = write(tmp_path / "in/entries.csv", "Image Index,label\n01.png,a\n02.png,b\n")
    store.add("d", tmp_path / "in", labels=table)
    expected = {"images_001.zip/images/01.png": "a", "images_002.zip/images/02.png": "b"}
    assert described(store, "label") == expected


def test_a_zip_for_each_patient_is_matched_by_its_name(store, tmp_path):
    for patient in ("p01", "p02"):
        write_zip(tmp_path / f"in/{patient}.zip", {"1.png": picture(patient)})
    table = write(tmp_path / "t.csv", "patient_id,label\np01,a\np02,b\n")
    store.add("d", tmp_path / "in", labels=table)
    assert sorted(described(store, "group_id, label").values()) == [("p01", "a"), ("p02", "b")]


def test_a_table_names_the_files_of_zips_as_if_unpacked(store, tmp_path):
    for part in ("left", "right"):
        write_zip(tmp_path / f"in/{part}.zip", {"1.png": picture(part)})
    table = write(tmp_path / "in/t.csv", "path,label\nleft/1.png,a\nright/1.png,b\n")
    store.add("d", tmp_path / "in", labels=table)
    store.add("manifest", table)
    assert described(store, "label") == {"left.zip/1.png": "a", "right.zip/1.png": "b"}
    assert [label for _, label in sorted(described(store, "label", "manifest").items())] == [*"ab"]


def test_loose_images_win_only_if_they_are_the_dataset(store, tmp_path):
    write_zip(tmp_path / "in/download.zip", {f"{name}.png": picture(name) for name in "abc"})
    save(tmp_path / "in/figure.png")
    with pytest.raises(LexiscopeError, match=r"1 loose image, and 3 others.*--read-as zips"):
        store.add("d", tmp_path / "in")
    assert store.add("d", tmp_path / "in", read_as="zips")["images"].to_pylist() == [3]
    save(tmp_path / "in/a.png")
    assert store.add("e", tmp_path / "in")["images"].to_pylist() == [2]


def write_imagefolder(root, ending=".csv"):
    for split in ("train", "test"):
        records = [(f"{n:04d}.png", CLASSES[n % 2], f"{split}{n // 2}", n) for n in range(4)]
        for name, *_ in records:
            save(root / split / name)
        header = ("file_name", "label" if split == "test" else "Label", "patient_id", "id")
        write_table(root / split / f"metadata{ending}", [header, *records])
    return {f"{s}/{n:04d}.png": (s, CLASSES[n % 2]) for s in ("train", "test") for n in range(4)}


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


def class_label(names=CLASSES):
    return {"_type": "ClassLabel", "names": names}


def write_shard(path, seeds, features=None, /, **columns):
    images = [{"bytes": picture(seed), "path": f"/home/me/{seed}.png"} for seed in seeds]
    table = pa.table({"image": images} | columns)
    if features:
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=2)
    return path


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


def write_coco(path, boxes, **fields):
    """`boxes` has the categories of each file's boxes, counted from 0."""
    images = [{"id": n, "file_name": name, "width": 16} | fields for n, name in enumerate(boxes)]
    annotations = [
        {"image_id": n, "category_id": category + 1, "bbox": [1, 1, 4, 4]}
        for n, some in enumerate(boxes.values())
        for category in some
    ]
    categories = [{"id": n, "name": name} for n, name in enumerate(["all", *CLASSES])]
    document = {"images": images, "annotations": annotations, "categories": categories}
    return write(path, json.dumps(document))


def write_roboflow(root):
    for split in ("train", "valid", "test"):
        boxes = {f"{n}.jpg": [n % 2] * (n + 1) for n in range(3)}
        for name in boxes:
            save(root / split / name)
        write_coco(root / split / "_annotations.coco.json", boxes)
    return {
        f"{s}/{n}.jpg": (s, CLASSES[n % 2]) for s in ("train", "valid", "test") for n in range(3)
    }


def test_a_coco_export(store, tmp_path):
    expected = write_roboflow(tmp_path / "in")
    store.add("d", tmp_path / "in")
    store.add("zip", write_zip(tmp_path / "a.zip", tmp_path / "in"))
    for split in ("train", "valid", "test"):
        counts = store.add("files", tmp_path / "in" / split / "_annotations.coco.json")
    assert sum(counts["with_mask"].to_pylist()) == 0
    assert [described(store, dataset=name) for name in ("d", "zip", "files")] == [expected] * 3


@pytest.mark.parametrize("images", ["", "images/"])
def test_coco_files_apart_from_their_images(store, tmp_path, images):
    root = tmp_path / "in"
    for name in ("train2017/0", "train2017/1", "val2017/0", "test2017/0"):
        save(root / f"{images}{name}.jpg")
    write_coco(root / "annotations/instances_train2017.json", {"0.jpg": [0], "1.jpg": []}, mrn=7)
    valid = write_coco(root / "annotations/instances_val2017.json", {"C:\\me\\0.jpg": [1]})
    write_coco(root / "annotations/person_keypoints_val2017.json", {"0.jpg": [0]})
    store.add("d", root, relabel="=normal")
    assert described(store, "split, label, group_id") == {
        f"{images}train2017/0.jpg": ("train", "benign", "7"),
        f"{images}train2017/1.jpg": ("train", "normal", "7"),
        f"{images}val2017/0.jpg": ("valid", "malignant", None),
        f"{images}test2017/0.jpg": ("test", None, None),
    }
    store.add("one", valid)
    assert described(store, dataset="one") == {f"{images}val2017/0.jpg": ("valid", "malignant")}


def test_one_coco_file_for_images_in_several_folders(store, tmp_path):
    for name in ("train/a", "test/b"):
        save(tmp_path / f"in/{name}.png")
    source = write_coco(tmp_path / "in/boxes.json", {"a.png": [0], "b.png": [1]})
    store.add("d", tmp_path / "in")
    assert sorted(described(store).values()) == [("test", "malignant"), ("train", "benign")]
    save(tmp_path / "in/test/a.png")
    save(tmp_path / "in/train/b.png")
    with pytest.raises(LexiscopeError, match="could be in any of test/, train/"):
        store.add("e", source)


def test_coco_as_it_is_downloaded(store, tmp_path):
    boxes = write_coco(tmp_path / "boxes.json", {"0.jpg": [1]}).read_text()
    write_zip(tmp_path / "in/val2017.zip", {"val2017/0.jpg": picture(0)})
    write_zip(tmp_path / "in/all.zip", {"annotations/instances_val2017.json": boxes})
    store.add("d", tmp_path / "in")
    assert described(store) == {"val2017.zip/val2017/0.jpg": ("valid", "malignant")}
    archive = write_zip(tmp_path / "train.zip", {"0.jpg": picture(1), "a.json": boxes})
    save(tmp_path / "0.jpg")
    store.add("e", archive / "a.json")
    assert described(store, dataset="e") == {"train.zip/0.jpg": ("train", "malignant")}


@pytest.mark.parametrize(
    ("export", "file", "cause"),
    [
        (write_roboflow, "_annotations.coco.json", "is not valid JSON"),
        (write_imagefolder, "metadata.csv", "has no column 'file_name'"),
    ],
)
def test_one_splits_damaged_file_is_not_passed_over(store, tmp_path, export, file, cause):
    export(tmp_path / "in")
    write(tmp_path / "in/test" / file, "version https://git-lfs")
    with pytest.raises(LexiscopeError, match=cause):
        store.add("d", tmp_path / "in")


def test_several_categories_are_concepts_and_withheld_ones_are_unknown(store, tmp_path):
    for name in "abc":
        save(tmp_path / f"in/images/{name}.png")
    write_coco(tmp_path / "in/train.json", {"a.png": [0, 1, 0], "b.png": [1]})
    write_coco(tmp_path / "in/test.json", {"c.png": []})
    write_coco(tmp_path / "in/all.json", {"a.png": [1, 0]})
    store.add("d", tmp_path / "in")
    assert concepts(store) == {"images/a.png": CLASSES, "images/b.png": ["malignant"]}
    assert sorted(described(store, "split").values()) == ["test", "train", "train"]


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("fold2_val.json", str, "give images/a.png different splits"),
        ("reader2.json", lambda t: t.replace("benign", "cyst"), "different categories"),
        ("train.json", lambda t: t[:-9], "is not valid JSON"),
        ("train.json", lambda t: t.replace('y_id": 1', 'y_id": 9'), "category 9, but does not"),
        ("train.json", lambda t: t.replace('"id": 1, "f', '"id": 0, "f'), "the same id"),
    ],
)
def test_doubtful_coco_is_refused(store, tmp_path, name, spoil, cause):
    save(tmp_path / "in/images/a.png")
    good = write_coco(tmp_path / "in/train.json", {"a.png": [0], "b.png": [0]})
    write(tmp_path / "in" / name, spoil(good.read_text()))
    with pytest.raises(LexiscopeError, match=cause):
        store.add("d", tmp_path / "in")


def test_class_folders_with_boxes_keep_their_classes(store, tmp_path):
    for label in ("health", "tb"):
        save(tmp_path / f"in/imgs/{label}/{label}.png")
    write_coco(tmp_path / "in/annotations/json/boxes.json", {"tb/tb.png": [1]})
    store.add("d", tmp_path / "in")
    store.add("boxes", tmp_path / "in", read_as="coco")
    assert sorted(described(store, "label").values()) == ["health", "tb"]
    assert set(described(store, "label", "boxes").values()) == {None, "malignant"}


def test_a_stored_folder_is_read_as_before_until_the_user_asks(store, tmp_path):
    for name in ("train/0.jpg", "test/0.jpg"):
        save(tmp_path / "in" / name)
    store.add("d", tmp_path / "in")
    expected = write_roboflow(tmp_path / "in")
    store.add("d", tmp_path / "in")
    assert set(described(store, "label").values()) == {None}
    store.add("d", tmp_path / "in", read_as="auto")
    write(tmp_path / "in/README.txt", "a change")
    store.add("d", tmp_path / "in")
    assert described(store) == expected


@pytest.mark.slow
def test_a_kind_that_leaves_the_nightly_file_is_recognised_again(cli, store, models, tmp_path):
    expected = write_roboflow(tmp_path / "in")
    for line in ('read_as = "plain"', ""):
        text = f'[[datasets]]\nname = "d"\nsource = "in"\n{line}'
        done = cli("run", write(tmp_path / "lexiscope.toml", text))
        assert done.status == 0, done.out
        assert (described(lexiscope.open(store.path)) == expected) == (not line)


def write_yolo(root, layout, boxes):
    """`layout` places a split and a kind of file. None in `boxes` means no label file."""
    for name, classes in boxes.items():
        split, stem = name.split("/")
        save(root / layout.format(split=split, kind="images") / f"{stem}.jpg")
        if classes is not None:
            lines = "".join(f"{number} 0.5 .5 1e-1 0.25\r\n" for number in classes)
            write(root / layout.format(split=split, kind="labels") / f"{stem}.txt", lines)
    return root


@pytest.mark.parametrize(
    ("layout", "file", "names"),
    [
        ("{split}/{kind}", "data.yaml", "train: ../train/images\nnames: ['no', 'yes']"),
        ("{kind}/{split}", "set.yml", "path: /x\nval: images/val\nnames:\n  1: yes\n  0: no"),
        ("{kind}/{split}", "labels/classes.txt", "\ufeffno\r\nyes\r\n\r\n"),
        ("obj_{split}_data", "obj.names", "no\nyes"),
    ],
)
def test_a_yolo_export(store, tmp_path, layout, file, names):
    boxes = {"train/a": [0, 0], "train/b": [], "train/c": None, "val/a": [1], "test/a": None}
    write(write_yolo(tmp_path / "in", layout, boxes) / file, names)
    store.add("d", tmp_path / "in", relabel="=normal")
    assert [found for _, found in sorted(described(store).items())] == [
        ("test", None),
        ("train", "no"),
        ("train", "normal"),
        ("train", "normal"),
        ("valid", "yes"),
    ]


def test_yolo_splits_from_lists_and_a_changed_box_file(store, tmp_path):
    root = write_yolo(tmp_path / "in", "{kind}", {"x/a": [0], "x/b": [1]})
    write(root / "lists/one.txt", "/content/data/images/a.jpg\n")
    write(root / "lists/two.txt", "./images/b.jpg\n")
    settings = "train: lists/one.txt\nval: lists/two.txt\ntest: lists/two.txt\nnames: [p, q]"
    source = write(root / "data.yaml", settings)
    store.add("d", source)
    assert described(store) == {"images/a.jpg": ("train", "p"), "images/b.jpg": ("valid", "q")}
    write(root / "labels/a.txt", "1 0.1 0.1 0.2 0.1 0.2 0.2\n0 0.5 0.5 0.1 0.1")
    store.add("d", source, prune=True)
    assert concepts(store) == {"images/a.jpg": ["p", "q"], "images/b.jpg": ["q"]}


@pytest.mark.parametrize("wrong", ["images/bb", "val.txt"])
def test_yolo_settings_that_name_no_images_are_refused(store, tmp_path, wrong):
    root = write_yolo(tmp_path / "in", "{kind}/{split}", {"a/1": [0], "b/2": [1]})
    write(root / "data.yaml", f"train: images/a\nval: {wrong}\nnames: [p, q]")
    with pytest.raises(LexiscopeError, match=f"{wrong} for the split valid, but no image is there"):
        store.add("d", root)
    write(root / "data.yaml", "train: images/a\nval: images/b\ntest: ../none\nnames: [p, q]")
    store.add("d", root)
    assert sorted(described(store).values()) == [("train", "p"), ("valid", "q")]


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_folders_that_are_exports_of_their_own_are_no_classes(store, tmp_path, kind):
    for plane in ("axial", "coronal"):
        root = write_yolo(tmp_path / "in" / plane, "{kind}/{split}", {f"train/{plane}": [0]})
        if kind == "coco":
            write_coco(root / "train.json", {f"{plane}.jpg": [0]})
        else:
            write(root / "data.yaml", "names: [benign]")
    with pytest.raises(LexiscopeError, match=r"exports of their own.*add d \S*/in/axial "):
        store.add("d", tmp_path / "in")
    assert store.add("d", tmp_path / "in/axial")["label"].to_pylist() == ["benign"]
    counts = store.add("planes", tmp_path / "in", layout="class")
    assert counts["label"].to_pylist() == ["axial", "coronal"]


def test_altered_versions_of_a_picture_are_one_group(store, tmp_path):
    boxes = {f"train/{name}_jpg.rf.{version}": [0] for name in "abcd" for version in "123"}
    root = write_yolo(tmp_path / "in", "{split}/{kind}", boxes)
    store.add("d", root, split_column="", test_fraction=0.5)
    query = "SELECT count(*), count(DISTINCT split) FROM images GROUP BY group_id"
    assert rows(store, query) == [(3, 1)] * 4


def test_yolo_splits_from_folders_that_only_the_settings_name(store, tmp_path):
    root = write_yolo(tmp_path / "in", "{kind}/{split}", {"part1/a": [0], "part2/a": [1]})
    write(root / "data.yaml", "train: [Images/Part1]\ntest: D:\\x\\images\\part2\nnames: [p, q]")
    store.add("d", write_zip(tmp_path / "a.zip", root))
    assert sorted(described(store).values()) == [("test", "q"), ("train", "p")]


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("labels/b.txt", "2 0.5 0.5 0.1 0.1", "b.txt, line 1: data.yaml has no name for class 2"),
        ("labels/b.txt", "\n1 0.5", "b.txt, line 2: expected a class's number and a box"),
        ("other.yaml", "names: [q, p]", "name the classes differently"),
        ("data.yaml", "names: [p", "is not valid YAML"),
    ],
)
def test_doubtful_yolo_is_refused(store, tmp_path, file, text, cause):
    root = write_yolo(tmp_path / "in", "{kind}", {"x/a": [0], "x/b": [1]})
    write(root / "data.yaml", "names: [p, q]")
    write(root / file, text)
    with pytest.raises(LexiscopeError, match=cause):
        store.add("d", root)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.txt", "2 small nodules in the left lung"),
        ("a.txt", "1 120 85 240 199"),
        ("a.json", '{"shapes": [], "imagePath": "a.png"}'),
        ("notes.json", '{"images": [{"id": 1, "file_name": "elsewhere.png"}]}'),
        ("metadata.csv", "filename,label\na.png,x"),
        ("metadata.csv", "caf\xe9".encode("latin-1")),
        ("notes.parquet", "not Parquet"),
    ],
)
def test_a_folder_that_is_no_export_is_a_plain_one(store, tmp_path, file, text):
    write(save(tmp_path / "in/a.png").parent / file, text)
    store.add("d", tmp_path / "in")
    assert described(store) == {"a.png": (None, None)}


def test_exports_on_s3(store, models, embed_quickly, bucket, tmp_path):
    write_roboflow(tmp_path / "coco")
    write_imagefolder(tmp_path / "folder")
    write_yolo(tmp_path / "yolo", "{split}/{kind}", {"train/a": [0], "test/a": [1]})
    write_shard(tmp_path / "parquet/data/test.parquet", "abc", label=[1, 2, 3])
    for name in ("coco", "folder", "yolo", "parquet"):
        store.add(name, bucket.upload(tmp_path / name, name))
    embed_quickly(store)
    query = "SELECT dataset, count(label) FROM images WHERE status = 'embedded' GROUP BY 1"
    assert dict(rows(store, query)) == {"coco": 9, "folder": 8, "yolo": 2, "parquet": 3}
