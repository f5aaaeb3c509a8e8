"""The add job: bring one source of a dataset up to date in the catalogue."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.catalogue import IDENTITY_COLUMNS, identify, with_identities
from lexiscope.jobs.decoding.inputs import ImageFault
from lexiscope.jobs.runs import Run
from lexiscope.jobs.sources.listing import SourceOptions
from lexiscope.jobs.sources.reading import locate_source, read_source
from lexiscope.store.errors import LexiscopeError
from lexiscope.store.folder import StoreFolder
from lexiscope.store.names import check_name, fold
from lexiscope.store.reporting import Reporter, counted
from lexiscope.store.tables import IMAGES, SOURCES
from lexiscope.store.writer import Transaction, writing

_Row = dict[str, Any]
_MOST_GONE_WITHOUT_PRUNE = 0.1


def add(
    folder: StoreFolder,
    dataset: str,
    source: Path,
    options: SourceOptions,
    *,
    prune: bool,
    reporter: Reporter,
) -> pa.Table:
    """Return the dataset's counts by split and label."""
    check_name("dataset", dataset)
    source = locate_source(source)
    if options.root:
        options = replace(options, root=str(Path(options.root).expanduser().resolve()))
    run = Run("add", dataset)
    with writing(folder) as writer, writer.transaction("add") as transaction:
        options = _earlier_options(transaction, dataset, source, options)
        listed = [row | {"dataset": dataset} for row in read_source(source, options, reporter)]
        catalogue = transaction.snapshot.read(IMAGES, dataset)
        earlier, others = _divide(catalogue.to_pylist(), listed, source, prune=prune)
        _spell_labels_alike(listed + others)

        current, faults = _identified(transaction, listed, earlier, reporter)
        rows = current.to_pylist()
        _check_reachable(source, rows, faults)
        run.counts.update(_changes(earlier, rows))
        if not prune:
            _check_few_gone(source, earlier, rows)

        updated = pa.concat_tables([IMAGES.from_rows(others), current]).sort_by("image_id")
        if not updated.equals(catalogue):
            transaction.overwrite(IMAGES, updated, dataset)
        _save_options(transaction, dataset, source, options, {row["source"] for row in others})
        run.record(transaction)

    reporter.note(f"{dataset}: " + ", ".join(f"{n:,} {kind}" for kind, n in run.counts.items()))
    if faults:
        position, fault = min(faults.items(), key=lambda item: item[0])
        reporter.note(
            f"{counted(len(faults), 'image')} cannot be read, such as {rows[position]['path']} "
            f"({fault.reason}); `embed` will list each in `failures`"
        )
    return _summary(updated)


def _earlier_options(
    transaction: Transaction, dataset: str, source: Path, options: SourceOptions
) -> SourceOptions:
    for row in transaction.snapshot.read(SOURCES, dataset).to_pylist():
        if row["source"] == str(source):
            return SourceOptions(**json.loads(row["options"]) | options.given())
    return options


def _save_options(
    transaction: Transaction, dataset: str, source: Path, options: SourceOptions, others: set[str]
) -> None:
    stored = transaction.snapshot.read(SOURCES, dataset).to_pylist()
    rows = [row for row in stored if row["source"] in others]
    rows.append({"dataset": dataset, "source": str(source), "options": json.dumps(options.given())})
    rows.sort(key=lambda row: row["source"])
    if rows != stored:
        transaction.overwrite(SOURCES, SOURCES.from_rows(rows), dataset)


def _divide(
    catalogue: list[_Row], listed: list[_Row], source: Path, *, prune: bool
) -> tuple[list[_Row], list[_Row]]:
    """Separate the rows that `listed` replaces from those of the dataset's other sources."""
    ids = {row["image_id"] for row in listed}
    files = {_files(row) for row in listed}
    replaced = {str(source)}
    for row in catalogue:
        if row["source"] in replaced or not (row["image_id"] in ids or _files(row) in files):
            continue
        moved = not Path(row["source"]).exists()
        if moved and prune:
            replaced.add(row["source"])
            continue
        clash = f"the id {row['image_id']!r}" if row["image_id"] in ids else row["path"]
        remedy = (
            "that source is gone, so if it has moved here, add --prune to replace it"
            if moved
            else "use another dataset, or one source that holds both"
        )
        raise LexiscopeError(
            f"{clash} is already in dataset {row['dataset']!r}, from {row['source']}; {remedy}"
        )
    return (
        [row for row in catalogue if row["source"] in replaced],
        [row for row in catalogue if row["source"] not in replaced],
    )


def _files(row: _Row) -> tuple[str, ...]:
    return (row["path"], *row["masks"])


def _spell_labels_alike(rows: list[_Row]) -> None:
    """`Benign` and `benign` are one class, written as it most often is."""
    uses = Counter(row["label"] for row in rows if row["label"])
    commonest = {fold(label): label for label in sorted(uses, key=lambda x: (uses[x], x))}
    spelling = {label: commonest[fold(label)] for label in uses}
    for row in rows:
        row["label"] = spelling.get(row["label"])


def _identified(
    transaction: Transaction, listed: list[_Row], earlier: list[_Row], reporter: Reporter
) -> tuple[pa.Table, dict[int, ImageFault]]:
    known = {_files(row): {name: row[name] for name in IDENTITY_COLUMNS} for row in earlier}
    rows = IMAGES.from_rows([row | known.get(_files(row), {}) for row in listed])
    rows, faults = identify(transaction, rows, reporter)
    # A row whose file has gone fails, just as it would in a new store.
    no_identity = (None,) * len(IDENTITY_COLUMNS)
    return with_identities(rows, dict.fromkeys(faults, no_identity)), faults


def _check_reachable(source: Path, rows: list[_Row], faults: dict[int, ImageFault]) -> None:
    if len(faults) == len(rows):
        hint = "" if source.is_dir() else "; paths start from the manifest's folder, or from --root"
        raise LexiscopeError(
            f"none of the images of {source} can be read, such as {rows[0]['path']} "
            f"({faults[0].reason}){hint}"
        )


def _check_few_gone(source: Path, earlier: list[_Row], rows: list[_Row]) -> None:
    """A file has gone if neither its id nor, under another name, its content is still there."""
    readable = [row for row in rows if row["content_hash"]]
    ids, contents = ({row[name] for row in readable} for name in ("image_id", "content_hash"))
    had = [row for row in earlier if row["content_hash"]]
    gone = [r for r in had if r["image_id"] not in ids and r["content_hash"] not in contents]
    if len(gone) > _MOST_GONE_WITHOUT_PRUNE * len(had):
        raise LexiscopeError(
            f"{len(gone):,} of the {len(had):,} images of {source} have gone, such as "
            f"{gone[0]['image_id']}; nothing was changed; if that is intended, add --prune"
        )


def _changes(earlier: list[_Row], rows: list[_Row]) -> dict[str, int]:
    before, after = (
        {row["image_id"]: row | {"fingerprint": None} for row in side} for side in (earlier, rows)
    )
    both = before.keys() & after.keys()
    changed = sum(before[image_id] != after[image_id] for image_id in both)
    return {
        "new": len(after) - len(both),
        "changed": changed,
        "removed": len(before) - len(both),
        "unchanged": len(both) - changed,
    }


def _summary(images: pa.Table) -> pa.Table:
    keys = ["dataset", "split", "label"]
    masked = pc.greater(pc.list_value_length(images["masks"]), 0).cast(pa.int64())
    counts = (
        images.select(keys)
        .append_column("masked", masked)
        .group_by(keys)
        .aggregate([("masked", "count"), ("masked", "sum")])
        .rename_columns({"masked_count": "images", "masked_sum": "with_mask"})
    )
    return counts.select([*keys, "images", "with_mask"]).sort_by([(k, "ascending") for k in keys])
