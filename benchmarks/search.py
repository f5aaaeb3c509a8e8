"""The index's recall and speed, beside exact search and LanceDB's own indexes.

    python benchmarks/search.py STORE --images 1000000

STORE supplies real image and text vectors, such as those of the bank. Each synthetic image is a
real one plus noise with the real covariance. Every index is tuned on some queries, which also warm
it up, and is measured on others. A time is that of the whole call.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import lexiscope
from lexiscope.store.folder import StoreFolder
from lexiscope.store.knn import best_keys
from lexiscope.store.tables import IMAGE_VECTORS, INDEX_FILES
from lexiscope.store.tiles import MAX_TILE_IMAGES
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, append_vectors, vector_parts, vectors_of
from lexiscope.store.writer import writing
from support import (
    BASELINES,
    DATASET,
    MODEL,
    catalogue,
    image_id,
    import_numbered,
    peer,
    unit,
    usage,
    verdict,
)

QUERIES, TOP, MIN_RECALL = 100, 10, 0.95
TARGETS = {"images": 20, "texts": 10}


def store_vectors(writer, axis, keys, vectors, **columns):
    """With no similarities, which a search does not read."""
    with writer.transaction("benchmark") as transaction:
        columns["computed_on"] = [MODEL] * len(keys)
        append_vectors(transaction, axis, MODEL, list(keys), vectors, **columns)


def lexiscope_usage(store, *arguments):
    return usage(sys.executable, "-m", "lexiscope", "--store", store.path, *arguments)


def build(store, real, texts, images):
    """The index is tuned on the first half of the texts, as the rest are stored after it."""
    generator = np.random.default_rng(0)
    variances, axes = np.linalg.eigh(np.cov(real, rowvar=False))
    spread = (axes * np.sqrt(variances.clip(0)) / 2).T.astype(np.float32)
    import_numbered(store, "texts", len(texts))
    with writing(StoreFolder(store.path)) as writer:
        catalogue(writer, images, real.shape[1])
        with writer.transaction("benchmark") as transaction:
            transaction.take("image_key", images)
        for first in range(0, images, MAX_TILE_IMAGES):
            keys = range(images)[first : first + MAX_TILE_IMAGES]
            noise = generator.standard_normal((len(keys), real.shape[1]), np.float32) @ spread
            vectors = unit(real[generator.integers(len(real), size=len(keys))] + noise)
            store_vectors(writer, IMAGE_AXIS, keys, vectors)
    for keys in (range(QUERIES), range(QUERIES, 2 * QUERIES)):
        with writing(StoreFolder(store.path)) as writer:
            store_vectors(writer, TEXT_AXIS, keys, texts[keys], truncated=[False] * QUERIES)
        if not keys.start:
            built = lexiscope_usage(store, "compact")
    size = sum(file.size for file in writer.snapshot.files_of(INDEX_FILES))
    print(
        f"{images:,} images, indexed in {built.seconds:.0f} s ({built.cpu_seconds:.0f} s of CPU) "
        f"with {built.peak / 1e9:.1f} GB of memory; the index has {size / 1e9:.2f} GB"
    )


def true_neighbours(snapshot, texts):
    """For each kind: the queries, the image that each is (or -1), and their nearest images."""
    keys = IMAGE_AXIS.embedded_keys(snapshot, MODEL)
    own = np.random.default_rng(1).choice(keys, len(texts), replace=False)
    queries = np.concatenate([vectors_of(snapshot, IMAGE_AXIS, MODEL, own), texts])
    _, found = best_keys(queries, vector_parts(snapshot, IMAGE_AXIS, MODEL, keys), TOP + 1)
    return {
        "images": (queries[: len(own)], own, found[: len(own), 1:]),
        "texts": (texts, np.full(len(texts), -1), found[len(own) :, :TOP]),
    }


def timed(ask, numbers, truth):
    """Recall, and the mean seconds on the clock and of CPU."""
    started = time.perf_counter(), time.process_time()
    found = [ask(number)["image_id"].to_pylist() for number in numbers]
    seconds = np.subtract((time.perf_counter(), time.process_time()), started) / len(numbers)
    hits = [image_id(key) in ids for n, ids in zip(numbers, found, strict=True) for key in truth[n]]
    return np.mean(hits), *seconds


def measure(store, kind, own, truth):
    def arguments(number):
        if kind == "texts":
            return "search", DATASET, f"d{number}"
        return "neighbours", DATASET, image_id(own[number])

    def ask(number, **options):
        verb, *rest = arguments(number)
        return getattr(store, verb)(*rest, **options)

    timed(ask, range(QUERIES), truth)
    recall, seconds, cpu = timed(ask, range(QUERIES, 2 * QUERIES), truth)
    _, exact, exact_cpu = timed(lambda number: ask(number, exact=True), range(2), truth)
    print(verdict(f"By {kind}: recall@{TOP}", recall, at_least=MIN_RECALL))
    work = f"  Python: {seconds:.4f} s ({cpu:.4f} of CPU); exact {exact:.2f} s ({exact_cpu:.2f})"
    print(verdict(work, exact / seconds, at_least=TARGETS[kind]))
    for how in ([], ["--exact"]):
        used = min(lexiscope_usage(store, *arguments(QUERIES + n), *how) for n in range(2))
        print("  The command", *how, f"{used.seconds:.2f} s ({used.cpu_seconds:.2f} of CPU)")
    return seconds


def compare(snapshot, queries, ours, index_types, scratch):
    python = peer("lancedb", "0.42.1") / "python"
    arrays = {f"{kind}{n}": one for kind, some in queries.items() for n, one in enumerate(some)}
    np.savez(scratch / "queries.npz", **arrays)
    files = [snapshot.root / file.path for file in snapshot.files_of(IMAGE_VECTORS)]
    script = [python, BASELINES / "lancedb_index.py", scratch, ",".join(index_types), *files]
    with subprocess.Popen(script, stdout=subprocess.PIPE) as child:
        for row in map(json.loads, child.stdout):
            work = (
                "LanceDB {index} (built in {built:.0f} s of CPU) by {kind}, with {nprobes} probes "
                "and a refine of {refine}: recall {recall:.3f}, {seconds:.4f} s ({cpu:.4f} of CPU)"
            ).format(**row)
            print(verdict(work, row["seconds"] / ours[row["kind"]], at_least=1))
    if child.returncode:
        sys.exit("LanceDB failed")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("--images", type=int, default=1_000_000)
    parser.add_argument("--lancedb", nargs="*", default=["IvfRq"], metavar="INDEX")
    parser.add_argument("--keep", type=Path, help="a folder for the large store, to use it again")
    arguments = parser.parse_args()
    real = lexiscope.open(arguments.store)
    images, texts = (
        np.stack(real.sql(f"SELECT DISTINCT vector FROM {kind}_vectors ORDER BY 1")[0].to_numpy())
        for kind in ("image", "text")
    )
    texts = np.random.default_rng(0).permutation(texts)[: 2 * QUERIES]
    with tempfile.TemporaryDirectory() as scratch:
        store = lexiscope.open(Path(arguments.keep or scratch, "store"), quiet=True)
        if not store.path.exists():
            build(store, images, texts, arguments.images)
        print(*store.sql("FROM indexes").to_pylist())
        snapshot = StoreFolder(store.path).latest()
        queries = true_neighbours(snapshot, texts)
        ours = {kind: measure(store, kind, *some[1:]) for kind, some in queries.items()}
        if arguments.lancedb:
            compare(snapshot, queries, ours, arguments.lancedb, Path(scratch))


if __name__ == "__main__":
    main()
