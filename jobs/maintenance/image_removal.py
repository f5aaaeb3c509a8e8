"""Removing single images, or all the images of a group, from a dataset."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store.catalogue import check_dataset, read_images, read_splits
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.image_ids import IdMatcher, file_id, without_ending
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.history import past_catalogues
from lexiscope.store.upkeep.purging import drop_images
from lexiscope.store.upkeep.removals import Kind, Removals, with_frame
from lexiscope.store.upkeep.secret_keys import ensure_key

_COLUMNS = ["dataset", "image_id", "path", "group_id", "content_hash", "frame"]
_Row = dict[str, Any]


def remove_images(
    transaction: Transaction, kind: Kind, dataset: str, members: Sequence[str], reporter: Reporter
) -> tuple[list[str], list[_Row]]:
    """Return the ids that were removed, and the records that keep those images out."""
    check_dataset(transaction.snapshot, dataset)
    found = _find(transaction, kind, dataset, members)
    images = [row for rows in found.values() for row in rows]
    ids = {row["image_id"] for row in images}
    hashes = {row["content_hash"] for row in images} - {None}
    if kind == "group":  # the id of an image that has gone may now be another patient's
        groups = {name.lower() for name in found}
        ids -= {
            row["image_id"]
            for row in read_images(transaction.snapshot, dataset, _COLUMNS).to_pylist()
            if _group(row) not in groups and row["content_hash"] not in hashes
        }
    drop_images(transaction, dataset, sorted(ids), [row["path"] for row in images])
    left = read_images(transaction.snapshot, columns=_COLUMNS)
    if not len(left.filter(pc.field("dataset") == dataset)):
        raise LexiscopeError(f"that is every image of {dataset!r}; use `remove dataset`")

    ensure_key(transaction, "removals")
    removals = Removals(transaction.snapshot)
    marks = set(map(removals.content_mark, images))
    alike = left.filter(pc.field("content_hash").isin(pa.array(hashes, pa.string()))).to_pylist()
    copies = [row for row in alike if removals.content_mark(row) in marks]
    if copies:
        names = listing(f"{row['image_id']} in {row['dataset']!r}" for row in copies)
        reporter.note(
            f"Identical files stay in the store, with their vectors, as "
            f"{counted(len(copies), 'image')}: {names}"
        )
    # Whoever removes one of two copies means to keep the other.
    staying = {removals.content_mark(row) for row in copies if row["dataset"] == dataset}
    records = []
    for written, rows in found.items():
        for row in rows:
            name = file_id(row) if len(rows) > 1 else row["image_id"]
            mark = removals.content_mark(row)
            records.append(
                {
                    "kind": kind,
                    "dataset": dataset,
                    "name": removals.hidden(written.lower() if kind == "group" else name),
                    "written": removals.hidden(written),
                    "content": None if mark in staying else mark,
                }
            )
    return sorted(ids), records


def _find(
    transaction: Transaction, kind: Kind, dataset: str, members: Sequence[str]
) -> dict[str, list[_Row]]:
    found: dict[str, list[_Row]] = {}
    present: dict[str, list[_Row]] | None = None
    for rows in _catalogues(transaction, dataset):
        by_name = defaultdict(list)
        for row in rows:
            names = {row["image_id"], file_id(row)} if kind == "images" else {_group(row)}
            for name in names - {""}:
                by_name[name].append(row)
        present = dict(by_name) if present is None else present
        for written in set(members) - found.keys():
            if matches := by_name.get(written.lower() if kind == "group" else written):
                found[written] = matches
        if found.keys() == set(members):
            return found
    # A present image may be named without its folders or ending, but never with another ending.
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


def _catalogues(transaction: Transaction, dataset: str) -> Iterator[list[_Row]]:
    """The present one, then older ones: an image whose file was deleted may still need erasing."""
    yield read_images(transaction.snapshot, dataset, _COLUMNS).to_pylist()
    for rows in past_catalogues(transaction.folder, dataset, _COLUMNS):
        yield rows.to_pylist()
    splits = read_splits(transaction.snapshot, dataset).to_pylist()
    yield [with_frame(row) | {"path": ""} for row in splits]


def _group(row: _Row) -> str:
    return str(row["group_id"] or "").lower()
