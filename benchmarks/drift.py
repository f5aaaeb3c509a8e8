"""How often the nightly check finds drift, on nights that are drawn from stored vectors.

python benchmarks/drift.py STORE [DATASET] [OTHER]

A fifth of DATASET's training split is held out, patient by patient, and the rest is what the
classifier was fitted on. Each figure is the alarms in 100 nights: 20 for each of five such splits.
DATASET also needs a test split.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
from accuracy import CHEST_PATIENT

from lexiscope.queries.data.cohorts import among, case_numbers, distinct
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.monitoring import references, sample
from lexiscope.queries.stats.drift import Sample, find_drift
from lexiscope.render.text import render_table
from lexiscope.store.folder import StoreFolder

SIZES = (1, 3, 10, 30, 100, 500)


def patients(images, rows):
    """The chest set has them only in its file names, so the check itself does not know them."""
    if images.name != "chest-xray":
        return case_numbers(rows)
    names = [CHEST_PATIENT.match(Path(one).name)[0] for one in rows["image_id"].to_pylist()]
    return np.unique(names, return_inverse=True)[1]


def whole(images, rows):
    return sample(images, rows, len(rows), seed=0)


def draw(pool, size, random):
    some = random.choice(len(pool.cases), size, replace=False)
    return Sample(pool.vectors[some], pool.cases[some])


def main(store, dataset="chest-xray", other="breast-ultrasound"):
    snapshot = StoreFolder(Path(store)).latest()
    images, foreign = (DatasetImages(snapshot, None, name) for name in (dataset, other))
    rows = images.embedded(["train"]).rows
    patient, classes = patients(images, rows), distinct(rows["label"])
    strangers, alarms = (
        whole(foreign, foreign.embedded().rows),
        defaultdict(lambda: defaultdict(int)),
    )
    for seed in range(5):
        random = np.random.default_rng(seed)
        is_held_out = random.random(patient.max() + 1)[patient] < 0.2
        held_out = rows.filter(is_held_out)
        known = references(images, rows.filter(~is_held_out), classes, seed=0)
        pools = {"held out": whole(images, held_out)}
        for name in classes:
            pools[f"held out, {name}"] = whole(
                images, held_out.filter(among(held_out["label"], [name]))
            )
        pools |= {"test split": whole(images, images.embedded(["test"]).rows), other: strangers}
        for size in SIZES:
            for _ in range(20):
                nights = {
                    name: draw(pool, size, random)
                    for name, pool in pools.items()
                    if size <= len(pool.cases)
                }
                if "held out" in nights and size >= 10:
                    own, added = nights["held out"], draw(strangers, size // 10, random)
                    nights[f"held out, and a tenth as many of {other}"] = Sample(
                        np.vstack([own.vectors, added.vectors]),
                        np.append(own.cases, -1 - added.cases),
                    )
                if "held out" in nights:
                    order = random.random(patient.max() + 1)[patient[is_held_out]].argsort()[:size]
                    keys = held_out["image_key"].to_numpy()[order]
                    nights["held out, patient by patient"] = Sample(
                        images.vectors(keys), case_numbers(held_out)[order]
                    )
                for name, night in nights.items():
                    drift = find_drift(night, known)
                    alarms[name][size] += bool(drift and drift.is_found)
                    alarms[name][-size] += 1
    table = [
        {"night": name} | {str(n): own[n] if own[-n] == 100 else None for n in SIZES}
        for name, own in alarms.items()
    ]
    print(render_table(pa.Table.from_pylist(table)))


if __name__ == "__main__":
    main(*sys.argv[1:])
