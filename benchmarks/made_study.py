"""A made-up study of any size, as the files that a user would bring.

    python benchmarks/made_study.py FOLDER IMAGES SEED

As with CLIP, all images point nearly one way, a few directions hold most of their variance, and
the phrases lie far from them. Patients have several images, and one column gives the label away.
"""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from support import image_id, unit

DIMENSIONS, PHRASES, CONCEPTS, BLOCK = 512, 40, 200, 20_000
CLASSES = np.array(["disease", "normal"])


def write_study(folder, images, seed):
    """Write images.parquet, texts.parquet, concepts.csv and three sets of phrases."""
    folder.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(seed)
    axes = np.linalg.qr(generator.normal(size=(DIMENSIONS, DIMENSIONS)))[0].astype(np.float32)
    spread = (0.09 * np.arange(1, DIMENSIONS + 1) ** -0.6).astype(np.float32)
    effect = 0.1 * spread * generator.normal(size=DIMENSIONS).astype(np.float32)
    signs = spread * generator.normal(size=(CONCEPTS, DIMENSIONS)).astype(np.float32) / 5

    with (folder / "concepts.csv").open("w") as concept_file:
        concept_file.write("ID,CUIs\n")
        writer = None
        for first in range(0, images, BLOCK):
            count = min(BLOCK, images - first)
            rows, is_ill, noise = _block(generator, first, count)
            has = generator.random((count, CONCEPTS)) < 0.6 / np.arange(1, CONCEPTS + 1)
            vectors = (noise * spread + is_ill[:, None] * effect + has @ signs) @ axes + axes[-1]
            rows = rows.append_column("vector", _as_lists(vectors))
            writer = writer or pq.ParquetWriter(
                folder / "images.parquet", rows.schema, compression="none", use_dictionary=False
            )
            writer.write_table(rows)
            for name, own in zip(rows["image_id"].to_pylist(), has, strict=True):
                concept_file.write(f"{name},{';'.join(f'C{c:07d}' for c in own.nonzero()[0])}\n")
        writer.close()

    phrases = np.array([f"phrase {number}" for number in range(PHRASES)]).reshape(2, -1)
    towards = np.repeat([0.15, -0.15], PHRASES // 2)[:, None] * unit(effect[None])
    texts = unit(generator.normal(size=(PHRASES, DIMENSIONS))) + towards
    texts = texts @ axes + 0.5 * axes[-1] + axes[-2]
    table = pa.table({"descriptor": phrases.ravel(), "vector": _as_lists(texts)})
    pq.write_table(table, folder / "texts.parquet")
    sets = {"phrases": phrases, "part-1": phrases[:, ::2], "part-2": phrases[:, 1::2]}
    for name, own in sets.items():
        by_class = dict(zip(CLASSES, own.tolist(), strict=True))
        (folder / f"{name}.json").write_text(json.dumps(by_class))


def write_files(folder, images):
    """One tiny picture, made distinct by the bytes that follow it."""
    picture = io.BytesIO()
    Image.new("L", (8, 8)).save(picture, "PNG")
    places = [folder / split / name for split in ("train", "test") for name in CLASSES]
    for place in places:
        place.mkdir(parents=True)
    for number in range(images):
        contents = picture.getvalue() + str(number).encode()
        (places[number % len(places)] / image_id(number)).write_bytes(contents)


def _block(generator, first, count):
    """Rows of the catalogue, who is ill, and noise that a patient's images partly share."""
    patient = np.sort(generator.integers(0, count // 2, count))
    is_ill = (generator.random(count // 2) < 0.3)[patient]
    is_test = (generator.random(count // 2) < 0.2)[patient]
    noise = generator.standard_normal((count // 2, DIMENSIONS), np.float32)[patient] * 0.6
    noise += generator.standard_normal((count, DIMENSIONS), np.float32) * 0.8
    columns = {
        "image_id": list(map(image_id, range(first, first + count))),
        "label": pa.array(
            np.where(is_ill, *CLASSES), mask=~is_test & (generator.random(count) < 0.05)
        ),
        "split": np.where(is_test, "test", "train"),
        "patient_id": [f"p{first + number}" for number in patient],
        "age": generator.integers(18, 95, count // 2)[patient],
        "site": generator.choice(list("abcde"), count // 2)[patient],
        "view": np.where(generator.random(count) < 0.2 + 0.6 * is_ill, "AP", "PA"),
    }
    return pa.table(columns), is_ill, noise


def _as_lists(vectors):
    return pa.FixedSizeListArray.from_arrays(unit(vectors).ravel(), DIMENSIONS)


if __name__ == "__main__":
    write_study(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
    write_files(Path(sys.argv[1], "files"), int(sys.argv[2]))
