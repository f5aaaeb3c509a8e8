"""Build a similarity table from random vectors, and query it through the public views.

python benchmarks/similarities.py --images 100000 --descriptors 1000
"""

import argparse
import resource
import tempfile
import timeit
from pathlib import Path

import numpy as np

import lexiscope
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tables import SIMILARITIES
from lexiscope.store.tiles import MOST_TILE_IMAGES
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS
from lexiscope.store.writer import writing
from support import add_vectors, catalogue, import_numbered

DIMENSIONS = 512
# Each query through the similarity table, and the same computed from the stored vectors.
QUERIES = {
    "one descriptor's top ten": (
        """SELECT image_id FROM similarities WHERE descriptor = 'd7'
        ORDER BY similarity DESC LIMIT 10""",
        """SELECT image_id FROM image_vectors i, text_vectors t WHERE descriptor = 'd7'
        ORDER BY list_dot_product(i.vector, t.vector) DESC LIMIT 10""",
    ),
    "a 40-descriptor score of every image": (
        "SELECT avg(similarity) FROM set_similarities WHERE set_name = 'forty' GROUP BY image_id",
        """SELECT avg(list_dot_product(i.vector, t.vector))
        FROM image_vectors i, text_vectors t JOIN descriptors USING (descriptor)
        WHERE set_name = 'forty' GROUP BY image_id""",
    ),
}


def add_random_vectors(writer, axis, keys):
    generator = np.random.default_rng([len(axis.name), keys.start])
    add_vectors(writer, axis, keys, generator.standard_normal((len(keys), DIMENSIONS), np.float32))


def build(store, images, descriptors):
    import_numbered(store, "all", descriptors)
    import_numbered(store, "forty", 40)
    with writing(StoreFolder(store.path)) as writer:
        catalogue(writer, images, DIMENSIONS)
        add_random_vectors(writer, TEXT_AXIS, range(descriptors))
        for start in range(0, images, MOST_TILE_IMAGES):
            add_random_vectors(writer, IMAGE_AXIS, range(images)[start : start + MOST_TILE_IMAGES])
        return sum(file.size for file in writer.snapshot.files_of(SIMILARITIES))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--descriptors", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        store = lexiscope.open(Path(scratch, "store"), quiet=True)
        started = timeit.default_timer()
        size = build(store, arguments.images, arguments.descriptors)
        print(
            f"Built in {timeit.default_timer() - started:.1f} s; "
            f"{size / arguments.images / arguments.descriptors:.2f} bytes a pair; "
            f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB"
        )
        connection = store.connect()

        def seconds(query):
            return min(
                timeit.repeat(lambda: connection.sql(query).to_arrow_table(), number=1, repeat=3)
            )

        for name, queries in QUERIES.items():
            stored, computed = map(seconds, queries)
            print(f"{name}: {stored:.3f} s, {computed / stored:.0f}× as fast as from the vectors")


if __name__ == "__main__":
    main()
