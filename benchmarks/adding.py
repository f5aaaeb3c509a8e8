"""The time and memory of `add`, for each kind of source, and how they grow.

Run: python benchmarks/adding.py [IMAGES]

Each `add` is a whole process. The files are tiny, so this measures all but the reading of large
files. A million of them take 4 GB on most disks.
"""

import random
import sys
import tempfile
from pathlib import Path

from support import released, usage, verdict

CLASSES = ("normal", "pneumonia", "effusion", "nodule")
COLUMNS = "patient_id,age,sex,site,view"


def make(folder, count):
    """Files in `images/split/class`, a manifest of them, and a table of labels by their names."""
    rng = random.Random(0)
    for split in ("train", "test"):
        for name in CLASSES:
            (folder / "images" / split / name).mkdir(parents=True)
    with (
        (folder / "manifest.csv").open("w") as manifest,
        (folder / "labels.csv").open("w") as table,
    ):
        print(f"path,label,split,{COLUMNS}", file=manifest)
        print(f"image_id,diagnosis,{COLUMNS}", file=table)
        for number in range(count):
            patient, label, name = number // 3, rng.choice(CLASSES), rng.randbytes(10).hex()
            split = "train" if patient % 5 else "test"
            path = f"images/{split}/{label}/{name}.jpg"
            (folder / path).write_bytes(rng.randbytes(40))
            rest = f"P{patient:07d},{20 + patient % 70},{'FM'[patient % 2]},s{patient % 9},PA"
            print(f"{path},{label},{split},{rest}", file=manifest)
            print(f"{name},{label},{rest}", file=table)


def measure(folder, name, env=None):
    """The last release has no --labels."""
    works = {
        "A folder": ("folder", "images"),
        "The same again": ("folder", "images"),
        "A manifest": ("manifest", "manifest.csv"),
    } | ({} if env else {"A folder with --labels": ("labels", "images", "--labels", "labels.csv")})
    start = (sys.executable, "-m", "lexiscope", "--store")
    return {
        work: usage(*start, f"{name}-{store}", "add", "study", *arguments, cwd=folder, env=env)
        for work, (store, *arguments) in works.items()
    }


if __name__ == "__main__":
    large, results = int(sys.argv[1]) if sys.argv[1:] else 1_000_000, []
    for count in (large // 10, large):
        with tempfile.TemporaryDirectory() as folder:
            make(Path(folder), count)
            baseline = {} if results else measure(Path(folder), "release", released())
            results.append(measure(Path(folder), "now"))
        for work, own in results[-1].items():
            line = f"{work}, {count:,}: {own.cpu_seconds:.1f} CPU s, {own.peak / 1e6:,.0f} MB"
            if old := baseline.get(work):
                line += f"; the last release {old.cpu_seconds:.1f} s, {old.peak / 1e6:,.0f} MB"
            print(line, flush=True)
    for work, (small, big) in ((work, [some[work] for some in results]) for work in results[0]):
        growth, each = big.cpu_seconds / small.cpu_seconds, (big.peak - small.peak) / (0.9 * large)
        print(verdict(f"{work}: ten times the images, in times the time", growth, at_most=12))
        print(verdict(f"{work}: bytes for each further image", each, at_most=1000))
