"""Bringing one source of a dataset up to date in the catalogue."""

import json
import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.descriptors.builtin_sets import add_shape_set
from lexiscope.jobs.images.tasks import iterate
from lexiscope.jobs.ingest.catalogue import guards
from lexiscope.jobs.ingest.catalogue.hashing import (
    identify,
    missing_files,
    with_keys,
    with_known_identities,
    without_identities,
)
from lexiscope.jobs.ingest.catalogue.reading import read_source
from lexiscope.jobs.ingest.catalogue.rows import (
    ThenAndNow,
    among,
    counts,
    mapped,
    take_rows,
    where,
    with_column,
)
from lexiscope.jobs.ingest.catalogue.source_state import SourceState
from lexiscope.jobs.ingest.exports.detection import with_kind
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.joining.annotations import concept_rows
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
from lexiscope.store.tables import CONCEPTS, IMAGE_KEYS, IMAGES, SOURCES
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.removals import Removals

_NO_CHANGES = dict.fromkeys(("new", "changed", "removed", "unchanged"), 0)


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
        changes = _NO_CHANGES | {"unchanged": unchanged}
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

    def apply(self, state: SourceState) -> dict[str, int]:
        """Read the source, replace its rows in each table, and count what changed."""
        transaction, dataset, source = self.transaction, self.dataset, self.source
        rows, ignored = self._read()
        stored = read_images(transaction.snapshot, dataset)
        rows = self._identified(rows, stored)
        if not len(rows):
            if source in counts(stored["source"]):
                raise LexiscopeError(
                    f"every image that is still in {source} was taken out of the store with "
                    "`remove`; nothing was changed"
                )
            return _NO_CHANGES
        replaced = [source]
        for moved in guards.moved_sources(_by_source(stored, replaced, False), rows):
            self._inherit_options(moved)
            listed, ignored = self._read()
            rows = self._identified(listed, rows)
            replaced.append(moved)
        self.headers.save(source, replaced)

        old_rows, others = (_by_source(stored, replaced, is_own) for is_own in (True, False))
        guards.check_no_clash(others, rows)
        if self.options.slices != self.previous.slices:  # the user means to lose some
            files = iterate(old_rows, ["image_id", "path"])
            ignored |= {image_id for image_id, path in files if path in self.headers}
        if not self.prune:
            guards.check_few_gone(source, old_rows, rows, ignored)
            if self.options.metadata:
                guards.check_columns_stay(old_rows, rows)
        spelling = _commonest_spellings(rows["label"], others["label"])
        rows, others = (
            with_column(some, "label", mapped(some["label"], spelling.get))
            for some in (rows, others)
        )
        rows = make_split(transaction, dataset, rows, others, self.options, self.reporter)
        changes = self._checked_changes(old_rows, rows)

        self._save_concepts(rows, replaced)
        self._save_options(replaced)
        has_masks = len(pc.list_flatten(rows["masks"]))
        rows = pa.concat_tables([others, rows.select(IMAGES.schema.names)])
        order = pc.sort_indices(rows["image_id"])
        for name in rows.column_names:  # one at a time, so that there is no second copy
            rows = with_column(rows, name, rows[name].take(order))
            pa.default_memory_pool().release_unused()
        if not rows.equals(stored):
            transaction.overwrite(IMAGES, rows, dataset)
        if has_masks:
            add_shape_set(transaction)
        if not ignored and self.headers.are_current():
            state.save()
        return changes

    def _read(self) -> tuple[pa.Table, set[str]]:
        """The source's rows, and the ids that --ignore-label left out."""
        check_split_options(self.options, self.previous)
        found = read_source(self.source, self.options, self.headers, pads_masks=self._pads_masks())
        found, ignored = choose_labels(found, self.options, self.previous, self.reporter)
        if not found:
            raise LexiscopeError(
                f"--ignore-label leaves out every image of {self.source}; nothing was changed"
            )
        return take_rows(found, self.dataset, self.source), ignored

    def _identified(self, rows: pa.Table, hashed_before: pa.Table) -> pa.Table:
        """The rows that were not removed, with their hashes and keys."""
        removals = Removals(self.transaction.snapshot)
        first_new_key = next_image_key(self.transaction.snapshot)
        # A removed image is known by its id or group before hashing, and by its bytes after it.
        rows = self._without_removed(rows, removals)
        rows = self._with_hashes(rows, hashed_before) if len(rows) else rows
        kept = self._without_removed(rows, removals)
        if len(kept) < len(rows):  # their hashes must not come back either
            used, key = kept["image_key"].combine_chunks(), pc.field("image_key")
            self.transaction.delete(IMAGE_KEYS, (key >= first_new_key) & ~key.isin(used))
        return kept

    def _with_hashes(self, rows: pa.Table, hashed_before: pa.Table) -> pa.Table:
        is_vector = np.asarray(rows["fingerprint"].is_valid())
        rows = with_known_identities(rows, hashed_before)
        rows = with_keys(
            self.transaction, rows, is_vector, where(rows.select(["input_hash"]), is_vector)
        )
        if self.hashes:
            rows, faults = identify(self.transaction, rows, self.reporter)
        else:
            faults = missing_files(rows, self.reporter)
        guards.check_reachable(self.source, rows, faults)
        if faults:
            first = min(faults)
            self.reporter.note(
                f"{counted(len(faults), 'image')} cannot be read, such as {rows['path'][first]} "
                f"({faults[first].reason}); `embed` will list each in `failures`"
            )
        # A row whose file has gone fails, just as it would in a new store.
        return without_identities(rows, faults)

    def _without_removed(self, rows: pa.Table, removals: Removals) -> pa.Table:
        removed = np.asarray(removals.covered(self.dataset, rows, self.reporter))
        kept = where(rows, ~removed)
        if count := len(rows) - len(kept):
            self.reporter.note(f"Left out {counted(count, 'image')} that `remove` took out earlier")
            files = rows["path"].filter(removed)
            self.headers.forget(files.filter(~among(files, kept["path"])).to_pylist())
        return kept

    def _checked_changes(self, old_rows: pa.Table, rows: pa.Table) -> dict[str, int]:
        pairs = ThenAndNow(old_rows, rows)
        if not self.prune and paths.is_folder(self.source):
            guards.check_folders_mean_the_same(pairs, self.options, self.previous)
        if not self.prune and guards.asks_for_same_roles(self.options, self.previous):
            guards.check_roles_stay(pairs)
        guards.describe_new_roles(pairs, self.reporter)
        compared = (name for name in IMAGES.schema.names if name != "fingerprint")
        changed = int(np.any([pairs.changed(name) for name in compared], axis=0).sum())
        return {
            "new": len(rows) - len(pairs),
            "changed": changed,
            "removed": len(old_rows) - len(pairs),
            "unchanged": len(pairs) - changed,
        }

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

    def _save_concepts(self, images: pa.Table, replaced: list[str]) -> None:
        annotated = concept_rows(images, self.options.concept_files, self.reporter)
        stored = read_concepts(self.transaction.snapshot, self.dataset)
        old_rows, others = (_by_source(stored, replaced, is_own) for is_own in (True, False))
        guards.check_annotations_stay(old_rows, annotated, images, self.reporter, prune=self.prune)
        rows = pa.concat_tables([others, annotated]).sort_by("source")
        lists = rows["concepts"].combine_chunks()
        names = mapped(lists.values, _commonest_spellings(lists.values).get)
        updated = with_column(rows, "concepts", pa.ListArray.from_arrays(lists.offsets, names))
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


def _by_source(rows: pa.Table, sources: list[str], is_own: bool) -> pa.Table:
    """The rows of these sources, or else the others."""
    return where(rows, among(rows["source"], pa.array(sources)) == is_own)


def _commonest_spellings(*columns: pa.ChunkedArray) -> dict[str, str]:
    """`Benign` and `benign` are one name, written as it most often is."""
    uses = sum((Counter(counts(names)) for names in columns), Counter[str]())
    commonest = {fold(name): name for name in sorted(uses, key=lambda name: (uses[name], name))}
    return {name: commonest[fold(name)] for name in uses}
