"""LanceDB's own indexes, each with its quickest settings that reach the recall.

It runs in LanceDB's own environment. FOLDER has queries.npz, whose first half chooses the settings.

python lancedb_index.py FOLDER INDEX,INDEX VECTORS.parquet...
"""

import json
import sys
import time
from pathlib import Path

import lancedb
import lancedb.index
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MIN_RECALL, TOP, TUNING_QUERIES = 0.95, 10, 40
NPROBES = (2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256)
REFINE_FACTORS = (1, 4, 16, 64, 256)

folder, index_types, files = Path(sys.argv[1]), sys.argv[2].split(","), sys.argv[3:]
arrays = dict(np.load(folder / "queries.npz"))
vector = pa.list_(pa.float32(), arrays["images0"].shape[1])
schema = pa.schema({"image_key": pa.int32(), "vector": vector})
batches = (
    batch.cast(schema)
    for file in files
    for batch in pq.ParquetFile(file).iter_batches(16_384, columns=schema.names)
)
table = lancedb.connect(folder / "lance").create_table("images", batches, schema=schema)


def timed(kind, part, nprobes, refine):
    """Recall, and the mean seconds on the clock and of CPU."""
    queries, own, truth = (arrays[f"{kind}{number}"][part] for number in range(3))
    started, hits = (time.perf_counter(), time.process_time()), []
    for query, key, nearest in zip(queries, own, truth, strict=True):
        search = table.search(query).nprobes(nprobes).refine_factor(refine)
        found = search.select(["image_key", "_distance"]).limit(TOP + int(key >= 0)).to_arrow()
        hits.append(np.isin(nearest, found["image_key"].to_numpy()))
    seconds = np.subtract((time.perf_counter(), time.process_time()), started) / len(queries)
    return np.mean(hits), *seconds


def quickest(kind):
    """For each refine factor, the fewest probes. If none reach the recall, the most of both."""
    tuning, times = slice(TUNING_QUERIES), {}
    for refine in REFINE_FACTORS:
        if timed(kind, tuning, NPROBES[-3], refine)[0] < MIN_RECALL:
            continue
        for nprobes in NPROBES:
            recall, seconds, _ = timed(kind, tuning, nprobes, refine)
            if recall >= MIN_RECALL:
                times[nprobes, refine] = seconds
                break
        if len(times) > 1:  # a larger factor only adds time
            break
    return min(times, key=times.get, default=(NPROBES[-1], REFINE_FACTORS[-1]))


for index in index_types:
    started = time.process_time()
    # Its default distance, L2, ranks unit vectors as the cosine does.
    table.create_index("vector", config=getattr(lancedb.index, index)(), replace=True)
    row = {"index": index, "built": time.process_time() - started}
    for kind in ("images", "texts"):
        half, (nprobes, refine) = len(arrays[f"{kind}0"]) // 2, quickest(kind)
        timed(kind, slice(half), nprobes, refine)
        figures = timed(kind, slice(half, None), nprobes, refine)
        row |= {"kind": kind, "nprobes": nprobes, "refine": refine}
        row |= zip(("recall", "seconds", "cpu"), figures, strict=True)
        print(json.dumps(row), flush=True)
