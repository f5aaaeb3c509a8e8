"""Balanced accuracy of each task, model and method at 1, 4, 16 and all shots, as Markdown tables.

python benchmarks/accuracy.py STORE DATA [--model NAME]... [--join] [--validation]

DATA holds the five tasks of docs/reference/results.md. What the store lacks is added and embedded.
"""

import argparse
import csv
import json
import re
import statistics
from contextlib import suppress
from itertools import product
from pathlib import Path

import pyarrow as pa

import lexiscope

TASKS = ("breast-ultrasound", "chest-xray", "blood-cells", "knee-xray", "skin-lesions")
METHODS = ("discriminant", "probe", "sparse", "propagated")
WORDLESS, JOINING = ("discriminant", "probe"), ("probe", "propagated")
BANK, SMALL_MODEL = "bank-2", "ViT-B-32-quickgelu/openai"
VALIDATION_SHARE = 0.3
# The official split uses these numbers again for other patients, so only validation has groups.
CHEST_PATIENT = re.compile(r"person\d+_[a-z]+|.*IM-\d+")


def training_rows(folder):
    if (folder / "manifest.csv").exists():
        with (folder / "manifest.csv").open(newline="") as stream:
            return [row for row in csv.DictReader(stream) if row.pop("split") == "train"]
    return [
        {
            "path": path.relative_to(folder).as_posix(),
            "label": path.parent.name,
            "group": CHEST_PATIENT.match(path.name)[0],
        }
        for path in sorted(folder.glob("train/*/*"))
    ]


def add_task(store, folder, validation):
    """The dataset's name. For validation, its test images are cut from the training split."""
    name = f"{folder.name}-validation" if validation else folder.name
    with suppress(lexiscope.LexiscopeError):  # there may be no store yet
        if name in store.sql("SELECT dataset FROM sources")["dataset"].to_pylist():
            return name
    if validation:
        rows = pa.Table.from_pylist(training_rows(folder))
        store.add(name, rows, root=folder, test_fraction=VALIDATION_SHARE)
    else:
        manifest = folder / "manifest.csv"
        store.add(name, manifest if manifest.exists() else folder)
    return name


def describe(store, model):
    """Its row of `models`, with the speed of the store's runs of `embed`, wherever they ran."""
    (row,) = (row for row in store.sql("FROM models").to_pylist() if row["model"] == model)
    images = seconds = 0
    for run in store.sql("FROM runs WHERE job = 'embed'").to_pylist():
        if run["target"] == model:
            counts = dict(run["counts"])
            images += counts.get("images", 0) + counts.get("layers", 0)
            seconds += dict(run["stage_seconds"]).get("images", 0)
    layers = sum(part["width"] for part in json.loads(row["layers"] or "[]"))
    devices = store.sql("SELECT DISTINCT computed_on FROM image_vectors", model=model)
    return row | {
        "rate": f"{images / seconds:.1f}" if seconds else "",
        "devices": ", ".join(sorted(devices.column(0).to_pylist())),
        "kilobytes": f"{(4 * row['dimensions'] + 2 * layers) / 1000:.1f}",
    }


def accuracies(store, datasets, models, method, options):
    """For each number of shots, each task's balanced accuracy in percent."""
    tables = [
        store.evaluate(
            name,
            None if method in WORDLESS else BANK,
            method=method,
            model=models[0],
            join=models[1:],
            shots=options.shots,
            runs=options.runs,
            bootstrap=0,
        ).to_pylist()
        for name in datasets
    ]
    return {
        rows[0]["shots"]: [100 * row["balanced_accuracy"] for row in rows]
        for rows in zip(*tables, strict=True)
    }


def show(*cells, is_header=False):
    print("|", " | ".join(cells), "|", flush=True)
    if is_header:
        print("|" + "---|" * len(cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", action="append", help=f"by default {SMALL_MODEL}")
    parser.add_argument("--method", action="append", choices=METHODS, help="by default all")
    parser.add_argument("--task", action="append", help="a folder of DATA; by default the five")
    parser.add_argument("--join", action="store_true", help="also the first two, three and so on")
    parser.add_argument("--shots", default="1,4,16,all")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--validation", action="store_true", help="use no image of a test split")
    options = parser.parse_args()

    store, tasks = lexiscope.open(options.store), options.task or TASKS
    datasets = [add_task(store, options.data.resolve() / t, options.validation) for t in tasks]
    store.import_descriptors(f"builtin:{BANK}")
    names = options.model or [SMALL_MODEL]
    models = [describe(store, store.embed(n, layers=True)["model"][0].as_py()) for n in names]

    show("Model", "Images a second", "Computed on", "kB an image", is_header=True)
    for model in models:
        show(*(model[name] for name in ("model", "rate", "devices", "kilobytes")))
    images = "validation" if options.validation else "test"
    print(f"\nBalanced accuracy on {images} images, the mean of {options.runs} draws:\n")
    show("Model", "Method", "Shots", *tasks, "Mean", is_header=True)
    arms = [[model] for model in models]
    arms += [models[:count] for count in range(2, len(models) + 1) if options.join]
    for arm, method in product(arms, options.method or METHODS):
        if (method in WORDLESS or not arm[0]["image_only"]) and (method in JOINING or not arm[1:]):
            names = [model["model"] for model in arm]
            for shots, figures in accuracies(store, datasets, names, method, options).items():
                cells = (f"{one:.1f}" for one in (*figures, statistics.mean(figures)))
                show(" + ".join(names), method, shots, *cells)


if __name__ == "__main__":
    main()
