"""Bringing one source of a dataset up to date in the catalogue."""

import json
import os
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.descriptors.builtin_sets import add_shape_set
from lexiscope.jobs.ingest.catalogue import guards
from lexiscope.jobs.ingest.catalogue.guards import files_of
from lexiscope.jobs.ingest.catalogue.hashing import (
    IDENTITY_COLUMNS,
    identify,
    with_keys,
    without_identities,
)
from lexiscope.jobs.ingest.catalogue.reading import choose_labels, read_source
from lexiscope.jobs.ingest.catalogue.rows import Row
from lexiscope.jobs.ingest.catalogue.source_state import LastReading
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.joining.metadata import (
    commonest_spellings,
    concept_rows,
    spell_concepts_alike,
)
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.splitting import check_split_options, split_and_remember
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.runs import Run
from lexiscope.store.tables import CONCEPTS, IMAGE_KEYS, IMAGES, NO_FILE, SOURCES
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.removals import Removals


def update_source(
    transaction: Transaction,
    dataset: str,
    source: str,
    options: SourceOptions,
    *,
    prune: bool,
    reporter: Reporter,
    forget: Collection[str] = (),
) -> None:
    """The source keeps the options that it had, but for those given anew or in `forget`."""
    run = Run("add", dataset)
    Removals(transaction.snapshot).refuse("dataset", dataset)
    if options.root:
        options = replace(options, root=paths.absolute(os.fspath(options.root)))
    had = stored_options(transaction, dataset, source)
    options = SourceOptions(**replace(had, **dict.fromkeys(forget)).given() | options.given())
    last_reading = LastReading(transaction, dataset, source, options)
    if unchanged := last_reading.unchanged_images():
        _finish(transaction, dataset, run, _changes([], []) | {"unchanged": unchanged}, reporter)
        return
    catalogue = transaction.snapshot.read(IMAGES, dataset)
    stored = catalogue.to_pylist()
    replaced = [source]
    with Reader() as reader:
        headers = Headers(transaction, dataset, reader, reporter)
        rows, left_out = _read(transaction, dataset, source, options, had, stored, headers)
        if not rows:
            if any(row["source"] == source for row in stored):
                raise LexiscopeError(f"{source} now has only removed images; nothing was changed")
            _finish(transaction, dataset, run, _changes([], []), reporter)
            return
        for moved in guards.moved_sources([r for r in stored if r["source"] != source], rows):
            if not prune:
                raise LexiscopeError(
                    f"these images are already in dataset {dataset!r}, from {moved}, which is "
                    "gone; if it has moved here, add --prune to replace it"
                )
            # A forgotten --group-column would switch the leak check off. Only --root is outdated.
            had = stored_options(transaction, dataset, moved)
            options = SourceOptions(**replace(had, root=None).given() | options.given())
            reporter.note(f"Taking the place of {moved}, with its options")
            rows, left_out = _read(transaction, dataset, source, options, had, rows, headers)
            replaced.append(moved)
        headers.save(source, replaced)

    earlier = [row for row in stored if row["source"] in replaced]
    others = [row for row in stored if row["source"] not in replaced]
    guards.check_no_clash(others, rows)
    if not prune:
        guards.check_few_gone(source, [r for r in earlier if r["image_id"] not in left_out], rows)
        if options.metadata:
            guards.check_columns_stay(earlier, rows)
    _spell_labels_alike(rows + others)
    split_and_remember(transaction, dataset, rows, others, options, reporter)
    if not prune and options == had:
        guards.check_roles_stay(earlier, rows)
    changes = _changes(earlier, rows)
    updated = IMAGES.from_rows(others + rows).sort_by("image_id")
    if not updated.equals(catalogue):
        transaction.overwrite(IMAGES, updated, dataset)
    annotated = concept_rows(rows, options.concept_files, reporter)
    concepts = transaction.snapshot.read(CONCEPTS, dataset)
    annotations = concepts.filter(pc.field("source").isin(replaced)).to_pylist()
    guards.check_annotations_stay(annotations, annotated, rows, reporter, prune=prune)
    _save_concepts(transaction, dataset, concepts, annotated, replaced)
    _save_options(transaction, dataset, source, options, replaced)
    if any(row["masks"] for row in rows):
        add_shape_set(transaction)
    if not left_out and headers.are_current():
        last_reading.save()
    _finish(transaction, dataset, run, changes, reporter)


def _finish(
    transaction: Transaction, dataset: str, run: Run, changes: dict[str, int], reporter: Reporter
) -> None:
    run.counts.update(changes)
    run.record(transaction)
    reporter.note(f"{dataset}: " + ", ".join(f"{n:,} {kind}" for kind, n in changes.items()))


def _read(
    transaction: Transaction,
    dataset: str,
    source: str,
    options: SourceOptions,
    earlier_options: SourceOptions,
    hashed_before: list[Row],
    headers: Headers,
) -> tuple[list[Row], set[str]]:
    """The source's rows with their content keys, and the ids that were left out on purpose."""
    reporter = headers.reporter
    check_split_options(options, earlier_options)
    pads_masks = _pads_masks(transaction, dataset, source, options)
    listed = read_source(source, options, headers, pads_masks=pads_masks)
    listed, left_out = choose_labels(listed, options, earlier_options, reporter)
    if not listed:
        raise LexiscopeError(f"every image of {source} is left out; nothing was changed")
    removals, unused_key = (
        Removals(transaction.snapshot),
        transaction.snapshot.counters.get("image_key", 0),
    )
    listed = _without_removed(dataset, listed, removals, headers)
    if not listed:
        return [], left_out
    known = {files_of(row): row for row in hashed_before if row["fingerprint"] != NO_FILE}
    vectors_only = {}
    for position, row in enumerate(listed):
        row["dataset"] = dataset
        if row["fingerprint"] == NO_FILE:
            vectors_only[position] = (NO_FILE, row["content_hash"], row["input_hash"])
        elif before := known.get(files_of(row)):
            row.update((name, before[name]) for name in IDENTITY_COLUMNS)
    images = with_keys(transaction, IMAGES.from_rows(listed), vectors_only)
    images, faults = identify(transaction, images, reporter)
    # A row whose file has gone fails, just as it would in a new store.
    rows = without_identities(images, faults).to_pylist()
    guards.check_reachable(source, rows, faults)
    if faults:
        first = min(faults)
        reporter.note(
            f"{counted(len(faults), 'image')} cannot be read, such as {rows[first]['path']} "
            f"({faults[first].reason}); `embed` will list each in `failures`"
        )
    kept = _without_removed(dataset, rows, removals, headers)
    if len(kept) < len(rows):  # their hashes must not come back either
        key, used = pc.field("image_key"), pa.array([row["image_key"] for row in kept], pa.int32())
        transaction.delete(IMAGE_KEYS, (key >= unused_key) & ~key.isin(used))
    return kept, left_out


def _without_removed(
    dataset: str, rows: list[Row], removals: Removals, headers: Headers
) -> list[Row]:
    """Done before the hashing, for ids and groups, and after it, for renamed files."""
    kept = [row for row in rows if not removals.covers(dataset, row)]
    if len(kept) < len(rows):
        headers.reporter.note(f"Left out as removed: {counted(len(rows) - len(kept), 'image')}")
        headers.forget({row["path"] for row in rows} - {row["path"] for row in kept})
    return kept


def stored_options(transaction: Transaction, dataset: str, source: str) -> SourceOptions:
    for row in transaction.snapshot.read(SOURCES, dataset).to_pylist():
        if row["source"] == source:
            return SourceOptions(**json.loads(row["options"]))
    return SourceOptions()


def _pads_masks(
    transaction: Transaction, dataset: str, source: str, options: SourceOptions
) -> bool:
    """As asked for; else as the source or its dataset was stored; and for a new dataset, yes."""
    stored = transaction.snapshot.read(SOURCES, dataset).to_pylist()
    if options.pad is not None or not stored:
        return options.pad is not False
    row = next((row for row in stored if row["source"] == source), stored[0])
    return bool(row["pads_masks"] or json.loads(row["options"]).get("pad"))


def _save_options(
    transaction: Transaction, dataset: str, source: str, options: SourceOptions, replaced: list[str]
) -> None:
    stored = transaction.snapshot.read(SOURCES, dataset).to_pylist()
    rows = [row for row in stored if row["source"] not in replaced]
    own = {"dataset": dataset, "source": source, "options": json.dumps(options.given())}
    rows.append(own | {"pads_masks": _pads_masks(transaction, dataset, source, options)})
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
