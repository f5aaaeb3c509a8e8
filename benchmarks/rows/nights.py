"""A first run with ViT-B/32, and then a night with 1% new."""

from functools import partial
from itertools import islice

import numpy as np
from PIL import Image

import lexiscope
from lexiscope.jobs.models.names import SMALL_MODEL
from support import command, verdict

# Past 100,000 images a store has an index, which the first run then builds and a night extends.
FILES = 101_000
CONFIG = """
datasets = [{name = "chest", source = "images"}]
sets = [{source = "builtin:chest-xray"}]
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


def measure(data, scratch, scale):
    count, store = round(FILES * scale), lexiscope.open(scratch / "store", quiet=True)
    (scratch / "lexiscope.toml").write_text(f'models = ["{SMALL_MODEL}"]{CONFIG}')
    files = new_files(data / "chest-xray", scratch / "images")
    night = partial(command, store, "run", scratch / "lexiscope.toml")
    list(islice(files, count))
    first, peak = night()
    list(islice(files, count // 100))
    later, _ = night()
    work = f"A night with 1% new: {later:.0f} s; the first run {first:,.0f} s ({peak / 1e9:.1f} GB)"
    yield verdict(work, later / first, at_most=0.03)
