"""The approximate index's recall and speed, beside exact search.

    python benchmarks/search.py STORE --images 500000

STORE supplies real image and text vectors, such as those of the bank. Each synthetic image is a
real one plus noise with the real covariance. --images 0 indexes the real ones as they are.
"""

import argparse
import statistics
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import lexiscope
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.neighbours import ImageSearch, ImageSearchOptions
from lexiscope.store import index
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tiles import MAX_TILE_IMAGES
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS
from lexiscope.store.writer import writing
from support import DATASET, MODEL, add_vectors, catalogue, image_id, import_numbered, unit

QUERIES, STORED_TEXTS = 50, 100


def like(real, count, generator):
    variances, axes = np.linalg.eigh(np.cov(real, rowvar=False))
    noise = generator.standard_normal((count, real.shape[1]), np.float32)
    noise = noise @ (axes * np.sqrt(variances.clip(0)) / 2).T.astype(np.float32)
    return unit(real[generator.integers(len(real), size=count)] + noise)


def build(store, images, texts):
    import_numbered(store, "texts", len(texts))
    with writing(StoreFolder(store.path)) as writer:
        catalogue(writer, len(images), images.shape[1])
        add_vectors(writer, TEXT_AXIS, range(len(texts)), texts)
        for first in range(0, len(images), MAX_TILE_IMAGES):
            keys = range(len(images))[first : first + MAX_TILE_IMAGES]
            add_vectors(writer, IMAGE_AXIS, keys, images[keys])
        started = time.perf_counter()
        with writer.transaction("index") as transaction:
            index.update_index(transaction, MODEL, rebuild=True)
        return writer.snapshot, time.perf_counter() - started


def recall(found, similarities):
    truth = map(image_id, np.argsort(-similarities)[: len(found)])
    assert not found["exact"][0].as_py()
    return len(set(found["image_id"].to_pylist()) & set(truth)) / len(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("--images", type=int, default=500_000)
    arguments = parser.parse_args()
    generator, real = np.random.default_rng(0), lexiscope.open(arguments.store)
    images, texts = (
        generator.permutation(np.stack(real.sql(query)["vector"].to_numpy()))
        for query in (
            f"SELECT DISTINCT vector FROM {k}_vectors ORDER BY 1" for k in ("image", "text")
        )
    )
    if arguments.images:
        images = like(images, arguments.images, generator)
    index.INDEXED_ABOVE = 0
    with tempfile.TemporaryDirectory() as scratch:
        store = lexiscope.open(Path(scratch, "store"), quiet=True)
        snapshot, seconds = build(store, images, texts[:STORED_TEXTS])
        print(
            f"{len(images):,} images, indexed in {seconds:.0f} s:",
            *store.sql("FROM indexes").to_pylist(),
        )
        dataset = DatasetImages(snapshot, MODEL, DATASET)
        search, exact = (ImageSearch(dataset, ImageSearchOptions(exact=e)) for e in (False, True))
        by_image = []
        for number in generator.integers(len(images), size=QUERIES):
            similarities = images @ images[number]
            similarities[number] = -1
            by_image.append(recall(search.like_image(dataset, image_id(number)), similarities))
        by_text = [recall(search.like_text(t[None]), images @ t) for t in texts[-QUERIES:]]
        for kind, recalls, ask in (
            ("images", by_image, lambda s: s.like_image(dataset, image_id(0))),
            ("texts", by_text, lambda s: s.like_text(texts[-1:])),
        ):
            fast, slow = (
                statistics.median(timeit.repeat(partial(ask, s), number=1)) for s in (search, exact)
            )
            print(
                f"By {kind}: recall@10 {np.mean(recalls):.3f} on other queries; {fast:.2f} s, "
                f"against {slow:.2f} s exactly ({slow / fast:.1f}×)"
            )


if __name__ == "__main__":
    main()
