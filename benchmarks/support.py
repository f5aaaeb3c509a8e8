"""What several benchmarks share: made-up data, peers, and measuring."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import zlib
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from lexiscope.jobs.embed import job
from lexiscope.jobs.models.encoder import Embedded, EmbeddedImages
from lexiscope.store.models import ModelIdentity, Preprocessing, bind_model
from lexiscope.store.tables import IMAGES
from lexiscope.store.tiles import extend_similarities, multiply_on_cpu
from lexiscope.store.vectors import append_vectors

BASELINES = Path(__file__).with_name("baselines").resolve()
MODEL = DATASET = "synthetic"
RELEASE = "a74c765"


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float  # with those of its children
    peak: int  # bytes, and never below those of the process that started it


def usage(*arguments, **how):
    """Of a whole process. `how` is for Popen."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        words = list(map(str, arguments))
        child = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=log, **how)
        _, status, used = os.wait4(child.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{log.read()}\n{arguments} failed")
    seconds = time.perf_counter() - started
    return Usage(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)


def process(*arguments, **how):
    """Seconds and peak bytes."""
    seconds, _, peak = usage(*arguments, **how)
    return seconds, peak


def released():
    """Environment variables with which a process imports the last release as `lexiscope`."""
    repository = BASELINES.parents[1]
    folder = repository / "build/releases" / RELEASE
    if not (folder / "lexiscope").exists():
        archive = subprocess.check_output(["git", "-C", repository, "archive", RELEASE])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        for layer in ("store", "jobs", "queries"):
            (folder / layer).rename(folder / "app" / layer)
        (folder / "app").rename(folder / "lexiscope")
    return os.environ | {"PYTHONPATH": str(folder)}


def command(store, *arguments):
    return process(sys.executable, "-m", "lexiscope", "--store", store.path, *arguments)


def peer(package, version, *also):
    """The programs' folder of an environment that has only this package, from PyPI."""
    folder = BASELINES.parents[1] / "build/peers" / package
    if not (folder / version).exists():
        print(f"Installing {package} {version} in {folder}", file=sys.stderr)
        process(sys.executable, "-m", "venv", folder)
        # One at a time, or pip would meet a limit in `also` by taking an old PyTorch.
        for requirement in (f"{package}=={version}", *also):
            process(folder / "bin/pip", "install", requirement)
        (folder / version).touch()
    return folder / "bin"


def verdict(work, value, *, at_least=None, at_most=None):
    target = f"at most {at_most}" if at_least is None else f"at least {at_least}"
    is_met = value <= at_most if at_least is None else value >= at_least
    digits = 7 if 0.99 < value < 1.01 else 4
    return f"{work}: {value:.{digits}g} ({target}: {'met' if is_met else 'MISSED'})"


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


class HashingModel:
    """Stands in for CLIP where only the store is measured: a vector is seeded by its input."""

    identity = ModelIdentity(
        MODEL, "", "", Preprocessing(8, 8, "squash", "bicubic", 0, [], []), 512
    )

    multiply = staticmethod(multiply_on_cpu)
    recipe_parts = ()

    @classmethod
    def install(cls):
        job.ModelProvider = lambda *_: cls()

    def default_name(self):
        return MODEL

    def load(self, name, revision):
        return self

    def embed_texts(self, texts):
        return self._embed(text.encode() for text in texts), [False] * len(texts)

    def embed_images(self, images, count, parts):
        while batch := list(islice(images, 256)):
            vectors = self._embed(pixels for _, pixels in batch).vectors
            yield [tag for tag, _ in batch], EmbeddedImages(vectors, MODEL, vectors[:, :0])

    def _embed(self, inputs):
        vectors = [np.random.default_rng(zlib.crc32(one)).normal(size=512) for one in inputs]
        return Embedded(unit(np.array(vectors)), MODEL)


def draw_tiny(folder, number, edition=0):
    """A distinct picture in `split/class/`."""
    path = folder / ("test" if number % 5 == 0 else "train") / "ab"[number % 2] / image_id(number)
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng([number, edition]).integers(0, 256, (8, 8), np.uint8)
    Image.fromarray(pixels).save(path)
    return path


def least_seconds(actions, repeats=5):
    """The best time of each. They take turns, so that a busy moment falls on them alike."""
    times = np.empty((repeats, len(actions)))
    for repeat, place in np.ndindex(times.shape):
        started = time.perf_counter()
        actions[place]()
        times[repeat, place] = time.perf_counter() - started
    return times.min(axis=0)
