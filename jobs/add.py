"""The add job: bring one source of a dataset up to date in the catalogue."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.catalogue import IDENTITY_COLUMNS, identify, without_identities
from lexiscope.jobs.decoding.inputs import ImageFault
from lexiscope.jobs.descriptors.builtin_sets import add_shape_set
from lexiscope.jobs.runs import Run
from lexiscope.jobs.sources import guards
from lexiscope.jobs.sources.annotations import (
    commonest_spellings,
    concept_rows,
    spell_concepts_alike,
)
from lexiscope.jobs.sources.guards import Row, files_of
from lexiscope.jobs.sources.listing import SourceOptions
from lexiscope.jobs.sources.reading import locate_source, read_source
from lexiscope.store.errors import LexiscopeError
from lexiscope.store.folder import StoreFolder
from lexiscope.store.names import check_name
from lexiscope.store.reporting import Reporter, counted
from lexiscope.store.tables import CONCEPTS, IMAGES, SOURCES
from lexiscope.store.writer import Transaction, writing


def add(
    folder: StoreFolder,
    dataset: str,
    source: Path,
    options: SourceOptions,
    *,
    prune: bool,
    reporter: Reporter,
) -> pa.Table:
    """Return the dataset's counts by split and label."""
    check_name("dataset", dataset)
    source = locate_source(source)
    if options.root:
        options = replace(options, root=str(Path(options.root).expanduser().resolve()))
    run = Run("add", dataset)
    with writing(folder) as writer, writer.transaction("add") as transaction:
        catalogue = transaction.snapshot.read(IMAGES, dataset)
        stored = catalogue.to_pylist()
        replaced = [str(source)]
        options = _with_earlier(transaction, dataset, str(source), options)
        rows, faults = _read(transaction, dataset, source, options, stored, reporter)
        for moved in guards.moved_sources([r for r in stored if r["source"] not in replaced], rows):
            if not prune:
                raise LexiscopeError(
                    f"these images are already in dataset {dataset!r}, from {moved}, which is "
                    "gone; if it has moved here, add --prune to replace it"
                )
            # A forgotten --group-column would switch the leak check off. Only --root is outdated.
            options = replace(
                _with_earlier(transaction, dataset, moved, options), root=options.root
            )
            reporter.note(f"Taking the place of {moved}, with its options")
            rows, faults = _read(transaction, dataset, source, options, rows, reporter)
            replaced.append(moved)

        earlier = [row for row in stored if row["source"] in replaced]
        others = [row for row in stored if row["source"] not in replaced]
        guards.check_no_clash(others, rows)
        if not prune:
            guards.check_few_gone(source, earlier, rows)
            if options.metadata:
                guards.check_columns_stay(earlier, rows)
        _spell_labels_alike(rows + others)
        run.counts.update(_changes(earlier, rows))
        updated = IMAGES.from_rows(others + rows).sort_by("image_id")
        if not updated.equals(catalogue):
            transaction.overwrite(IMAGES, updated, dataset)
        annotated = concept_rows(rows, options.concepts or [], reporter)
        concepts = transaction.snapshot.read(CONCEPTS, dataset)
        had = concepts.filter(pc.field("source").isin(replaced)).to_pylist()
        guards.check_annotations_stay(had, annotated, rows, reporter, prune=prune)
        _save_concepts(transaction, dataset, concepts, annotated, replaced)
        _save_options(transaction, dataset, source, options, {row["source"] for row in others})
        if any(row["masks"] for row in rows):
            add_shape_set(transaction)
        run.record(transaction)

    reporter.note(f"{dataset}: " + ", ".join(f"{n:,} {kind}" for kind, n in run.counts.items()))
    if faults:
        position, fault = min(faults.items(), key=lambda item: item[0])
        reporter.note(
            f"{counted(len(faults), 'image')} cannot be read, such as {rows[position]['path']} "
            f"({fault.reason}); `embed` will list each in `failures`"
        )
    return _summary(updated)


def _read(
    transaction: Transaction,
    dataset: str,
    source: Path,
    options: SourceOptions,
    hashed_before: list[Row],
    reporter: Reporter,
) -> tuple[list[Row], dict[int, ImageFault]]:
    """The source's rows with their content keys, and the faults of unreadable ones by position."""
    known = {files_of(row): {name: row[name] for name in IDENTITY_COLUMNS} for row in hashed_before}
    listed = [
        row | {"dataset": dataset} | known.get(files_of(row), {})
        for row in read_source(source, options, reporter)
    ]
    images, faults = identify(transaction, IMAGES.from_rows(listed), reporter)
    # A row whose file has gone fails, just as it would in a new store.
    rows = without_identities(images, faults).to_pylist()
    guards.check_reachable(source, rows, faults)
    return rows, faults


def _with_earlier(
    transaction: Transaction, dataset: str, source: str, options: SourceOptions
) -> SourceOptions:
    for row in transaction.snapshot.read(SOURCES, dataset).to_pylist():
        if row["source"] == source:
            return SourceOptions(**json.loads(row["options"]) | options.given())
    return options


def _save_options(
    transaction: Transaction, dataset: str, source: Path, options: SourceOptions, others: set[str]
) -> None:
    stored = transaction.snapshot.read(SOURCES, dataset).to_pylist()
    rows = [row for row in stored if row["source"] in others]
    rows.append({"dataset": dataset, "source": str(source), "options": json.dumps(options.given())})
    rows.sort(key=lambda row: row["source"])
    if rows != stored:
        transaction.overwrite(SOURCES, SOURCES.from_rows(rows), dataset)


def _save_concepts(
    transaction: Transaction,
    dataset: str,
    stored: pa.Table,
    annotated: list[Row],
    replaced: list[str],
) -> None:
    rows = stored.filter(~pc.field("source").isin(replaced)).to_pylist() + annotated
    spell_concepts_alike(rows)
    updated = CONCEPTS.from_rows(sorted(rows, key=lambda row: row["source"]))
    if not updated.equals(stored):
        transaction.overwrite(CONCEPTS, updated, dataset)


def _spell_labels_alike(rows: list[Row]) -> None:
    spelling = commonest_spellings(Counter(row["label"] for row in rows if row["label"]))
    for row in rows:
        row["label"] = spelling.get(row["label"])


def _changes(earlier: list[Row], rows: list[Row]) -> dict[str, int]:
    before, after = (
        {row["image_id"]: row | {"fingerprint": None} for row in side} for side in (earlier, rows)
    )
    both = before.keys() & after.keys()
    changed = sum(before[image_id] != after[image_id] for image_id in both)
    return {
        "new": len(after) - len(both),
        "changed": changed,
        "removed": len(before) - len(both),
        "unchanged": len(both) - changed,
    }


def _summary(images: pa.Table) -> pa.Table:
    keys = ["dataset", "split", "label"]
    masked = pc.greater(pc.list_value_length(images["masks"]), 0).cast(pa.int64())
    counts = (
        images.select(keys)
        .append_column("masked", masked)
        .group_by(keys)
        .aggregate([("masked", "count"), ("masked", "sum")])
        .rename_columns({"masked_count": "images", "masked_sum": "with_mask"})
    )
    return counts.select([*keys, "images", "with_mask"]).sort_by([(k, "ascending") for k in keys])
