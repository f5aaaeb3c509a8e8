"""What the probe gains from labelling the images that `suggest` lists, against random ones.

python benchmarks/suggest.py STORE [--validation]

STORE holds the five tasks of docs/reference/results.md, embedded. The work is done on a copy.
Each run hides the labels of a random part of the training images, and chooses from that part.
"""

import argparse
import random
import shutil
import statistics
import tempfile
from pathlib import Path

import pyarrow as pa
from accuracy import CHEST_PATIENT, TASKS, VALIDATION_SHARE, show
from sklearn.metrics import balanced_accuracy_score

import lexiscope


def images_of(store, task, validation, generator):
    """Rows for a manifest. For validation, the test images are cut from the training split."""
    query = f"""SELECT image_id, path, array_to_string(masks, '&') AS mask, label, split, group_id
        FROM images WHERE dataset = '{task}' ORDER BY image_id"""
    rows = store.sql(query).to_pylist()
    if not validation:
        return rows
    rows, splits = [row for row in rows if row["split"] == "train"], {}
    for row in rows:
        if task == "chest-xray":
            row["group_id"] = CHEST_PATIENT.match(Path(row["path"]).name)[0]
        split = "test" if generator.random() < VALIDATION_SHARE else "train"
        row["split"] = splits.setdefault(row["group_id"] or row["image_id"], split)
    return rows


def add(store, name, rows, labelled=()):
    """The dataset, in which only the `labelled` images have a label."""
    hidden = [row | {"label": row["label"] * (row["image_id"] in labelled)} for row in rows]
    store.add(name, pa.Table.from_pylist(hidden), prune=True)


def accuracy(store, name, rows, labelled, model):
    """In percent. A class that got no label is never predicted."""
    truth = {row["image_id"]: row["label"] for row in rows}
    if len({truth[image] for image in labelled}) == 1:
        return 100 / len(set(truth.values()))
    add(store, name, rows, labelled)
    saved = store.path.with_name("probe.json")
    store.select(name, method="probe", shots="all", save=saved, model=model)
    found = store.predict(name, saved, splits="test", model=model).to_pydict()
    return 100 * balanced_accuracy_score(
        list(map(truth.get, found["image_id"])), found["prediction"]
    )


def one_run(store, task, run, options):
    """The balanced accuracy with random images, and with suggested ones."""
    generator, name = random.Random(run), f"{task}-run-{run}"
    rows = images_of(store, task, options.validation, generator)
    count = options.budget * len({row["label"] for row in rows})
    rows = [row for row in rows if row["split"] == "test" or generator.random() < options.part]
    add(store, name, rows)
    suggested = store.suggest(name, count=count, seed=run, model=options.model)["image_id"]
    drawn = generator.sample([row["image_id"] for row in rows if row["split"] == "train"], count)
    return [
        accuracy(store, name, rows, set(chosen), options.model)
        for chosen in (drawn, suggested.to_pylist())
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("--model", help="if the store has several")
    parser.add_argument("--task", action="append", help="a dataset; by default the five")
    parser.add_argument("--budget", type=int, default=4, help="labels, for each class")
    parser.add_argument("--part", type=float, default=0.8, help="the share that a run chooses from")
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--validation", action="store_true", help="use no image of a test split")
    options = parser.parse_args()

    images = "validation" if options.validation else "test"
    print(f"Balanced accuracy on {images} images, the mean of {options.runs} runs:\n")
    show("Task", "Random", "Suggested", "Gain", "Its standard error", is_header=True)

    def show_runs(name, runs):
        gains = [suggested - drawn for drawn, suggested in runs]
        means = map(statistics.mean, (*zip(*runs, strict=True), gains))
        show(name, *(f"{one:.1f}" for one in (*means, statistics.stdev(gains) / len(gains) ** 0.5)))

    tasks = []
    for task in options.task or TASKS:
        with tempfile.TemporaryDirectory() as folder:
            store = lexiscope.open(shutil.copytree(options.store, f"{folder}/store"), quiet=True)
            tasks.append([one_run(store, task, run, options) for run in range(options.runs)])
        show_runs(task, tasks[-1])
    by_run = zip(*tasks, strict=True)
    show_runs("Mean", [list(map(statistics.mean, zip(*run, strict=True))) for run in by_run])


if __name__ == "__main__":
    main()
