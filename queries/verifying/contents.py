"""What must hold between a snapshot's tables. Each check yields the faults that it finds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store import tables
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.data_files import DataFile
from lexiscope.store.index import index_state
from lexiscope.store.models import stored_models
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tiles import groups_holding, missing_tiles
from lexiscope.store.vectors import IMAGE_AXIS, TEXT_AXIS, Axis, is_unit, vector_parts

_CODES_TRIED = 256
_MIN_CODE_AGREEMENT = 0.98  # a value on a border may fall either way on another machine


class Fault(NamedTuple):
    problem: str
    # The files that are at fault, or among which one is.
    files: list[DataFile]
    # Where no file is: the table that lacks one.
    lacking: str | None = None


def check_keys(snapshot: Snapshot, reporter: Reporter) -> Iterator[Fault]:
    for table, users in (
        (tables.IMAGE_KEYS, tables.IMAGES),
        (tables.TEXT_KEYS, tables.DESCRIPTORS),
    ):
        key, content = names = table.schema.names
        keys, files = snapshot.read(table), snapshot.files_of(table)
        if _repeats(keys, [key]) or _repeats(keys, [content]):
            yield Fault(f"{table.name} gives one key two contents, or one content two keys", files)
        if len(keys) and pc.max(keys[key]).as_py() >= snapshot.counters.get(key, 0):
            yield Fault(f"{table.name} has keys that would be given out again", [])
        used = snapshot.read(users, columns=names).drop_null()
        if strangers := len(used.join(keys, names, join_type="left anti")):
            yield Fault(f"{table.name} lacks the keys of {strangers:,} of the {users.name}", files)
    if _repeats(snapshot.read(tables.IMAGES, columns=["dataset", "image_id"])):
        yield Fault("a dataset has two images of one id", snapshot.files_of(tables.IMAGES))
    for model in stored_models(snapshot):
        for axis in (IMAGE_AXIS, TEXT_AXIS):
            yield from _check_vectors(snapshot, model, axis)


def _check_vectors(snapshot: Snapshot, model: str, axis: Axis) -> Iterator[Fault]:
    files = snapshot.files_of(axis.table, model)
    rows = snapshot.read(axis.table, model, [axis.key, "ordinal"])
    if _repeats(rows, [axis.key]) or _repeats(rows, ["ordinal"]):
        yield Fault(f"{model} has two {axis.name} vectors for one key", files)
    for file in files:
        rows = snapshot.read_files(axis.table, [file], ["ordinal", "vector"])
        ordinals, span = rows["ordinal"].to_numpy(), file.span(axis.name)
        if ordinals.min() < span.start or ordinals.max() >= min(
            span.stop, axis.count(snapshot, model)
        ):
            yield Fault("its ordinals are not those that the snapshot records", [file])
        if not is_unit(pc.list_flatten(rows["vector"]).to_numpy().reshape(len(rows), -1)).all():
            yield Fault("it has vectors that are not finite unit vectors", [file])


def check_completeness(snapshot: Snapshot, reporter: Reporter) -> Iterator[Fault]:
    """Every pair is read. Each text must have each image once, and sum as its vector says."""
    for model, identity in stored_models(snapshot).items():
        files = snapshot.files_of(tables.SIMILARITIES, model)
        if gaps := missing_tiles(snapshot, model):
            problem = f"{model} lacks {counted(len(gaps), 'tile')} of similarities"
            yield Fault(problem, [], tables.SIMILARITIES.name)
            continue
        # With a random weight for each image, no error can hide behind another.
        weights = np.random.default_rng(0).uniform(1, 2, snapshot.counters.get("image_key", 0))
        images, texts = (axis.embedded_keys(snapshot, model) for axis in (IMAGE_AXIS, TEXT_AXIS))
        found, expected = np.zeros((2, 2, snapshot.counters.get("text_key", 0)))
        with reporter.progress("Checking similarities", sum(f.rows for f in files)) as advance:
            for rows in groups_holding(snapshot, files, {}):
                text, image, similarity = (column.to_numpy() for column in rows.columns)
                own = weights[image]
                for sums, terms in zip(found, (own, own * similarity), strict=True):
                    sums += np.bincount(text, terms, len(sums))
                advance(len(rows))
        total = np.zeros(identity.dimensions)
        for keys, vectors in vector_parts(snapshot, IMAGE_AXIS, model, np.unique(images)):
            total += np.einsum("i,ij->j", weights[keys], vectors)
        for keys, vectors in vector_parts(snapshot, TEXT_AXIS, model, np.unique(texts)):
            expected[0, keys], expected[1, keys] = weights[images].sum(), vectors @ total
        # fp32's rounding, which need not cancel out where images are alike.
        wrong = (~(np.abs(found - expected) <= [[1e-3], [1e-5 + 2e-7 * len(images)]])).any(axis=0)
        if wrong.any():
            some = counted(int(wrong.sum()), "descriptor")
            yield Fault(f"the similarities of {some} do not fit the vectors of {model}", files)


def check_index(snapshot: Snapshot, reporter: Reporter) -> Iterator[Fault]:
    for model in stored_models(snapshot):
        if (state := index_state(snapshot, model)) is None:
            continue
        from lexiscope.store.codebook import Codebook

        files = [
            f for t in (tables.INDEXES, tables.INDEX_CODES) for f in snapshot.files_of(t, model)
        ]
        codes = snapshot.read(tables.INDEX_CODES, model).sort_by("image_key")
        rows = snapshot.read(tables.IMAGE_VECTORS, model, ["image_key", "ordinal"])
        covered = rows.filter(pc.field("ordinal") < state["vectors"])["image_key"].to_numpy()
        if not np.array_equal(codes["image_key"].to_numpy(), np.sort(covered)):
            yield Fault(f"the index of {model} does not have one code for each vector", files)
            continue
        tried = codes.take(np.arange(0, len(codes), max(1, len(codes) // _CODES_TRIED)))
        parts = vector_parts(snapshot, IMAGE_AXIS, model, tried["image_key"].to_numpy())
        fresh = pa.concat_tables(Codebook.stored(state).code_rows(*part) for part in parts)
        stored, computed = (
            np.frombuffer(b"".join(own["code"].to_pylist()), np.uint8)
            for own in (tried, fresh.sort_by("image_key"))
        )
        if len(stored) != len(computed) or (stored == computed).mean() < _MIN_CODE_AGREEMENT:
            yield Fault(f"the index of {model} has codes that are not those of its vectors", files)


def _repeats(rows: pa.Table, columns: list[str] | None = None) -> bool:
    return len(rows.group_by(columns or rows.column_names).aggregate([])) < len(rows)
