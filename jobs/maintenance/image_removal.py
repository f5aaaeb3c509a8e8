"""Taking single images, or a patient's, out of a dataset."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.ingest.catalogue.rows import Row
from lexiscope.store import tables
from lexiscope.store.common.errors import LexiscopeError, listing, unknown
from lexiscope.store.common.image_ids import IdMatcher, file_id, without_ending
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.data_files import damage_to
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.history import history
from lexiscope.store.upkeep.removals import Kind, Removals, with_frame
from lexiscope.store.upkeep.secret_keys import ensure_key

_COLUMNS = ["dataset", "image_id", "path", "group_id", "content_hash", "frame"]


def remove_images(
    transaction: Transaction, kind: Kind, dataset: str, members: Sequence[str], reporter: Reporter
) -> tuple[list[str], list[dict[str, Any]]]:
    """The ids that went, and the records that keep them out."""
    snapshot = transaction.snapshot
    if dataset not in snapshot.partitions(tables.IMAGES):
        raise unknown("dataset", dataset, snapshot.partitions(tables.IMAGES))
    found = _find(transaction, kind, dataset, members)
    ids = sorted({row["image_id"] for rows in found.values() for row in rows})
    if kind == "group":  # the id of an image that has gone may since be another patient's
        ids = sorted(set(ids) - _strangers(snapshot, dataset, found))
    named = pc.field("image_id").isin(pa.array(ids, pa.string()))
    for table in (tables.IMAGES, tables.CONCEPTS, tables.PREDICTIONS):
        transaction.delete(table, named, dataset)
    transaction.delete(tables.FAILURES, named & (pc.field("dataset") == dataset))
    left = transaction.snapshot.read(tables.IMAGES, columns=_COLUMNS)
    own = left.filter(pc.field("dataset") == dataset)
    if not len(own):
        raise LexiscopeError(f"that is every image of {dataset!r}; use `remove dataset`")
    files = pc.field("path").isin(pa.array([row["path"] for r in found.values() for row in r]))
    unused = files & ~pc.field("path").isin(own["path"].combine_chunks())
    transaction.delete(tables.HEADERS, unused, dataset)

    ensure_key(transaction, "removals")
    removals = Removals(transaction.snapshot)
    hashes = {row["content_hash"] for rows in found.values() for row in rows} - {None}
    marks = {removals.content_mark(row) for rows in found.values() for row in rows}
    alike = left.filter(pc.field("content_hash").isin(pa.array(hashes, pa.string()))).to_pylist()
    copies = [row for row in alike if removals.content_mark(row) in marks]
    if copies:
        places = listing(f"{row['image_id']} in {row['dataset']!r}" for row in copies)
        reporter.note(
            f"The same bytes stay, with their vectors, as {counted(len(copies), 'image')}: {places}"
        )
    # Whoever removes one of two copies means to keep the other.
    staying = {removals.content_mark(row) for row in copies if row["dataset"] == dataset}
    return ids, [
        {
            "kind": kind,
            "dataset": dataset,
            "name": removals.hidden(written.lower() if kind == "group" else name),
            "written": removals.hidden(written),
            "content": None
            if removals.content_mark(row) in staying
            else removals.content_mark(row),
        }
        for written, rows in found.items()
        for row in rows
        for name in [file_id(row) if len(rows) > 1 else row["image_id"]]
    ]


def _strangers(snapshot: Snapshot, dataset: str, found: dict[str, list[Row]]) -> set[str]:
    groups = {name.lower() for name in found}
    contents = {row["content_hash"] for rows in found.values() for row in rows} - {None}
    return {
        row["image_id"]
        for row in snapshot.read(tables.IMAGES, dataset, _COLUMNS).to_pylist()
        if _group(row) not in groups and row["content_hash"] not in contents
    }


def _find(
    transaction: Transaction, kind: Kind, dataset: str, members: Sequence[str]
) -> dict[str, list[Row]]:
    found: dict[str, list[Row]] = {}
    present: dict[str, list[Row]] | None = None
    for rows in _catalogues(transaction, dataset):
        by_name = defaultdict(list)
        for row in rows:
            names = {row["image_id"], file_id(row)} if kind == "images" else {_group(row)}
            for name in names - {""}:
                by_name[name].append(row)
        present = dict(by_name) if present is None else present
        for written in set(members) - found.keys():
            if own := by_name.get(written.lower() if kind == "group" else written):
                found[written] = own
        if found.keys() == set(members):
            return found
    # Only the present images may be named loosely, and never by another file ending.
    if kind == "images" and present:
        matcher = IdMatcher(present)
        for written in set(members) - found.keys():
            name = matcher.find(written, f"dataset {dataset!r}")
            if name and name.endswith(written.removeprefix(without_ending(written))):
                found[written] = present[name]
    if absent := [written for written in dict.fromkeys(members) if written not in found]:
        raise LexiscopeError(
            f"dataset {dataset!r} has no such {kind}: {listing(absent)}; nothing was changed"
        )
    return found


def _catalogues(transaction: Transaction, dataset: str) -> Iterator[list[Row]]:
    """The present one, then older ones: an image whose file was deleted may yet need erasing."""
    snapshot = transaction.snapshot
    yield snapshot.read(tables.IMAGES, dataset, _COLUMNS).to_pylist()
    older = (f for old in history(transaction.folder) for f in old.files_of(tables.IMAGES, dataset))
    for file in reversed({file.path: file for file in older}.values()):
        if not damage_to(snapshot.root, file):
            yield snapshot.read_files(tables.IMAGES, [file], _COLUMNS).to_pylist()
    sides = snapshot.read(tables.SPLITS, dataset).to_pylist()
    yield [with_frame(side) | {"path": ""} for side in sides]


def _group(row: Row) -> str:
    return str(row["group_id"] or "").lower()
