"""Bringing one source of a dataset up to date in the catalogue."""

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.descriptors.builtin_sets import add_shape_set
from lexiscope.jobs.ingest.catalogue import Row, guards
from lexiscope.jobs.ingest.catalogue.guards import input_files
from lexiscope.jobs.ingest.catalogue.hashing import (
    IDENTITY_COLUMNS,
    identify,
    missing_files,
    with_keys,
    without_identities,
)
from lexiscope.jobs.ingest.catalogue.reading import read_source
from lexiscope.jobs.ingest.catalogue.source_state import SourceState
from lexiscope.jobs.ingest.exports.detection import with_kind
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.joining.annotations import Findings, concept_rows
from lexiscope.jobs.ingest.joining.relabelling import choose_labels
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.splitting import check_split_options, make_split
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.catalogue import next_image_key, read_concepts, read_images, read_sources
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.runs import Run
from lexiscope.store.snapshot import Snapshot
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
    counts_only: bool = False,
) -> None:
    """The source keeps its stored options, except those that are given again or are in `forget`.

    With `counts_only` the rows will be thrown away, so files are hashed only if a count needs it.
    """
    run = Run("add", dataset)
    Removals(transaction.snapshot).refuse("dataset", dataset)
    if options.root:
        options = replace(options, root=paths.absolute(os.fspath(options.root)))
    previous = stored_options(transaction.snapshot, dataset, source)
    options = options.with_defaults(replace(previous, **dict.fromkeys(forget)))
    is_stored = any(row["source"] == source for row in read_sources(transaction.snapshot, dataset))
    if options.read_as == "auto" or (not options.read_as and (previous.read_as or not is_stored)):
        options = with_kind(source, options)
    state = SourceState(transaction, dataset, source, options)
    if unchanged := state.unchanged_images():
        changes = _changes([], []) | {"unchanged": unchanged}
    else:
        with Reader() as reader:
            headers = Headers(transaction, dataset, reader, reporter)
            hashes = not counts_only or _bytes_matter(transaction.snapshot, dataset, options)
            update = _Update(
                transaction, dataset, source, options, previous, prune, hashes, headers, reporter
            )
            changes = update.apply(state)
    run.counts.update(changes)
    run.record(transaction)
    reporter.note(f"{dataset}: " + ", ".join(f"{n:,} {kind}" for kind, n in changes.items()))


def _bytes_matter(snapshot: Snapshot, dataset: str, options: SourceOptions) -> bool:
    """They decide a split that is made, and show which images have moved or were removed."""
    has_past = read_sources(snapshot, dataset) or dataset in Removals(snapshot).datasets
    return bool(options.test_fraction or has_past)


def stored_options(snapshot: Snapshot, dataset: str, source: str) -> SourceOptions:
    for row in read_sources(snapshot, dataset):
        if row["source"] == source:
            return SourceOptions(**json.loads(row["options"]))
    return SourceOptions()


@dataclass
class _Update:
    transaction: Transaction
    dataset: str
    source: str
    options: SourceOptions
    previous: SourceOptions  # as they were stored
    prune: bool
    hashes: bool
    headers: Headers
    reporter: Reporter
    findings: Findings = field(default_factory=dict, init=False)  # which the source itself gave

    def apply(self, state: SourceState) -> dict[str, int]:
        """Read the source, replace its rows in each table, and count what changed."""
        transaction, dataset, source = self.transaction, self.dataset, self.source
        catalogue = read_images(transaction.snapshot, dataset)
        stored = catalogue.to_pylist()
        rows, ignored = self._read(stored)
        if not rows:
            if any(row["source"] == source for row in stored):
                raise LexiscopeError(
                    f"every image that is still in {source} was taken out of the store with "
                    "`remove`; nothing was changed"
                )
            return _changes([], [])
        replaced = [source]
        for moved in guards.moved_sources([r for r in stored if r["source"] != source], rows):
            self._inherit_options(moved)
            rows, ignored = self._read(rows)
            replaced.append(moved)
        self.headers.save(source, replaced)

        old_rows = [row for row in stored if row["source"] in replaced]
        others = [row for row in stored if row["source"] not in replaced]
        guards.check_no_clash(others, rows)
        if self.options.slices != self.previous.slices:  # the user means to lose some
            ignored |= {row["image_id"] for row in old_rows if row["path"] in self.headers}
        if not self.prune:
            guards.check_few_gone(
                source, [r for r in old_rows if r["image_id"] not in ignored], rows
            )
            if self.options.metadata:
                guards.check_columns_stay(old_rows, rows)
        _unify_label_spellings(rows + others)
        make_split(transaction, dataset, rows, others, self.options, self.reporter)
        if not self.prune and paths.is_folder(source):
            guards.check_folders_mean_the_same(old_rows, rows, self.options, self.previous)
        if not self.prune and guards.asks_for_same_roles(self.options, self.previous):
            guards.check_roles_stay(old_rows, rows)
        guards.describe_new_roles(old_rows, rows, self.reporter)

        updated = IMAGES.from_rows(others + rows).sort_by("image_id")
        if not updated.equals(catalogue):
            transaction.overwrite(IMAGES, updated, dataset)
        self._save_concepts(rows, replaced)
        self._save_options(replaced)
        if any(row["masks"] for row in rows):
            add_shape_set(transaction)
        if not ignored and self.headers.are_current():
            state.save()
        return _changes(old_rows, rows)

    def _read(self, hashed_before: list[Row]) -> tuple[list[Row], set[str]]:
        """The source's rows with their content keys, and the ids that --ignore-label left out."""
        check_split_options(self.options, self.previous)
        rows = read_source(self.source, self.options, self.headers, pads_masks=self._pads_masks())
        rows, ignored = choose_labels(rows, self.options, self.previous, self.reporter)
        if not rows:
            raise LexiscopeError(
                f"--ignore-label leaves out every image of {self.source}; nothing was changed"
            )
        self.findings = {r["image_id"]: r["concepts"] for r in rows if r["concepts"] is not None}
        removals = Removals(self.transaction.snapshot)
        first_new_key = next_image_key(self.transaction.snapshot)
        # A removed image is known by its id or group before hashing, and by its bytes after it.
        rows = self._without_removed(rows, removals)
        rows = self._with_hashes(rows, hashed_before) if rows else []
        kept = self._without_removed(rows, removals)
        if len(kept) < len(rows):  # their hashes must not come back either
            used = pa.array([row["image_key"] for row in kept], pa.int32())
            key = pc.field("image_key")
            self.transaction.delete(IMAGE_KEYS, (key >= first_new_key) & ~key.isin(used))
        return kept, ignored

    def _with_hashes(self, rows: list[Row], hashed_before: list[Row]) -> list[Row]:
        known = {input_files(row): row for row in hashed_before if row["fingerprint"] != NO_FILE}
        vectors_only = {}
        for position, row in enumerate(rows):
            row["dataset"] = self.dataset
            if row["fingerprint"] == NO_FILE:
                vectors_only[position] = (NO_FILE, row["content_hash"], row["input_hash"])
            elif before := known.get(input_files(row)):
                row.update((name, before[name]) for name in IDENTITY_COLUMNS)
        images = with_keys(self.transaction, IMAGES.from_rows(rows), vectors_only)
        if self.hashes:
            images, faults = identify(self.transaction, images, self.reporter)
        else:
            faults = missing_files(images, self.reporter)
        # A row whose file has gone fails, just as it would in a new store.
        rows = without_identities(images, faults).to_pylist()
        guards.check_reachable(self.source, rows, faults)
        if faults:
            first = min(faults)
            self.reporter.note(
                f"{counted(len(faults), 'image')} cannot be read, such as {rows[first]['path']} "
                f"({faults[first].reason}); `embed` will list each in `failures`"
            )
        return rows

    def _without_removed(self, rows: list[Row], removals: Removals) -> list[Row]:
        kept = [row for row in rows if not removals.covers(self.dataset, row)]
        if count := len(rows) - len(kept):
            self.reporter.note(f"Left out {counted(count, 'image')} that `remove` took out earlier")
            self.headers.forget({row["path"] for row in rows} - {row["path"] for row in kept})
        return kept

    def _inherit_options(self, moved: str) -> None:
        if not self.prune:
            raise LexiscopeError(
                f"these images are already in dataset {self.dataset!r}, from {moved}, which no "
                "longer exists; if it has moved here, add --prune to replace it",
                fix={"prune": True},
            )
        # A forgotten --group-column would switch the leak check off. Only --root is outdated.
        self.previous = stored_options(self.transaction.snapshot, self.dataset, moved)
        self.options = self.options.with_defaults(replace(self.previous, root=None))
        self.reporter.note(f"This source replaces {moved}, and keeps its options")

    def _pads_masks(self) -> bool:
        """As --pad says, or else as the source or its dataset was stored. A new dataset pads."""
        stored = read_sources(self.transaction.snapshot, self.dataset)
        if self.options.pad is not None or not stored:
            return self.options.pad is not False
        row = next((row for row in stored if row["source"] == self.source), stored[0])
        return bool(row["pads_masks"] or json.loads(row["options"]).get("pad"))

    def _save_concepts(self, images: list[Row], replaced: list[str]) -> None:
        annotated = concept_rows(images, self.options.concept_files, self.findings, self.reporter)
        stored = read_concepts(self.transaction.snapshot, self.dataset)
        is_replaced = pc.field("source").isin(replaced)
        old_rows = stored.filter(is_replaced).to_pylist()
        guards.check_annotations_stay(old_rows, annotated, images, self.reporter, prune=self.prune)
        rows = stored.filter(~is_replaced).to_pylist() + annotated
        spelling = _commonest_spellings(concept for row in rows for concept in row["concepts"])
        for row in rows:
            row["concepts"] = [spelling[concept] for concept in row["concepts"]]
        updated = CONCEPTS.from_rows(sorted(rows, key=itemgetter("source")))
        if not updated.equals(stored):
            self.transaction.overwrite(CONCEPTS, updated, self.dataset)

    def _save_options(self, replaced: list[str]) -> None:
        stored = read_sources(self.transaction.snapshot, self.dataset)
        new_row = {
            "dataset": self.dataset,
            "source": self.source,
            "options": json.dumps(self.options.given()),
            "pads_masks": self._pads_masks(),
            "joins_series": self.headers.joins_series(self.source, self.options),
        }
        others = (row for row in stored if row["source"] not in replaced)
        rows = sorted([*others, new_row], key=itemgetter("source"))
        if rows != stored:
            self.transaction.overwrite(SOURCES, SOURCES.from_rows(rows), self.dataset)


def _unify_label_spellings(rows: list[Row]) -> None:
    spelling = _commonest_spellings(row["label"] for row in rows if row["label"])
    for row in rows:
        row["label"] = spelling.get(row["label"])


def _commonest_spellings(names: Iterable[str]) -> dict[str, str]:
    """`Benign` and `benign` are one name, written as it most often is."""
    uses = Counter(names)
    commonest = {fold(name): name for name in sorted(uses, key=lambda name: (uses[name], name))}
    return {name: commonest[fold(name)] for name in uses}


def _changes(old_rows: list[Row], rows: list[Row]) -> dict[str, int]:
    before, after = (
        {row["image_id"]: row | {"fingerprint": None} for row in some} for some in (old_rows, rows)
    )
    both = before.keys() & after.keys()
    changed = sum(before[image_id] != after[image_id] for image_id in both)
    return {
        "new": len(after) - len(both),
        "changed": changed,
        "removed": len(before) - len(both),
        "unchanged": len(both) - changed,
    }
