"""Small exports of each kind, and what a store made of them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from support.files import noise, rows, save, write, write_table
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


def write_imagefolder(root, ending=".csv"):
    for split in ("train", "test"):
        records = [(f"{n:04d}.png", CLASSES[n % 2], f"{split}{n // 2}", n) for n in range(4)]
        for name, *_ in records:
            save(root / split / name)
        header = ("file_name", "label" if split == "test" else "Label", "patient_id", "id")
        write_table(root / split / f"metadata{ending}", [header, *records])
    return {f"{s}/{n:04d}.png": (s, CLASSES[n % 2]) for s in ("train", "test") for n in range(4)}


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


def write_yolo(root, layout, boxes):
    """`layout` places a split and a kind of file. None in `boxes` means no label file."""
    for name, classes in boxes.items():
        split, stem = name.split("/")
        save(root / layout.format(split=split, kind="images") / f"{stem}.jpg")
        if classes is not None:
            lines = "".join(f"{number} 0.5 .5 1e-1 0.25\r\n" for number in classes)
            write(root / layout.format(split=split, kind="labels") / f"{stem}.txt", lines)
    return root
