"""The compact job: end old snapshots, drop unused vectors, and merge small files."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa

from lexiscope.jobs.maintenance import erasure
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.options import DryRun, Option, Options
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.data_files import DataFile, damage_to
from lexiscope.store.folder import StoreFolder
from lexiscope.store.index import maintain_index
from lexiscope.store.models import stored_models
from lexiscope.store.runs import Run
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import BY_MODEL, IMAGES, Table
from lexiscope.store.upkeep.history import KEEP_DAYS, MAX_KEEP_DAYS, expired, free, history
from lexiscope.store.upkeep.merging import FULL_ROWS, merge, to_merge
from lexiscope.store.upkeep.purging import (
    image_keys_in,
    imported_keys,
    keep_image_keys,
    keep_vectors,
    text_keys_in,
)
from lexiscope.store.upkeep.removals import Removals
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, Keys
from lexiscope.store.writer import Writer, writing

# Dropping vectors rewrites most of a model's files, so it waits until it is worth that.
MAX_UNUSED_SHARE = 0.1
# An image that a recent catalogue had may be back tomorrow, and should not need the model again.
_RECENT_CATALOGUES = 7
_COUNTS = ("merged_files", "dropped_vectors", "expired_snapshots", "freed_bytes")


@dataclass(frozen=True, kw_only=True)
class CompactOptions(Options):
    keep_days: Annotated[
        float,
        Option(
            "How long a snapshot stays readable after it is replaced.",
            minimum=0,
            maximum=MAX_KEEP_DAYS,
        ),
    ] = KEEP_DAYS
    erase: Annotated[bool, Option("Erase what was removed, even from pinned snapshots.")] = False
    dry_run: DryRun = False


@dataclass(frozen=True)
class _Plan:
    expired: set[int]
    # The image keys to keep, and the models that have enough others, with how many.
    wanted: Keys
    unused: dict[str, int]


def compact(folder: StoreFolder, options: CompactOptions, reporter: Reporter) -> pa.Table:
    """Merge small files, and delete the files that no kept snapshot needs.

    Returns
    -------
    merged_files, dropped_vectors, expired_snapshots, freed_bytes
        One row, with what was done.

    Examples
    --------
    >>> store.compact(dry_run=True)["expired_snapshots"].to_pylist()
    [0]
    """
    before = folder.latest()
    if options.dry_run:
        return _dry_run(folder, options, reporter)
    run = Run("compact", "erase" if options.erase else "")
    with writing(folder, reporter) as writer:
        before, snapshots = writer.snapshot, history(folder)
        plan = _plan(snapshots, options)
        # Freeing comes first, so that it works on a full disk.
        with run.stage("free"):
            run.counts["expired_snapshots"] = len(plan.expired)
            run.counts["freed_bytes"] = free(folder, snapshots, plan.expired)
        ended = _erase(writer, plan.wanted, run, reporter) if options.erase else []
        with run.stage("drop vectors"):
            _drop_unused(writer, {} if ended else plan.unused, plan.wanted, run, reporter)
        with run.stage("merge"):
            _merge_all(writer, run, reporter)
        if writer.snapshot.number != before.number:
            with writer.transaction("compact") as transaction:
                run.record(transaction)
            if options.keep_days == 0:
                snapshots = history(folder)
                run.counts["expired_snapshots"] += len(stale := expired(snapshots, 0))
                run.counts["freed_bytes"] += free(folder, snapshots, stale)
    return _result(run.counts, before, ended)


def _plan(snapshots: list[Snapshot], options: CompactOptions) -> _Plan:
    newest, ending = snapshots[-1], expired(snapshots, options.keep_days)
    wanted, share = image_keys_in(newest), 0 if options.erase else MAX_UNUSED_SHARE
    if not _unused(newest, wanted, share):
        return _Plan(ending, wanted, {})
    # No model could make these again. But once its catalogue has ended, a removed image's vector
    # cannot be told from them.
    if not (options.erase and Removals(newest, unerased=True).has_images):
        wanted = np.union1d(wanted, imported_keys(newest))
    if not options.erase:
        retained = [snapshot for snapshot in snapshots if snapshot.number not in ending]
        wanted = np.union1d(wanted, image_keys_in(newest, _recent_catalogues(retained)))
    return _Plan(ending, wanted, _unused(newest, wanted, share))


def _unused(snapshot: Snapshot, images: Keys, most_share: float) -> dict[str, int]:
    sides, counts = [(IMAGE_AXIS, images), (TEXT_AXIS, text_keys_in(snapshot))], {}
    for model in stored_models(snapshot):
        flags = [~np.isin(axis.embedded_keys(snapshot, model), keys) for axis, keys in sides]
        if any(side.sum() > most_share * len(side) for side in flags):
            counts[model] = int(sum(side.sum() for side in flags))
    return counts


def _recent_catalogues(snapshots: list[Snapshot]) -> list[DataFile]:
    by_dataset: defaultdict[str | None, dict[str, DataFile]] = defaultdict(dict)
    for file in (file for snapshot in snapshots for file in snapshot.files_of(IMAGES)):
        by_dataset[file.partition][file.path] = file
    recent = (f for own in by_dataset.values() for f in [*own.values()][-_RECENT_CATALOGUES:])
    return [file for file in recent if not damage_to(snapshots[-1].root, file)]


def _drop_unused(
    writer: Writer, models: dict[str, int], wanted: Keys, run: Run, reporter: Reporter
) -> None:
    for model in models:
        files = [file for table in BY_MODEL for file in writer.snapshot.files_of(table, model)]
        with writer.transaction("compact") as transaction:
            _check_room(transaction.folder, files)
            run.counts["dropped_vectors"] += keep_vectors(transaction, model, wanted, reporter)
    if models:
        with writer.transaction("compact") as transaction:
            snapshot = transaction.snapshot
            embedded = (
                IMAGE_AXIS.embedded_keys(snapshot, name) for name in stored_models(snapshot)
            )
            keep_image_keys(transaction, np.unique(np.concatenate([wanted, *embedded])))


def _merges(snapshot: Snapshot) -> list[tuple[Table, list[DataFile]]]:
    return [
        (table, files)
        for table, full_rows in FULL_ROWS.items()
        for model in snapshot.partitions(table)
        for files in to_merge(snapshot.files_of(table, model), full_rows)
    ]


def _merge_all(writer: Writer, run: Run, reporter: Reporter) -> None:
    merges = _merges(writer.snapshot)
    with reporter.progress("Merging files", sum(len(files) for _, files in merges)) as advance:
        for table, files in merges:
            with writer.transaction("compact") as transaction:
                _check_room(transaction.folder, files)
                merge(transaction, table, files)
            run.counts["merged_files"] += len(files)
            advance(len(files))


def _check_room(folder: StoreFolder, files: list[DataFile]) -> None:
    needed, room = sum(file.size for file in files), folder.free_bytes()
    if needed > room:
        raise LexiscopeError(
            f"compaction needs about {needed / 1e6:,.0f} MB, and the disk of {folder.root} has "
            f"{room / 1e6:,.0f} MB free; a lower --keep-days frees more first"
        )


def _erase(writer: Writer, wanted: Keys, run: Run, reporter: Reporter) -> list[int]:
    """A job that is killed part-way leaves the removals unmarked, and the next one finishes."""
    folder, removals = writer.folder, Removals(writer.snapshot, unerased=True)
    if not removals.rows:
        reporter.note("Nothing that was removed is left to erase")
        return []
    before = writer.snapshot
    with run.stage("erase"):
        ended = erasure.holding(history(folder), removals)
        with writer.transaction("erase") as transaction:
            _check_room(folder, list(before.files))
            dropped = erasure.purge(transaction, removals, ended, wanted, reporter)
            run.counts["dropped_vectors"] += dropped
        # The newest snapshot stays, even if there was nothing in it to purge.
        ended.discard(writer.snapshot.number)
        _say_what_ends(before, ended, "ends", reporter)
        run.counts["freed_bytes"] += free(folder, history(folder), ended)
        with writer.transaction("erase") as transaction:
            erasure.mark_erased(transaction)
    for model in stored_models(writer.snapshot):
        maintain_index(writer, model, run, reporter, rebuild=False)
    return sorted(ended)


def _dry_run(folder: StoreFolder, options: CompactOptions, reporter: Reporter) -> pa.Table:
    snapshots = history(folder)
    plan, newest = _plan(snapshots, options), snapshots[-1]
    removals = Removals(newest, unerased=True)
    ended = erasure.holding(snapshots, removals) if options.erase and removals.rows else set()
    ended -= plan.expired
    if ended:
        _say_what_ends(newest, ended, "would end", reporter)
    kept = {f.path for one in snapshots if one.number not in plan.expired for f in one.files}
    sizes = {f.path: f.size for one in snapshots for f in one.files if f.path not in kept}
    counts = (
        sum(len(files) for _, files in _merges(newest)),
        sum(plan.unused.values()),
        len(plan.expired),
        sum(sizes.values()),
    )
    return _result(dict(zip(_COUNTS, counts, strict=True)), newest, sorted(ended))


def _say_what_ends(before: Snapshot, ended: set[int], verb: str, reporter: Reporter) -> None:
    numbers = sorted(ended)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1) if numbers else []
    ranges = (f"{own[0]} to {own[-1]}" if len(own) > 1 else str(own[0]) for own in runs)
    reporter.note(f"Erasing {verb} {counted(len(ended), 'snapshot')}: {', '.join(ranges)}")
    if pins := _pins_of(before, numbers):
        reporter.note(
            f"It {verb} the pins, whose figures cannot then be had again: {listing(pins)}"
        )


def _pins_of(snapshot: Snapshot, numbers: list[int]) -> list[str]:
    return [name for name, number in snapshot.pins.items() if number in numbers]


def _result(counts: dict[str, int], before: Snapshot, ended: list[int]) -> pa.Table:
    return pa.table(
        {name: [counts.get(name, 0)] for name in _COUNTS}
        | {
            "ended_snapshots": pa.array([ended], pa.list_(pa.int64())),
            "ended_pins": pa.array([_pins_of(before, ended)], pa.list_(pa.string())),
        }
    )
