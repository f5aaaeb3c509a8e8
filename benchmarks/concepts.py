"""Tune and predict concepts at ImageCLEF's size, on synthetic vectors.

python benchmarks/concepts.py
"""

import json
import multiprocessing
import tempfile
from pathlib import Path

import numpy as np

import lexiscope
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tables import CONCEPTS
from lexiscope.store.vectors import IMAGE_AXIS
from lexiscope.store.writer import writing
from support import DATASET, add_vectors, catalogue, command, image_id

TRAIN, TEST, CONCEPT_COUNT, DIMENSIONS = 65_000, 16_000, 3000, 512


def build(path):
    """About 11 concepts an image, of Zipf's frequencies. Each adds its direction, under noise."""
    generator, total = np.random.default_rng(0), TRAIN + TEST
    shares = 1 / np.arange(1, CONCEPT_COUNT + 1)
    drawn = generator.choice(CONCEPT_COUNT, (total, 140), p=shares / shares.sum())
    sizes = generator.geometric(1 / 13, total)
    concepts = [np.unique(own[:size]) for own, size in zip(drawn, sizes, strict=True)]
    directions = generator.normal(size=(CONCEPT_COUNT, DIMENSIONS))
    vectors = np.stack([directions[own].sum(axis=0) for own in concepts])
    vectors += generator.normal(8, 4, vectors.shape)
    rows = [
        {"dataset": DATASET, "image_id": image_id(n), "concepts": [f"C{c:07d}" for c in own]}
        for n, own in enumerate(concepts)
    ]
    with writing(StoreFolder(path)) as writer:
        catalogue(writer, total, DIMENSIONS, split=["train"] * TRAIN + ["test"] * TEST)
        add_vectors(writer, IMAGE_AXIS, range(total), vectors)
        with writer.transaction("benchmark") as transaction:
            transaction.append(CONCEPTS, [CONCEPTS.from_rows(rows)], DATASET)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        store, output = lexiscope.open(Path(scratch, "store")), Path(scratch, "result.json")
        builder = multiprocessing.get_context("spawn").Process(target=build, args=[store.path])
        builder.start()
        builder.join()
        floor = None
        for method in ("frequent", "knn", "ridge"):
            options = ["--method", method, "--output", output]
            seconds, peak = command(store, "concepts", "evaluate", DATASET, *options)
            (row,), floor = json.loads(output.read_text()), floor or seconds
            print(
                f"{method}: {seconds:.0f} s ({seconds / floor:.1f}× frequent), "
                f"{peak / 1e9:.2f} GB, F1 {row['f1']:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
