"""Whether `audit` finds swapped labels and true shortcuts, and nothing in shuffled columns.

python benchmarks/audit.py STORE DATA

STORE holds the datasets of DATA, embedded. The work is done on a copy.
"""

import argparse
import csv
import random
import shutil
import tempfile
import uuid
from pathlib import Path

import pyarrow as pa

import lexiscope

SWAPPED_SHARE = 0.05
SHUFFLES = 10  # of each column


def manifest(folder):
    with (folder / "manifest.csv").open() as file:
        return [row | {"path": str(folder / row["path"])} for row in csv.DictReader(file)]


def audit(store, rows, finding, seed):
    name = f"trial {uuid.uuid4()}"
    store.add(name, pa.Table.from_pylist(rows))
    found = store.audit(name, seed=seed).to_pylist()
    return [row for row in found if row["finding"] == finding]


def swaps(store, rows, seed):
    """How many suspects are listed, and the share of swaps among as many as were swapped."""
    generator, classes = random.Random(seed), sorted({row["label"] for row in rows})
    swapped = generator.sample(rows, round(SWAPPED_SHARE * len(rows)))
    for row in swapped:
        row["label"] = generator.choice([name for name in classes if name != row["label"]])
    suspects = [Path(row["image_id"]).name for row in audit(store, rows, "suspect_label", seed)]
    found = set(suspects[: len(swapped)]) & {Path(row["path"]).name for row in swapped}
    return f"{len(suspects)} listed, {len(found)} of the first {len(swapped)} are swaps"


def shortcuts(store, rows, columns, seed):
    generator = random.Random(seed)
    for column in columns:
        for number in range(SHUFFLES):
            values = generator.sample([row[column] for row in rows], len(rows))
            for row, value in zip(rows, values, strict=True):
                row[f"shuffled {column} {number}"] = value
    return [row["column"] for row in audit(store, rows, "shortcut", seed)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        store = lexiscope.open(shutil.copytree(options.store, Path(scratch, "store")))
        for seed in range(options.seeds):
            for task in ("blood-cells", "knee-xray"):
                print(task, seed, swaps(store, manifest(options.data / task), seed))
            for task, columns in {
                "chest-findings": ["view"],
                "skin-lesions": ["age", "sex", "body_site", "centre"],
            }.items():
                print(task, seed, shortcuts(store, manifest(options.data / task), columns, seed))


if __name__ == "__main__":
    main()
