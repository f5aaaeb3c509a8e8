"""Small files that tests build."""

import csv
import io
import json
import tarfile
import zipfile
import zlib
from itertools import chain

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

DESCRIPTORS = {
    "sick": ["hazy patch", "bright spots", "rough texture", "blurred edge"],
    "well": ["clear field", "even grey", "sharp outline"],
}
TRIO = DESCRIPTORS | {"odd": ["dark band", "hazy patch"]}


def noise(seed, shape=(16, 16)):
    return np.random.default_rng(zlib.crc32(str(seed).encode())).integers(0, 256, shape, np.uint8)


def save(path, pixels=None, **options):
    """By default, a picture that no other file name gives."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if pixels is None:
        pixels = noise(path.parts[-3:])
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_descriptors(path, classes=DESCRIPTORS):
    return write(path, json.dumps(classes))


def make_scans(root, train=(9, 7), test=(6, 5)):
    """`split/CLASS/*.png`, where sick images are brighter at the top."""
    for split, sizes in (("train", train), ("test", test)):
        for label, size in zip(("SICK", "WELL"), sizes, strict=True):
            for number in range(size):
                pixels = noise((split, label, number)) // 2
                pixels[:8] += 25 * (label == "SICK")
                save(root / split / label / f"{number:02d}.png", pixels)
    return root


def manifest_of(scans, edit=lambda records: records):
    """`edit` gets, and returns, a list of [path, label, split, patient]."""
    paths = sorted(path.relative_to(scans) for path in scans.rglob("*.png"))
    records = edit([[str(path), path.parts[1], path.parts[0], ""] for path in paths])
    lines = ["path,label,split,patient", *map(",".join, records)]
    return write(scans / "manifest.csv", "\n".join(lines))


def lesion_mask(number):
    """An oval that is flatter, and has a larger corner cut off, the higher its number."""
    down, across = np.mgrid[-24:24, -24:24]
    return (np.hypot(across, down * (1 + number / 5)) < 20) & (across + down < 30 - number)


def make_lesions(root, count=12):
    for number in range(count):
        stem = root / ("test" if number % 3 == 2 else "train") / ("sick", "well")[number % 2]
        save(stem / f"{number:02d}.png", noise(number, (48, 48)))
        save(stem / f"{number:02d}_mask.png", lesion_mask(number))
    return root


def import_sets(store, folder, family, sets, **options):
    for number, classes in enumerate(sets, start=1):
        path = write_descriptors(folder / "one-of-several.json", classes)
        store.import_descriptors(path, f"{family}/{number:03d}", **options)


def rows(store, query, **options):
    return [tuple(row.values()) for row in store.sql(query, **options).to_pylist()]


def value(store, query, **options):
    ((only,),) = rows(store, query, **options)
    return only


def by_image(store, dataset, split):
    """Each image's label, vector and similarity to every descriptor, read through SQL."""
    where = f"WHERE dataset = '{dataset}' AND split = '{split}' ORDER BY image_id"
    labels, vectors = zip(
        *rows(store, f"SELECT lower(label), vector FROM images NATURAL JOIN image_vectors {where}"),
        strict=True,
    )
    similarities = rows(
        store,
        f"""SELECT descriptor, list(similarity ORDER BY image_id)
        FROM (FROM similarities NATURAL JOIN images {where}) GROUP BY descriptor""",
    )
    return np.array(labels), np.array(vectors), {t: np.array(own) for t, own in similarities}


def make_figures(root, train=48, test=16):
    """`split/modality/*.png`, each with the concepts of its bright halves. Returns their files."""
    files = []
    for split, count in (("train", train), ("test", test)):
        lines = ["ID,CUIs"]
        for number in reversed(range(count)):
            modality, top, left = ("ct", "mr")[number % 2], number // 2 % 2, number // 4 % 2
            pixels = noise((split, number)) // 4
            pixels[:8] += np.uint8(90 * top)
            pixels[:, :8] += np.uint8(90 * left)
            save(root / split / modality / f"{split}{number}.png", pixels)
            concepts = ["scan", f"is-{modality}", *["top"] * top, *["left"] * left]
            lines.append(f"{split}{number},{';'.join(concepts)}")
        files.append(write(root.with_name(f"{split}.csv"), "\n".join(lines)))
    return files


def vectors(store, dataset, **options):
    query = f"SELECT image_id, vector FROM image_vectors WHERE dataset = '{dataset}'"
    return dict(rows(store, query, **options))


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            data = content if isinstance(content, bytes) else content.encode()
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def write_table(path, records, delimiter=","):
    """In the format of the path's ending. The first record is the header."""
    header, *body = records
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for record in records:
            book.active.append(list(record))
        for cell in chain.from_iterable(book.active.rows):
            cell.data_type = "s" if cell.data_type == "f" else cell.data_type
        book.save(path)
    elif path.suffix == ".parquet":
        pq.write_table(pa.table(list(map(list, zip(*body, strict=True))), list(header)), path)
    elif path.suffix == ".jsonl":
        write(path, "".join(json.dumps(dict(zip(header, r, strict=True))) + "\n" for r in body))
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(records)
    return path


def write_zip(path, members, method=zipfile.ZIP_DEFLATED):
    """`members` is a folder, or each name with its content."""
    if not isinstance(members, dict):
        files = sorted(file for file in members.rglob("*") if file.is_file())
        members = {str(file.relative_to(members)): file.read_bytes() for file in files}
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path
