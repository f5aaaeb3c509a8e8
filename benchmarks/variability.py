"""Time `variability` over 50 sets of 10 + 10 descriptors, beside embedding 50 of the images.

    python benchmarks/variability.py chest-xray --store benchmark-store

The first run embeds the whole folder; --store keeps that work for the next.
"""

import argparse
import json
import random
import shutil
import statistics
import tempfile
import timeit
from itertools import product
from pathlib import Path

import lexiscope
from lexiscope.jobs.encoding.names import SMALL_MODEL

SETS, PER_CLASS, BASELINE_IMAGES, REPEATS = 50, 10, 50, 5
DATASET = "chest"
WORDS = (
    "faint|dense|small|large|scattered|even|sharp|soft|thin|wide",
    "white|dark|grey|bright|cloudy|grainy|smooth|rough|streaked|spotted",
    "patches|lines|edges|areas|shadows|bands|spots|outlines|fields|shapes",
)


def build(store, images, scratch):
    """No two sets share a phrase, so that the most similarities are read."""
    labels = sorted(set(store.add(DATASET, images)["label"].to_pylist()), reverse=True)
    phrases = [" ".join(words) for words in product(*(group.split("|") for group in WORDS))]
    random.Random(0).shuffle(phrases)
    for number in range(1, SETS + 1):
        classes = {label: [phrases.pop() for _ in range(PER_CLASS)] for label in labels}
        (scratch / "set.json").write_text(json.dumps(classes))
        store.import_descriptors(scratch / "set.json", f"benchmark/{number:03d}")
    lexiscope.open(store.path).embed(SMALL_MODEL)


def embedding_seconds(paths, folder):
    """From files to a committed store, less the loading of the model."""
    (folder / "images").mkdir(parents=True)
    for number, path in enumerate(paths):
        shutil.copy(path, folder / "images" / f"{number}{Path(path).suffix}")
    store = lexiscope.open(folder / "store", quiet=True)
    store.add("sample", folder / "images")
    store.embed(SMALL_MODEL)
    (run,) = store.sql("FROM runs WHERE job = 'embed'").to_pylist()
    return run["seconds"] - dict(run["stage_seconds"])["load model"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", type=Path, help="a folder of SPLIT/CLASS/IMAGE, of two classes")
    parser.add_argument("--store", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as top:
        scratch = Path(top)
        store = lexiscope.open(arguments.store or scratch / "store", quiet=True)
        build(store, arguments.images, scratch)
        paths = store.sql(
            f"""SELECT min(path) AS path FROM images WHERE dataset = '{DATASET}'
            GROUP BY content_hash ORDER BY content_hash LIMIT {BASELINE_IMAGES}"""
        )["path"].to_pylist()

        def analyse():
            return store.variability(DATASET, "benchmark/*", model=SMALL_MODEL)

        analysis = statistics.median(timeit.repeat(analyse, number=1, repeat=REPEATS))
        embedding = statistics.median(
            embedding_seconds(paths, scratch / f"baseline-{n}") for n in range(REPEATS)
        )
        print(
            f"variability of {SETS} sets on {analyse()['images'][0].as_py():,} images: "
            f"{analysis:.2f} s; embedding {len(paths)} images: {embedding:.2f} s; "
            f"ratio {analysis / embedding:.2f} (medians of {REPEATS})"
        )


if __name__ == "__main__":
    main()
