"""The remove job. What it takes out stays in older snapshots until they end, or are erased."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from fnmatch import fnmatchcase
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.maintenance.image_removal import remove_images
from lexiscope.jobs.models.names import stored_name
from lexiscope.store import tables
from lexiscope.store.common import clock
from lexiscope.store.common.errors import LexiscopeError, UsageError, unknown
from lexiscope.store.common.options import Names, Option, Options
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder
from lexiscope.store.models import stored_models
from lexiscope.store.runs import Run
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.removals import Kind, Removals
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS
from lexiscope.store.writer import writing

_RESULT = pa.schema({"kind": pa.string(), "name": pa.string(), "removed": pa.bool_()})
_IN_A_DATASET = ("images", "group")

_Record = dict[str, Any]


@dataclass(frozen=True)
class RemoveOptions(Options):
    kind: Annotated[Kind, Option("What to remove.", is_argument=True)]
    name: Annotated[str, Option("The dataset, set or model.", is_argument=True)]
    members: Annotated[
        Names, Option("The images or groups to take out of the dataset.", "ID", is_argument=True)
    ] = ()
    _: KW_ONLY
    undo: Annotated[bool, Option("Allow it to be added again.")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.members) != (self.kind in _IN_A_DATASET):
            in_dataset = f"a dataset, and then the {self.kind} to remove from it"
            raise UsageError(
                f"`remove {self.kind}` takes {'one name' if self.members else in_dataset}"
            )


def remove(folder: StoreFolder, options: RemoveOptions, reporter: Reporter) -> pa.Table:
    """Take something out of the store, and keep later jobs from bringing it back.

    Older snapshots hold it until compact --erase erases it.

    Returns
    -------
    kind, name, removed
        There is one row for each thing that was removed, or allowed again.

    Examples
    --------
    >>> store.remove("images", "chest", ["train/NORMAL/00.png"])["removed"].to_pylist()
    [True]
    """
    kind, name, members, undo = options.kind, options.name, options.members, options.undo
    folder.latest()
    with writing(folder, reporter) as writer, writer.transaction("remove") as transaction:
        if undo:
            names = _undo(transaction, kind, name, members)
            reporter.note("The next `add`, import, `embed` or `run` may bring this in again")
        else:
            names = _remove(transaction, kind, name, members, reporter)
            reporter.note("Older snapshots still hold this; `lexiscope compact --erase` erases it")
    rows = [{"kind": kind, "name": one, "removed": not undo} for one in names]
    return pa.Table.from_pylist(rows, _RESULT)


def _remove(
    transaction: Transaction, kind: Kind, name: str, members: Sequence[str], reporter: Reporter
) -> list[str]:
    run = Run("remove", name)
    if kind in _IN_A_DATASET:
        names, records = remove_images(transaction, kind, name, members, reporter)
    else:
        names = {"dataset": _dataset, "set": _sets, "model": _model}[kind](transaction, name)
        records = [{"kind": kind, "name": one} for one in names]
    stamp = {"removed_at": clock.now(), "erased": False}
    stamped = [record | stamp for record in records]
    transaction.extend(tables.REMOVALS, tables.REMOVALS.from_rows(stamped))
    run.counts[kind] = len(names)
    run.record(transaction)
    return names


def _dataset(transaction: Transaction, name: str) -> list[str]:
    snapshot = transaction.snapshot
    if name not in snapshot.partitions(tables.IMAGES):
        raise unknown("dataset", name, snapshot.partitions(tables.IMAGES))
    for table in tables.BY_DATASET:
        transaction.drop(snapshot.files_of(table, name))
    transaction.delete(tables.FAILURES, pc.field("dataset") == name)
    return [name]


def _sets(transaction: Transaction, pattern: str) -> list[str]:
    snapshot = transaction.snapshot
    stored = snapshot.read(tables.SETS)["set_name"].to_pylist()
    names = [name for name in stored if fnmatchcase(name, pattern)]
    if not names:
        raise unknown("set", pattern, stored)
    named = pc.field("set_name").isin(names)
    members = snapshot.read(tables.DESCRIPTORS)
    own, others = (members.filter(side)["text_key"].combine_chunks() for side in (named, ~named))
    for table in (tables.SETS, tables.DESCRIPTORS, tables.GENERATIONS):
        transaction.delete(table, named)
    key = pc.field("text_key")
    transaction.delete(tables.TEXT_KEYS, key.isin(own) & ~key.isin(others))
    return names


def _model(transaction: Transaction, written: str) -> list[str]:
    snapshot = transaction.snapshot
    name = stored_name(written, stored_models(snapshot))
    if name is None:
        raise unknown("model", written, stored_models(snapshot))
    for table in tables.BY_MODEL:
        transaction.drop(snapshot.files_of(table, name))
    for table in (tables.MODELS, tables.PREDICTIONS):
        transaction.delete(table, pc.field("model") == name)
    ordinals = [axis.sequence(name) for axis in (IMAGE_AXIS, TEXT_AXIS)]
    counters = {key: value for key, value in snapshot.counters.items() if key not in ordinals}
    transaction.snapshot = replace(transaction.snapshot, counters=counters)
    return [name]


def _undo(transaction: Transaction, kind: Kind, name: str, members: Sequence[str]) -> list[str]:
    removals = Removals(transaction.snapshot)
    rows = removals.rows
    dataset = name if kind in _IN_A_DATASET else None
    own = [row for row in rows if (row["kind"], row["dataset"]) == (kind, dataset)]
    lifted: set[int] = set()
    for written in members or [name]:
        found = [id(row) for row in own if _is_named(row, written, removals)]
        if not found:
            raise LexiscopeError(f"{written!r} was not removed by `remove {kind}`, under that name")
        lifted.update(found)
    kept = [row for row in rows if id(row) not in lifted]
    transaction.overwrite(tables.REMOVALS, tables.REMOVALS.from_rows(kept))
    return list(members) or [row["name"] for row in own if id(row) in lifted]


def _is_named(row: _Record, written: str, removals: Removals) -> bool:
    match row["kind"]:
        case "images":
            return removals.hidden(written) in (row["name"], row["written"])
        case "group":
            return bool(row["name"] == removals.hidden(written.lower()))
        case "set":
            return fnmatchcase(row["name"], written)
        case "model":
            return bool(stored_name(written, [row["name"]]))
    return bool(row["name"] == written)
