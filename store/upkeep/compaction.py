"""The steps of compaction: choosing what to keep, dropping unused vectors, and merging files."""

from dataclasses import dataclass

import numpy as np

from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.data_files import damage_to
from lexiscope.store.folder import StoreFolder
from lexiscope.store.models import stored_models
from lexiscope.store.runs import Run
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import BY_MODEL
from lexiscope.store.upkeep import purging
from lexiscope.store.upkeep.history import catalogue_files, expired
from lexiscope.store.upkeep.merging import merge, plan_merges
from lexiscope.store.upkeep.removals import Removals
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, Keys
from lexiscope.store.writer import Writer

# Dropping vectors rewrites most of a model's files, so it waits until it is worth that.
MAX_UNUSED_SHARE = 0.1
# An image that a recent catalogue had may be back tomorrow, and should not need the model again.
_RECENT_CATALOGUES = 7


@dataclass(frozen=True)
class Plan:
    expired: set[int]
    kept_images: Keys
    # How many vectors to drop, for each model that has enough unused ones.
    unused: dict[str, int]


def make_plan(snapshots: list[Snapshot], keep_days: float, *, erase: bool) -> Plan:
    newest, ending = snapshots[-1], expired(snapshots, keep_days)
    kept, max_share = purging.image_keys_in(newest), 0 if erase else MAX_UNUSED_SHARE
    if not _count_unused(newest, kept, max_share):
        return Plan(ending, kept, {})
    # No model could make imported vectors again, so they stay. But an erasure drops the unused
    # ones, because it cannot tell which of them belonged to a removed image.
    if not (erase and Removals(newest, unerased=True).has_images):
        kept = np.union1d(kept, purging.imported_keys(newest))
    if not erase:
        versions = catalogue_files([one for one in snapshots if one.number not in ending]).values()
        recent = (file for files in versions for file in files[-_RECENT_CATALOGUES:])
        readable = [file for file in recent if not damage_to(newest.root, file)]
        kept = np.union1d(kept, purging.image_keys_in(newest, readable))
    return Plan(ending, kept, _count_unused(newest, kept, max_share))


def _count_unused(snapshot: Snapshot, images: Keys, max_share: float) -> dict[str, int]:
    used, counts = [(IMAGE_AXIS, images), (TEXT_AXIS, purging.text_keys_in(snapshot))], {}
    for model in stored_models(snapshot):
        unused = [~np.isin(axis.embedded_keys(snapshot, model), keys) for axis, keys in used]
        if any(flags.sum() > max_share * len(flags) for flags in unused):
            counts[model] = int(sum(flags.sum() for flags in unused))
    return counts


def drop_unused_vectors(writer: Writer, plan: Plan, run: Run, reporter: Reporter) -> None:
    kept = plan.kept_images
    for model in plan.unused:
        files = [file for table in BY_MODEL for file in writer.snapshot.files_of(table, model)]
        with writer.transaction("compact") as transaction:
            check_room(writer.folder, sum(file.size for file in files))
            run.counts["dropped_vectors"] += purging.keep_vectors(
                transaction, model, kept, reporter
            )
    if plan.unused:
        with writer.transaction("compact") as transaction:
            embedded = IMAGE_AXIS.embedded_keys(transaction.snapshot)
            purging.keep_image_keys(transaction, np.union1d(kept, embedded))


def merge_small_files(writer: Writer, run: Run, reporter: Reporter) -> None:
    merges = plan_merges(writer.snapshot)
    with reporter.progress("Merging files", sum(len(files) for _, files in merges)) as advance:
        for table, files in merges:
            with writer.transaction("compact") as transaction:
                check_room(writer.folder, sum(file.size for file in files))
                merge(transaction, table, files)
            run.counts["merged_files"] += len(files)
            advance(len(files))


def check_room(folder: StoreFolder, needed: int) -> None:
    if needed > (room := folder.free_bytes()):
        raise LexiscopeError(
            f"compaction needs about {needed / 1e6:,.0f} MB, and the disk of {folder.root} has "
            f"{room / 1e6:,.0f} MB free; lower --keep-days, so that more is deleted first"
        )
