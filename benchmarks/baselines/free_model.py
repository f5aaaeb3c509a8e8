"""Embed folders with a model that costs nothing, in this tree or in the last release.

python free_model.py RESULTS.json FOLDER...
"""

import json
import os
import sys
import tempfile
import time
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import lexiscope
from lexiscope.store.models import ModelIdentity, Preprocessing
from lexiscope.store.tiles import multiply_on_cpu

IS_RELEASE = Path(lexiscope.__file__).with_name("jobs").joinpath("embedding").exists()


class FreeModel:
    identity = ModelIdentity(
        "free", "", "", Preprocessing(224, 224, "shortest", "bicubic", 0, [], []), 512
    )
    multiply = staticmethod(multiply_on_cpu)
    recipe_parts = ()

    def __init__(self, *_):
        self.random = np.random.default_rng(0)

    def default_name(self):
        return "free"

    def load(self, *_):
        return self

    def embed_images(self, images, *_):
        while keys := [key for key, _ in islice(images, 256)]:
            vectors = self.random.random((len(keys), 512), np.float32)
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            yield keys, SimpleNamespace(vectors=vectors, layers=vectors[:, :0], computed_on="free")


def clocks():
    """Seconds, and the CPU seconds of this process and its workers."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def time_embedding(folder):
    with tempfile.TemporaryDirectory() as scratch:
        store = lexiscope.open(Path(scratch, "store"))
        store.add("images", folder)
        started = clocks()
        assert store.embed()["images"][0].as_py() == len(list(folder.iterdir()))
        return (clocks() - started).tolist()


if __name__ == "__main__":
    import_module(
        f"lexiscope.jobs.{'embedding' if IS_RELEASE else 'embed'}.job"
    ).ModelProvider = FreeModel
    results, *folders = map(Path, sys.argv[1:])
    results.write_text(json.dumps(list(map(time_embedding, folders))))
