"""Checking a store: the checksums of its files, and then what must hold between its tables."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store import tables
from lexiscope.store.catalogue import next_image_key
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.data_files import DataFile, damage_to
from lexiscope.store.folder import StoreFolder
from lexiscope.store.index import keys_in
from lexiscope.store.index_file import opened_index
from lexiscope.store.layers import LAYER_AXIS
from lexiscope.store.models import layer_parts, stored_models, total_width
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tiles import groups_holding, missing_tiles
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, Axis, is_unit, stored_parts, vector_parts

_SCHEMA = pa.schema(dict.fromkeys(("check", "outcome", "file", "detail", "remedy"), pa.string()))
# Files never change, so a backup of any age that has the file will do.
_FROM_BACKUP = "copy the file from any backup that has it"
_REPAIR = "`lexiscope verify --repair`"
_BY_TABLE = {
    (tables.SIMILARITIES,): f"{_REPAIR} computes its similarities again from the vectors",
    (tables.INDEXES, tables.INDEX_FILES): f"{_REPAIR} builds the index again from the vectors",
    (tables.IMAGE_VECTORS, tables.TEXT_VECTORS): (
        f"{_REPAIR} drops its vectors, and `embed` or `import-vectors` then makes them again"
    ),
    (tables.LAYER_FEATURES,): f"{_REPAIR} drops it, and `embed --layers` makes it again",
    (tables.IMAGE_KEYS, tables.TEXT_KEYS): (
        f"{_REPAIR} takes the keys from the images and sets, and drops the vectors that none uses"
    ),
    (tables.IMAGES, tables.CONCEPTS, tables.HEADERS): (
        f"{_REPAIR} reads the dataset's sources again, which needs no embedding"
    ),
    (tables.FAILURES, tables.MASK_FEATURES, tables.KEYPOINTS, tables.COPIES): (
        f"{_REPAIR} drops it, and `embed` makes it again"
    ),
    (tables.PREDICTIONS, tables.STEPS): f"{_REPAIR} drops it, and the next `run` predicts again",
    (tables.RUNS, tables.NIGHTS): f"{_REPAIR} drops it, and those rows of its view are lost",
}
REMEDIES = {table.name: remedy for group, remedy in _BY_TABLE.items() for table in group}
_SAMPLED_VECTORS = 256


_Row = tuple[str, str, str | None, str | None, str | None]


class Fault(NamedTuple):
    problem: str
    # The files that are at fault, or among which one is.
    files: list[DataFile]
    # If no file is at fault, the table that lacks one.
    lacking: str | None = None


def check_store(folder: StoreFolder, reporter: Reporter) -> tuple[pa.Table, list[DataFile]]:
    """A row for each fault and for each check that found none, and the files that are at fault."""
    snapshot = folder.latest()
    rows, damaged = _check_files(folder, snapshot, reporter)
    can_check = not any(file in snapshot.files for file in damaged)
    checks = {"keys": _check_keys, "completeness": _check_completeness, "index": _check_index}
    for name, check in checks.items():
        faults = list(check(snapshot, reporter)) if can_check else []
        for problem, files, lacking in faults:
            damaged += files
            table = files[0].table if files else lacking
            remedy = REMEDIES[table] if table else "restore the store from a backup"
            path = str(folder.root / files[0].path) if len(files) == 1 else None
            rows.append((name, "failed", path, problem, remedy))
        if not faults:
            rows.append((name, "ok" if can_check else "not run", None, None, None))
        elif name == "keys":  # the later checks rely on the keys
            can_check = False
    return pa.table(list(zip(*rows, strict=True)), schema=_SCHEMA), damaged


def _check_files(
    folder: StoreFolder, snapshot: Snapshot, reporter: Reporter
) -> tuple[list[_Row], list[DataFile]]:
    """Check the files of the snapshot and of its pins."""
    rows: list[_Row] = []
    pinned, damaged = {}, []
    for name, number in snapshot.pins.items():
        try:
            pinned[name] = {file.path: file for file in folder.find(number).files}
        except LexiscopeError as error:
            path = str(folder.snapshot_path(number))
            rows.append(("checksums", "failed", path, f"pin {name!r}: {error}", _FROM_BACKUP))
    current = {file.path: file for file in snapshot.files}
    files = {path: file for some in (current, *pinned.values()) for path, file in some.items()}
    with reporter.progress("Checking files", len(files)) as advance:
        for path, file in files.items():
            if damage := damage_to(folder.root, file):
                damaged.append(file)
                detail = f"{damage}; it held {counted(file.rows, 'row')} of {file.table}"
                detail += f" for {file.partition}" if file.partition else ""
                if pins := [name for name, some in pinned.items() if path in some]:
                    detail += f"; pinned as {listing(pins)}"
                rebuild = REMEDIES.get(file.table) if path in current else None
                remedy = f"{_FROM_BACKUP}; or {rebuild}" if rebuild else _FROM_BACKUP
                rows.append(("checksums", "failed", str(folder.root / path), detail, remedy))
            advance(1)
    size = sum(file.size for file in files.values()) / 1e6
    summary = f"{counted(len(files), 'file')}, {size:,.1f} MB"
    return rows or [("checksums", "ok", None, summary, None)], damaged


def _check_keys(snapshot: Snapshot, reporter: Reporter) -> Iterator[Fault]:
    for table, users in tables.KEY_USERS.items():
        key, content = names = table.schema.names
        keys, files = snapshot.read(table), snapshot.files_of(table)
        if _repeats(keys, [key]) or _repeats(keys, [content]):
            yield Fault(f"{table.name} gives one key two contents, or one content two keys", files)
        if len(keys) and pc.max(keys[key]).as_py() >= snapshot.counters.get(key, 0):
            yield Fault(f"{table.name} has keys that would be given out again", [])
        used = snapshot.read(users, columns=names).drop_null()
        if missing := len(used.join(keys, names, join_type="left anti")):
            yield Fault(f"{table.name} lacks the keys of {missing:,} of the {users.name}", files)
    if _repeats(snapshot.read(tables.IMAGES, columns=["dataset", "image_id"])):
        yield Fault("a dataset has two images with the same id", snapshot.files_of(tables.IMAGES))
    for model in stored_models(snapshot):
        for axis in (IMAGE_AXIS, TEXT_AXIS):
            yield from _check_vectors(snapshot, model, axis)
        yield from _check_layers(snapshot, model)


def _check_vectors(snapshot: Snapshot, model: str, axis: Axis) -> Iterator[Fault]:
    files = snapshot.files_of(axis.table, model)
    rows = snapshot.read(axis.table, model, [axis.key, "ordinal"])
    if _repeats(rows, [axis.key]) or _repeats(rows, ["ordinal"]):
        yield Fault(f"{model} has two {axis.name} vectors for one key", files)
    for file in files:
        rows = snapshot.read_files(axis.table, [file], ["ordinal"])
        ordinals, span = rows["ordinal"].to_numpy(), file.span(axis.name)
        stop = min(span.stop, axis.count(snapshot, model))
        if ordinals.min() < span.start or ordinals.max() >= stop:
            yield Fault("its ordinals are not those that the snapshot records", [file])
        if not all(is_unit(part).all() for part in stored_parts(snapshot, [file])):
            yield Fault("it has vectors that are not finite unit vectors", [file])


def _check_layers(snapshot: Snapshot, model: str) -> Iterator[Fault]:
    """An image may lack layer features, which `status` shows, but it never has them alone."""
    files = snapshot.files_of(tables.LAYER_FEATURES, model)
    keys, width = (
        LAYER_AXIS.embedded_keys(snapshot, model),
        total_width(layer_parts(snapshot, model)),
    )
    if len(np.intersect1d(keys, IMAGE_AXIS.embedded_keys(snapshot, model))) < len(keys):
        yield Fault(f"{model} has layer features that are repeated, or have no vector", files)
    for file in files:
        for lists in (rows["vector"] for rows in groups_holding(snapshot, [file], {})):
            fits = (pc.list_value_length(lists).to_numpy() == width).all()
            if not (fits and np.isfinite(pc.list_flatten(lists).to_numpy()).all()):
                yield Fault(f"it does not have {width} finite numbers for each image", [file])
                break


def _check_completeness(snapshot: Snapshot, reporter: Reporter) -> Iterator[Fault]:
    """Each text must have one similarity for each image, and their sum must match the vectors."""
    for model, identity in stored_models(snapshot).items():
        files = snapshot.files_of(tables.SIMILARITIES, model)
        if gaps := missing_tiles(snapshot, model):
            problem = f"{model} lacks {counted(len(gaps), 'tile')} of similarities"
            yield Fault(problem, [], tables.SIMILARITIES.name)
            continue
        # With a random weight for each image, no error can hide behind another.
        weights = np.random.default_rng(0).uniform(1, 2, next_image_key(snapshot))
        images, texts = (axis.embedded_keys(snapshot, model) for axis in (IMAGE_AXIS, TEXT_AXIS))
        found, expected = np.zeros((2, 2, snapshot.counters.get("text_key", 0)))
        with reporter.progress("Checking similarities", sum(f.rows for f in files)) as advance:
            for rows in groups_holding(snapshot, files, {}):
                text, image, similarity = (column.to_numpy() for column in rows.columns)
                weight = weights[image]
                for sums, terms in zip(found, (weight, weight * similarity), strict=True):
                    sums += np.bincount(text, terms, len(sums))
                advance(len(rows))
        total = np.zeros(identity.dimensions)
        for keys, vectors in vector_parts(snapshot, IMAGE_AXIS, model, np.unique(images)):
            total += np.einsum("i,ij->j", weights[keys], vectors)
        for keys, vectors in vector_parts(snapshot, TEXT_AXIS, model, np.unique(texts)):
            expected[0, keys], expected[1, keys] = weights[images].sum(), vectors @ total
        # The tolerance grows with the images, as rounding errors add up where images are alike.
        wrong = (~(np.abs(found - expected) <= [[1e-3], [1e-5 + 2e-7 * len(images)]])).any(axis=0)
        if wrong.any():
            some = counted(int(wrong.sum()), "descriptor")
            yield Fault(f"the similarities of {some} do not fit the vectors of {model}", files)


def _check_index(snapshot: Snapshot, reporter: Reporter) -> Iterator[Fault]:
    for model, identity in stored_models(snapshot).items():
        tuned = snapshot.column(tables.INDEXES, "file", model).to_pylist()
        for file in snapshot.files_of(tables.INDEX_FILES, model):
            keys = keys_in(snapshot, model, file.span(IMAGE_AXIS.name))
            sample = keys[:: max(1, len(keys) // _SAMPLED_VECTORS)]
            parts = vector_parts(snapshot, IMAGE_AXIS, model, sample)
            with opened_index(snapshot, file, identity.dimensions) as index:
                if file.sha256 not in tuned:
                    yield Fault(f"the index of {model} has a file that was not tuned", [file])
                elif not np.array_equal(np.sort(index.keys), np.sort(keys)):
                    yield Fault(f"the index of {model} does not have each vector once", [file])
                elif not all(np.array_equal(index.vectors(some), own) for some, own in parts):
                    yield Fault(
                        f"the index of {model} has vectors that are not the model's", [file]
                    )


def _repeats(rows: pa.Table, columns: list[str] | None = None) -> bool:
    return len(rows.group_by(columns or rows.column_names).aggregate([])) < len(rows)
