"""A first run with ViT-B/32, a night with nothing new, and a night with 1% new."""

import os
from functools import partial
from itertools import islice

import numpy as np
from PIL import Image

import lexiscope
from lexiscope.jobs.encoding.names import SMALL_MODEL
from support import command, least_seconds, verdict

# Past 100,000 images a store has an index, which the first run then builds and a night extends.
FILES = 101_000
CONFIG = f"""
models = ["{SMALL_MODEL}"]
datasets = [{{name = "chest", source = "images"}}]
sets = [{{source = "builtin:chest-xray"}}]
"""


def new_files(originals, folder):
    """Endless seeded crops of the X-rays, in their splits and classes."""
    paths, generator = sorted(originals.rglob("*.jpeg")), np.random.default_rng(0)
    for number in range(10**9):
        path = paths[number % len(paths)]
        target = folder / path.parent.relative_to(originals) / f"{number:07d}.jpeg"
        target.parent.mkdir(parents=True, exist_ok=True)
        box = generator.uniform(0, 30, 4) + np.array([0, 0, 194, 194])
        Image.open(path).resize((224, 224), Image.Resampling.BILINEAR, tuple(box)).save(target)
        yield target


def walk(folder):
    for parent, _, names in os.walk(folder):
        for name in names:
            os.stat(f"{parent}/{name}")  # noqa: PTH116


def measure(data, scratch, scale):
    count, store = round(FILES * scale), lexiscope.open(scratch / "store", quiet=True)
    (scratch / "lexiscope.toml").write_text(CONFIG)
    files = new_files(data / "chest-xray", scratch / "images")
    night = partial(command, store, "run", scratch / "lexiscope.toml")
    list(islice(files, count))
    first, peak = night()
    idle, bare = least_seconds([night, partial(walk, scratch / "images")], 3)
    stages = store.sql("FROM runs WHERE job = 'embed' ORDER BY started_at")["stage_seconds"]
    assert not any({"load model", "images"} & dict(own).keys() for own in stages.to_pylist()[1:])
    work = f"A night with nothing new, {count:,} files: {idle:.2f} s; a bare walk {bare:.2f} s"
    yield verdict(f"{work}; against 3 walks and 2 s", idle / (3 * bare + 2), at_most=1)
    list(islice(files, count // 100))
    later, _ = night()
    work = f"A night with 1% new: {later:.0f} s; the first run {first:,.0f} s ({peak / 1e9:.1f} GB)"
    yield verdict(work, later / first, at_most=0.03)
