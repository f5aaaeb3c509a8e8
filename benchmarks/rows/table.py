"""A store of 10⁹ similarities: building it from imported vectors, and querying it."""

import json
import os
import subprocess
import sys
from functools import partial

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import lexiscope
from lexiscope.store.folder import StoreFolder
from lexiscope.store.tables import IMAGES, SIMILARITIES
from lexiscope.store.views import view_statements
from support import (
    BASELINES,
    command,
    image_id,
    import_numbered,
    least_seconds,
    peer,
    process,
    unit,
    verdict,
)

IMAGE_COUNT, DESCRIPTORS, DIMENSIONS = 1_000_000, 1000, 512


def _score(key):
    return (
        f"""SELECT {key}, avg(similarity) FROM set_similarities WHERE set_name = 'forty'
        GROUP BY ALL""",
        f"""SELECT {key}, score FROM (
            SELECT image_key, avg(similarity) AS score FROM {{similarities}} WHERE text_key < 40
            GROUP BY image_key
        ) JOIN {{images}} USING (image_key)""",
    )


# Through the views, and by hand. The hand knows the texts' keys, and joins the ids on last.
QUERIES = {
    "One descriptor's top ten": (
        """SELECT image_id, similarity FROM similarities WHERE descriptor = 'd7'
        ORDER BY similarity DESC LIMIT 10""",
        """SELECT image_id, similarity FROM (
            FROM {similarities} WHERE text_key = 7 ORDER BY similarity DESC LIMIT 10
        ) JOIN {images} USING (image_key) ORDER BY similarity DESC""",
    ),
    "A 40-descriptor score of every image": _score("image_id, dataset"),
    "The same, grouped by less than the view's key": _score("image_id"),
}


def write_vectors(path, column, names):
    schema = pa.schema({column: pa.string(), "vector": pa.list_(pa.float32(), DIMENSIONS)})
    generator = np.random.default_rng(len(names))
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as file:
        for first in range(0, len(names), 16_384):
            some = names[first : first + 16_384]
            values = unit(generator.standard_normal((len(some), DIMENSIONS), np.float32)).ravel()
            vectors = pa.FixedSizeListArray.from_arrays(values, DIMENSIONS)
            file.write_table(pa.table([some, vectors], schema=schema))
    return path


def build(scratch, images):
    texts = [f"d{number}" for number in range(DESCRIPTORS)]
    texts = write_vectors(scratch / "texts.parquet", "descriptor", texts)
    ids = list(map(image_id, range(images)))
    vectors = write_vectors(scratch / "images.parquet", "image_id", ids)
    os.sync()  # else the import would wait for the disk to take its own input
    store = lexiscope.open(scratch / f"store-{images}", quiet=True)
    options = ("--model", "external:random", "--texts", texts)
    return store, *command(store, "import-vectors", "random", vectors, *options)


def measure(data, scratch, scale):
    images, lancedb = round(IMAGE_COUNT * scale), peer("lancedb", "0.42.1") / "python"
    _, tenth, _ = build(scratch, images // 10)
    store, whole, peak = build(scratch, images)
    work = f"Building {images:,} × {DESCRIPTORS:,} pairs: {whole:.0f} s; a tenth {tenth:.1f} s"
    yield verdict(work, whole / tenth, at_most=12)
    yield verdict("  GB of memory", peak / 1e9, at_most=4)
    snapshot = StoreFolder(store.path).latest()
    size = sum(file.size for file in snapshot.files_of(SIMILARITIES))
    yield verdict("  bytes a pair", size / images / DESCRIPTORS, at_most=4.5)

    import_numbered(store, "forty", 40)
    yield from queries(store, StoreFolder(store.path).latest(), lancedb, scratch)
    bare = partial(process, sys.executable, "-c", "import duckdb, pyarrow")
    ours, theirs = least_seconds([partial(command, store, "sql", "select 1"), bare], 9)
    work = f"`sql 'select 1'` on that store: {ours:.3f} s; the imports {theirs:.3f} s"
    yield verdict(work, ours / theirs, at_most=2.5)


def queries(store, snapshot, lancedb, scratch):
    scans = {
        table.name: f"read_parquet({[str(store.path / f.path) for f in snapshot.files_of(table)]})"
        for table in (SIMILARITIES, IMAGES)
    }
    views, raw = store.connect(), duckdb.connect()
    raw.execute("SET parquet_metadata_cache = true; SET enable_progress_bar = false")
    raw.execute(";".join(view_statements(snapshot, None, portable=True)))  # these check nothing

    def rows(connection, query):
        return connection.sql(query).to_arrow_table()

    measured = []
    for name, (public, by_hand) in QUERIES.items():
        pair = partial(rows, views, public), partial(rows, raw, by_hand.format(**scans))
        found, expected = (query().sort_by("image_id") for query in pair)
        assert found[0] == expected[0] == rows(raw, public).sort_by("image_id")[0]
        np.testing.assert_allclose(found.columns[-1], expected.columns[-1], atol=1e-9)
        others = partial(store.sql, public), partial(rows, raw, public)
        ours, theirs, cold, unchecked = least_seconds([*pair, *others])
        yield verdict(f"{name}: {ours:.3f} s; by hand {theirs:.3f} s", ours / theirs, at_most=2)
        yield verdict(f"  with no checksums: {unchecked:.3f} s", ours / unchecked, at_most=1.5)
        yield f"  on a new connection, as from `lexiscope sql`: {cold:.3f} s"
        measured.append((ours, found["image_id"]))

    (vector,) = store.sql("FROM text_vectors WHERE descriptor = 'd7'")["vector"].to_pylist()
    np.save(scratch / "query.npy", np.array(vector, np.float32))
    files = (scratch / name for name in ("images.parquet", "query.npy", "lance"))
    output = subprocess.check_output([lancedb, BASELINES / "lancedb_search.py", *files])
    (theirs, best), (ours, found) = json.loads(output), measured[0]
    assert sorted(best) == found.to_pylist()
    yield verdict(f"The top ten by LanceDB: {theirs:.3f} s", theirs / ours, at_least=5)
