"""Time a million random subsets, beside a loop of scikit-learn's `roc_auc_score`.

    python benchmarks/ablate.py chest-xray --store benchmark-store

The first run embeds the whole folder; --store keeps that work for the next.
"""

import argparse
import csv
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

import lexiscope
from lexiscope.jobs.descriptors.builtin_sets import bank_phrases
from lexiscope.jobs.models.names import SMALL_MODEL
from support import command

DESCRIPTORS, SIZE, LOOPED, COPIES = 1000, 20, 10_000, 60
SET = "thousand"
DATASETS = {
    "ablate-test": "the test images",
    "ablate-tied": f"the same, {COPIES} swapped for copies from the other class",
    "ablate-both": "the test and training images",
}


def build(store, images):
    store.add("ablate-both", images)
    store.add("ablate-test", images / "test", split="test")
    tested = store.sql("FROM images WHERE dataset = 'ablate-test' ORDER BY label, image_id")
    paths, labels = tested["path"].to_pylist(), tested["label"].to_pylist()
    paths[:COPIES] = paths[-COPIES:]
    manifest, descriptors = (
        store.path.with_name(f"{store.path.name}-{n}") for n in ("tied.csv", "set.json")
    )
    with manifest.open("w", newline="") as stream:
        rows = zip(range(len(paths)), paths, labels, strict=True)
        csv.writer(stream).writerows([("id", "path", "label"), *rows])
    store.add("ablate-tied", manifest, split="test")
    phrases = bank_phrases()[::2][:DESCRIPTORS]
    descriptors.write_text(json.dumps({labels[-1]: phrases[::2], labels[0]: phrases[1::2]}))
    store.import_descriptors(descriptors, SET)
    command(store, "embed", "--model", SMALL_MODEL)


def sampled(path):
    """Subsets from all over the file."""
    file = pq.ParquetFile(path)
    columns = ["members", "train_auc", "test_auc", "positive"]
    batches = file.iter_batches(max(1, file.metadata.num_rows // LOOPED), columns=columns)
    return [batch.slice(0, 1).to_pylist()[0] for batch in batches]


def looped(store, dataset, split, subsets):
    """Seconds a subset, and the largest difference from `ablate`'s AUCs."""
    cached = store.sql(
        f"""SELECT descriptor, list(similarity ORDER BY image_id) AS similarities,
            list(label ORDER BY image_id) AS labels, any_value(class) AS class
        FROM set_similarities
        WHERE dataset = '{dataset}' AND set_name = '{SET}' AND split = '{split}'
        GROUP BY descriptor""",
        model=SMALL_MODEL,
    ).to_pydict()
    places = {text: place for place, text in enumerate(cached["descriptor"])}
    similarities = np.array(cached["similarities"])
    positive = np.array(cached["labels"][0]) == subsets[0]["positive"]
    own = np.array(cached["class"]) == subsets[0]["positive"]
    members = np.array([[places[text] for text in row["members"]] for row in subsets])

    started, aucs = time.perf_counter(), []
    for subset in members:
        first, second = subset[own[subset]], subset[~own[subset]]
        scores = similarities[first].mean(axis=0) - similarities[second].mean(axis=0)
        aucs.append(roc_auc_score(positive, scores))
    seconds = (time.perf_counter() - started) / len(subsets)
    return seconds, np.abs(np.array(aucs) - [row[f"{split}_auc"] for row in subsets]).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", type=Path, help="a folder of SPLIT/CLASS/IMAGE, of two classes")
    parser.add_argument("--store", type=Path)
    parser.add_argument("--subsets", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as top:
        store = lexiscope.open(arguments.store or Path(top, "store"), quiet=True)
        build(store, arguments.images)
        options = ["--set", SET, "--model", SMALL_MODEL, "--design", "subsets", "--sizes", SIZE]
        options += ["--subsets", arguments.subsets]
        # All of these run first, while this process is still small.
        runs = {
            name: command(store, "ablate", name, *options, "--output", Path(top, f"{name}.parquet"))
            for name in DATASETS
        }
        for name, (seconds, peak) in runs.items():
            path = Path(top, f"{name}.parquet")
            splits = ["test", "train"] if name == "ablate-both" else ["test"]
            times, gaps = zip(*(looped(store, name, s, sampled(path)) for s in splits), strict=True)
            each, difference = sum(times), max(gaps)
            print(
                f"{DATASETS[name]}: {seconds:.1f} s, {peak / 1e9:.2f} GB, a file of "
                f"{path.stat().st_size / 1e6:.0f} MB; {seconds / arguments.subsets * 1e6:.1f} µs a "
                f"subset against {each * 1e6:,.0f}, "
                f"{each * arguments.subsets / seconds:.0f}× as fast; AUCs within {difference:.1g}"
            )


if __name__ == "__main__":
    main()
