"""What several benchmarks share: stores of made-up vectors, and measuring a whole process."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa

from lexiscope.store.models import ModelIdentity, Preprocessing, bind_model
from lexiscope.store.tables import IMAGES
from lexiscope.store.tiles import extend_similarities
from lexiscope.store.vectors import append_vectors

MODEL = DATASET = "synthetic"


def command(store, *arguments):
    """Seconds and peak bytes of a whole process. The peak is never below this process's own."""
    started = time.perf_counter()
    arguments = [sys.executable, "-m", "lexiscope", "--store", store.path, *arguments]
    process = subprocess.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024


def import_numbered(store, name, count):
    """The descriptors d0, d1 and so on."""
    path = store.path.with_name(f"{name}.json")
    path.write_text(json.dumps([f"d{number}" for number in range(count)]))
    store.import_descriptors(path)


def image_id(number):
    return f"{number:08d}.png"


def catalogue(writer, images, dimensions, **columns):
    ids = list(map(image_id, range(images)))
    own = {"dataset": [DATASET] * images, "image_id": ids, "content_hash": ids}
    blank = {field.name: pa.nulls(images, field.type) for field in IMAGES.schema}
    rows = pa.table(blank | own | {"image_key": range(images)} | columns, IMAGES.schema)
    preprocessing = Preprocessing(1, 1, "squash", "bicubic", 0, [], [])
    with writer.transaction("benchmark") as transaction:
        bind_model(transaction, ModelIdentity(MODEL, "", "", preprocessing, dimensions))
        transaction.append(IMAGES, [rows], DATASET)


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32, copy=False)


def add_vectors(writer, axis, keys, vectors):
    columns = {"computed_on": [MODEL] * len(keys)}
    if "truncated" in axis.table.schema.names:
        columns["truncated"] = [False] * len(keys)
    with writer.transaction("benchmark") as transaction:
        append_vectors(transaction, axis, MODEL, list(keys), unit(vectors), **columns)
        extend_similarities(transaction, MODEL)
