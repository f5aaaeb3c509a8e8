"""The remove job. What it takes out stays in older snapshots until they expire or are erased."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.images.tasks import iterate
from lexiscope.jobs.ingest.tables.cells import column_key
from lexiscope.jobs.ingest.tables.sheet import is_table, read_sheet
from lexiscope.jobs.models.names import stored_name
from lexiscope.store.catalogue import check_dataset, dataset_names, read_images, read_splits
from lexiscope.store.common import clock
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing, unknown
from lexiscope.store.common.image_ids import IdMatcher, file_id, without_ending
from lexiscope.store.common.options import Names, Option, Options, PathLike
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.descriptor_sets import set_names
from lexiscope.store.folder import StoreFolder
from lexiscope.store.models import stored_models
from lexiscope.store.runs import Run
from lexiscope.store.tables import REMOVALS
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.history import past_catalogues
from lexiscope.store.upkeep.purging import drop_dataset, drop_images, drop_model, drop_sets
from lexiscope.store.upkeep.removals import Kind, Removals, with_frames
from lexiscope.store.upkeep.secret_keys import ensure_key
from lexiscope.store.writer import writing

_RESULT = pa.schema({"kind": pa.string(), "name": pa.string(), "removed": pa.bool_()})
_IN_A_DATASET = ("images", "group")
_COLUMNS = ["dataset", "image_id", "path", "group_id", "content_hash", "frame"]

_Row = dict[str, Any]


@dataclass(frozen=True)
class RemoveOptions(Options):
    kind: Annotated[Kind, Option("What to remove.", is_argument=True)]
    name: Annotated[str, Option("The dataset, set or model.", is_argument=True)]
    members: Annotated[
        Names, Option("The images or groups to take out of the dataset.", "ID", is_argument=True)
    ] = ()
    _: KW_ONLY
    table: Annotated[
        PathLike | None,
        Option("Remove the images in this table's column image_id, such as a selection.", "FILE"),
    ] = None
    undo: Annotated[bool, Option("Allow it to be added again.")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.table and self.kind != "images":
            raise UsageError("--table is for `remove images`")
        if bool(self.members or self.table) != (self.kind in _IN_A_DATASET):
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
    members = [*members, *_ids_in(Path(options.table))] if options.table else members
    folder.latest()  # a mistyped --store must not start a new one
    with writing(folder, reporter) as writer, writer.transaction("remove") as transaction:
        if undo:
            names = _undo(transaction, kind, name, members)
            reporter.note(
                "The next `add`, import, `embed` or `run` may add this to the store again"
            )
        else:
            names = _remove(transaction, kind, name, members)
            reporter.note("Older snapshots still hold this; `lexiscope compact --erase` erases it")
    rows = [{"kind": kind, "name": one, "removed": not undo} for one in names]
    return pa.Table.from_pylist(rows, _RESULT)


def _ids_in(table: Path) -> list[str]:
    def is_id(name: str) -> bool:
        return column_key(name) == "imageid"

    sheet = read_sheet(table, is_id, "column image_id")
    if not (ids := sheet.values(list(map(is_id, sheet.header)).index(True))):
        raise LexiscopeError(f"{table} lists no image; nothing was changed")
    return ids


def _remove(transaction: Transaction, kind: Kind, name: str, members: Sequence[str]) -> list[str]:
    run = Run("remove", name)
    if kind in _IN_A_DATASET:
        names, records = _images(transaction, kind, name, members)
    else:
        names = _whole(transaction, kind, name)
        records = [{"kind": kind, "name": one} for one in names]
    stamp = {"removed_at": clock.now(), "erased": False}
    transaction.extend(REMOVALS, REMOVALS.from_rows([record | stamp for record in records]))
    run.counts[kind] = len(names)
    run.record(transaction)
    return names


def _images(
    transaction: Transaction, kind: Kind, dataset: str, members: Sequence[str]
) -> tuple[list[str], list[_Row]]:
    """Return the ids that were removed, and the records that keep those images out."""
    check_dataset(transaction.snapshot, dataset)
    found = _find_images(transaction, kind, dataset, members)
    images = [row for rows in found.values() for row in rows]
    ids = {row["image_id"] for row in images}
    hashes = {row["content_hash"] for row in images} - {None}
    if kind == "group":  # the id of an image that has gone may now be another patient's
        groups = {name.lower() for name in found}
        present = read_images(transaction.snapshot, dataset, _COLUMNS)
        ids -= {
            row["image_id"]
            for row in present.filter(pc.field("image_id").isin(ids)).to_pylist()
            if _group(row) not in groups and row["content_hash"] not in hashes
        }
    drop_images(transaction, dataset, sorted(ids), [row["path"] for row in images])
    left = read_images(transaction.snapshot, columns=_COLUMNS)
    if dataset not in dataset_names(transaction.snapshot):
        raise LexiscopeError(f"that is every image of {dataset!r}; use `remove dataset`")

    ensure_key(transaction, "removals")
    removals = Removals(transaction.snapshot)
    marks = set(map(removals.content_mark, images))
    alike = left.filter(pc.field("content_hash").isin(pa.array(hashes, pa.string()))).to_pylist()
    copies = [row for row in alike if removals.content_mark(row) in marks]
    if copies:
        names = listing(f"{row['image_id']} in {row['dataset']!r}" for row in copies)
        transaction.reporter.note(
            f"Identical files stay in the store, with their vectors, as "
            f"{counted(len(copies), 'image')}: {names}"
        )
    # Whoever removes one of two copies means to keep the other.
    staying = {removals.content_mark(row) for row in copies if row["dataset"] == dataset}
    records = []
    for written, rows in found.items():
        for row in rows:
            name = file_id(row["image_id"], row["frame"]) if len(rows) > 1 else row["image_id"]
            mark = removals.content_mark(row)
            records.append(
                {
                    "kind": kind,
                    "dataset": dataset,
                    "name": removals.hashed(written.lower() if kind == "group" else name),
                    "written": removals.hashed(written),
                    "content": None if mark in staying else mark,
                }
            )
    return sorted(ids), records


def _find_images(
    transaction: Transaction, kind: Kind, dataset: str, members: Sequence[str]
) -> dict[str, list[_Row]]:
    found: dict[str, list[_Row]] = {}
    for rows in _catalogues(transaction, dataset):
        wanted = {w: w.lower() if kind == "group" else w for w in members if w not in found}
        by_name = _named(rows, kind, wanted.values())
        found |= {written: by_name[name] for written, name in wanted.items() if name in by_name}
        if found.keys() == set(members):
            return found
    # A present image may be named without its folders or ending, but never with another ending.
    if kind == "images":
        rows = read_images(transaction.snapshot, dataset, _COLUMNS)
        ids = iterate(rows, ["image_id", "frame"])
        matcher = IdMatcher(name for one, frame in ids for name in (one, file_id(one, frame)))
        names = {w: matcher.find(w, f"dataset {dataset!r}") for w in members if w not in found}
        by_name = _named(rows, kind, filter(None, names.values()))
        for written, name in names.items():
            if name and name.endswith(written.removeprefix(without_ending(written))):
                found[written] = by_name[name]
    if absent := [written for written in dict.fromkeys(members) if written not in found]:
        hint = "; for the images in a table, give --table FILE" if is_table(absent[0]) else ""
        raise LexiscopeError(
            f"dataset {dataset!r} has no such {kind}: {listing(absent)}; nothing was changed{hint}"
        )
    return found


def _named(rows: pa.Table, kind: Kind, names: Iterable[str]) -> dict[str, list[_Row]]:
    """The rows for each name. A file's id stands for all its frames."""
    wanted, by_name = set(names) - {""}, defaultdict(list)
    if kind == "images":
        ids = iterate(rows, ["image_id", "frame"])
        known = ({image_id, file_id(image_id, frame)} for image_id, frame in ids)
    else:
        known = ({(group or "").lower()} for (group,) in iterate(rows, ["group_id"]))
    found = {at: own & wanted for at, own in enumerate(known) if not wanted.isdisjoint(own)}
    chosen = rows.take(pa.array(found.keys(), pa.int64())).to_pylist()
    for own, row in zip(found.values(), chosen, strict=True):
        for name in own:
            by_name[name].append(row)
    return by_name


def _catalogues(transaction: Transaction, dataset: str) -> Iterator[pa.Table]:
    """The present one, then older ones: an image whose file was deleted may still need erasing."""
    yield read_images(transaction.snapshot, dataset, _COLUMNS)
    yield from past_catalogues(transaction.folder, dataset, _COLUMNS)
    splits = with_frames(read_splits(transaction.snapshot, dataset))
    yield splits.append_column("path", pa.repeat("", len(splits)))


def _group(row: _Row) -> str:
    return str(row["group_id"] or "").lower()


def _whole(transaction: Transaction, kind: Kind, written: str) -> list[str]:
    """Remove a dataset, a model, or the sets that match a pattern. Return their stored names."""
    snapshot = transaction.snapshot
    if kind == "dataset":
        check_dataset(snapshot, written)
        drop_dataset(transaction, written)
        return [written]
    if kind == "model":
        if (name := stored_name(written, stored_models(snapshot))) is None:
            raise unknown("model", written, stored_models(snapshot))
        drop_model(transaction, name)
        return [name]
    if not (names := [name for name in set_names(snapshot) if fnmatchcase(name, written)]):
        raise unknown("set", written, set_names(snapshot))
    drop_sets(transaction, names)
    return names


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


def _is_named(row: _Row, written: str, removals: Removals) -> bool:
    match row["kind"]:
        case "images":
            return removals.hashed(written) in (row["name"], row["written"])
        case "group":
            return bool(row["name"] == removals.hashed(written.lower()))
        case "set":
            return fnmatchcase(row["name"], written)
        case "model":
            return bool(stored_name(written, [row["name"]]))
    return bool(row["name"] == written)
