"""The remove job. What it takes out stays in older snapshots until they expire or are erased."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Any

import pyarrow as pa

from lexiscope.jobs.maintenance.image_removal import remove_images
from lexiscope.jobs.models.names import stored_name
from lexiscope.store.catalogue import check_dataset
from lexiscope.store.common import clock
from lexiscope.store.common.errors import LexiscopeError, UsageError, unknown
from lexiscope.store.common.options import Names, Option, Options
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.descriptor_sets import set_names
from lexiscope.store.folder import StoreFolder
from lexiscope.store.models import stored_models
from lexiscope.store.runs import Run
from lexiscope.store.tables import REMOVALS
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.purging import drop_dataset, drop_model, drop_sets
from lexiscope.store.upkeep.removals import Kind, Removals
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
            reporter.note(
                "The next `add`, import, `embed` or `run` may add this to the store again"
            )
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
    transaction.extend(REMOVALS, REMOVALS.from_rows(stamped))
    run.counts[kind] = len(names)
    run.record(transaction)
    return names


def _dataset(transaction: Transaction, name: str) -> list[str]:
    check_dataset(transaction.snapshot, name)
    drop_dataset(transaction, name)
    return [name]


def _sets(transaction: Transaction, pattern: str) -> list[str]:
    stored = set_names(transaction.snapshot)
    names = [name for name in stored if fnmatchcase(name, pattern)]
    if not names:
        raise unknown("set", pattern, stored)
    drop_sets(transaction, names)
    return names


def _model(transaction: Transaction, written: str) -> list[str]:
    stored = stored_models(transaction.snapshot)
    name = stored_name(written, stored)
    if name is None:
        raise unknown("model", written, stored)
    drop_model(transaction, name)
    return [name]


def _undo(transaction: Transaction, kind: Kind, name: str, members: Sequence[str]) -> list[str]:
    removals = Removals(transaction.snapshot)
    rows = removals.rows
    dataset = name if kind in _IN_A_DATASET else None
    of_kind = [row for row in rows if (row["kind"], row["dataset"]) == (kind, dataset)]
    undone: set[int] = set()
    for written in members or [name]:
        found = [id(row) for row in of_kind if _is_named(row, written, removals)]
        if not found:
            raise LexiscopeError(
                f"{written!r} was not removed by `remove {kind}`; "
                "write the name as you did when you removed it"
            )
        undone.update(found)
    kept = [row for row in rows if id(row) not in undone]
    transaction.overwrite(REMOVALS, REMOVALS.from_rows(kept))
    return list(members) or [row["name"] for row in of_kind if id(row) in undone]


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
