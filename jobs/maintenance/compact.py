"""The compact job: end old snapshots, drop unused vectors, and merge small files."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa

from lexiscope.store.common.errors import listing
from lexiscope.store.common.options import DryRun, Option, Options
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.folder import StoreFolder
from lexiscope.store.index import maintain_index
from lexiscope.store.models import stored_models
from lexiscope.store.runs import Run
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.upkeep import compaction, erasure
from lexiscope.store.upkeep.history import combined, expired, free, history
from lexiscope.store.upkeep.removals import Removals
from lexiscope.store.vectors import Keys
from lexiscope.store.writer import Writer, writing

_COUNTS = ("merged_files", "dropped_vectors", "expired_snapshots", "freed_bytes")


@dataclass(frozen=True, kw_only=True)
class CompactOptions(Options):
    keep_days: Annotated[
        float,
        Option("How long a replaced snapshot stays readable.", minimum=0, maximum=36_500),
    ] = 7.0
    erase: Annotated[bool, Option("Erase what was removed, even from pinned snapshots.")] = False
    dry_run: DryRun = False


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
    folder.latest()  # a mistyped --store must not start a new one
    if options.dry_run:
        return _dry_run(folder, options, reporter)
    run = Run("compact", "erase" if options.erase else "")
    with writing(folder, reporter) as writer:
        before, snapshots = writer.snapshot, history(folder)
        plan = compaction.make_plan(snapshots, options.keep_days, erase=options.erase)
        # Freeing comes first, so that it works on a full disk.
        with run.stage("free"):
            run.counts["expired_snapshots"] = len(plan.expired)
            run.counts["freed_bytes"] = free(folder, snapshots, plan.expired)
        ended = _erase(writer, plan.kept_images, run) if options.erase else []
        with run.stage("drop vectors"):
            if not ended:  # an erasure has dropped them already
                compaction.drop_unused_vectors(writer, plan, run)
        with run.stage("merge"):
            compaction.merge_small_files(writer, run)
        for model in stored_models(writer.snapshot):
            maintain_index(writer, model, run)
        if writer.snapshot.number != before.number:
            with writer.transaction("compact") as transaction:
                run.record(transaction)
            if options.keep_days == 0:
                snapshots = history(folder)
                run.counts["expired_snapshots"] += len(stale := expired(snapshots, 0))
                run.counts["freed_bytes"] += free(folder, snapshots, stale)
    return _result(run.counts, before, ended)


def _erase(writer: Writer, kept: Keys, run: Run) -> list[int]:
    """Return the snapshots that ended. If the job is killed part-way, the next one finishes it."""
    folder, reporter, before = writer.folder, writer.reporter, writer.snapshot
    removals = Removals(before, unerased=True)
    if not removals.rows:
        reporter.note("Nothing that was removed is left to erase")
        return []
    with run.stage("erase"):
        ended = erasure.snapshots_holding(history(folder), removals, reporter)
        with writer.transaction("erase") as transaction:
            compaction.check_room(folder, before.files)
            run.counts["dropped_vectors"] += erasure.purge(transaction, removals, ended, kept)
        # The newest snapshot stays, even if there was nothing in it to purge.
        ended.discard(writer.snapshot.number)
        _report_ended(before, ended, "ends", reporter)
        run.counts["freed_bytes"] += free(folder, history(folder), ended)
        with writer.transaction("erase") as transaction:
            erasure.mark_erased(transaction)
    return sorted(ended)


def _dry_run(folder: StoreFolder, options: CompactOptions, reporter: Reporter) -> pa.Table:
    snapshots = history(folder)
    plan = compaction.make_plan(snapshots, options.keep_days, erase=options.erase)
    newest = snapshots[-1]
    removals = Removals(newest, unerased=True)
    ended = set()
    if options.erase and removals.rows:
        ended = erasure.snapshots_holding(snapshots, removals, reporter) - plan.expired
    if ended:
        _report_ended(newest, ended, "would end", reporter)
    counts = {
        "merged_files": sum(len(files) for _, files in compaction.plan_merges(newest)),
        "dropped_vectors": sum(plan.unused.values()),
        "expired_snapshots": len(plan.expired),
        "freed_bytes": combined(snapshots).size(since=combined(snapshots, without=plan.expired)),
    }
    return _result(counts, newest, sorted(ended))


def _report_ended(before: Snapshot, ended: set[int], verb: str, reporter: Reporter) -> None:
    numbers = sorted(ended)
    spans = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1) if numbers else []
    ranges = (f"{span[0]} to {span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
    reporter.note(f"Erasing {verb} {counted(len(ended), 'snapshot')}: {', '.join(ranges)}")
    if pins := _pins_of(before, numbers):
        reporter.note(
            f"It {verb} these pins, so their results can no longer be reproduced: {listing(pins)}"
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
