"""A model's approximate index: keeping its files up to date, and tuning each for its recall.

Each file holds the vectors of one range of ordinals. New vectors get a new file, which takes in the
files before it that are not much larger. So a night writes little, and there are few files.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from lexiscope.store.common import clock
from lexiscope.store.common.reporting import Advance
from lexiscope.store.data_files import DataFile
from lexiscope.store.index_file import bytes_of, opened_index, write_index_file
from lexiscope.store.models import find_model
from lexiscope.store.runs import Run
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import INDEX_FILES, INDEXES
from lexiscope.store.transaction import Transaction
from lexiscope.store.vectors import (
    IMAGE_AXIS,
    TEXT_AXIS,
    Axis,
    Keys,
    Vectors,
    vector_parts,
    vectors_of,
)
from lexiscope.store.writer import Writer

# Up to here an exact search takes under a second.
INDEXED_ABOVE = 100_000
RECALL_AT = 10
# A search also goes on while it still finds better images, which adds about 0.02 to the recall.
# Texts have more margin, as the stored ones may be few or alike.
_TUNED_RECALL = {IMAGE_AXIS: 0.95, TEXT_AXIS: 0.98}
_IMAGE_QUERIES, _TEXT_QUERIES = 256, 100  # FAISS is far slower with under 250 queries
_TIER_RATIO = 4
_GROUPS_AT_ONCE = 64
_PASSES = 3  # over the vectors: to choose their lists, to write them, and to tune


def is_large(vectors: int) -> bool:
    return vectors > INDEXED_ABOVE


def tunings(snapshot: Snapshot, model: str) -> dict[DataFile, dict[str, Any]]:
    """The files of the index, oldest first, each with its row of INDEXES."""
    files = snapshot.files_of(INDEX_FILES, model)
    rows = {row["file"]: row for row in snapshot.read(INDEXES, model).to_pylist()} if files else {}
    return {file: rows[file.sha256] for file in files}


def keys_in(snapshot: Snapshot, model: str, span: range) -> Keys:
    """The keys of the image vectors with these ordinals, in the order in which they are stored."""
    rows = snapshot.read(IMAGE_AXIS.table, model, [IMAGE_AXIS.key, "ordinal"])
    inside = (pc.field("ordinal") >= span.start) & (pc.field("ordinal") < span.stop)
    return np.asarray(rows.filter(inside)[IMAGE_AXIS.key])


def index_bytes_needed(snapshot: Snapshot, model: str, images: int, dimensions: int) -> int:
    """What the index would grow by, if the model had this many image vectors."""
    return bytes_of(images - _indexed(snapshot, model), dimensions) if is_large(images) else 0


def drop_index(transaction: Transaction, model: str) -> None:
    for table in (INDEXES, INDEX_FILES):
        transaction.drop(transaction.snapshot.files_of(table, model))


def drop_stale_index(transaction: Transaction, model: str) -> None:
    """Drop the first file that holds a vector that the model has lost, and the files after it."""
    files = transaction.snapshot.files_of(INDEX_FILES, model)
    for number, file in enumerate(files):
        if len(keys_in(transaction.snapshot, model, file.span(IMAGE_AXIS.name))) != file.rows:
            _drop_files(transaction, model, files[number:])
            return


def maintain_index(writer: Writer, model: str, run: Run, *, rebuild: bool = False) -> None:
    """Update the index, if the model is large enough to need one and it is out of date."""
    snapshot = writer.snapshot
    held = IMAGE_AXIS.held(snapshot, model)
    if not is_large(held):
        if rebuild:
            writer.reporter.note(f"{model} has too few images to need an index")
        return
    if rebuild or _indexed(snapshot, model) < held or _due_for_tuning(snapshot, model):
        with run.stage("index"), writer.transaction("index") as transaction:
            if rebuild:
                drop_index(transaction, model)
            _add_file(transaction, model)
            for file in _due_for_tuning(transaction.snapshot, model):
                with transaction.reporter.progress("Tuning the index", file.rows) as advance:
                    _tune(transaction, model, file, advance)


def _indexed(snapshot: Snapshot, model: str) -> int:
    return sum(file.rows for file in snapshot.files_of(INDEX_FILES, model))


def _due_for_tuning(snapshot: Snapshot, model: str) -> list[DataFile]:
    """The files that could now be tuned on more than twice as many texts."""
    texts = min(TEXT_AXIS.held(snapshot, model), _TEXT_QUERIES)
    return [file for file, row in tunings(snapshot, model).items() if texts > 2 * row["texts"]]


def _drop_files(transaction: Transaction, model: str, files: list[DataFile]) -> None:
    transaction.drop(files)
    for file in files:
        transaction.delete(INDEXES, pc.field("file") == file.sha256, model)


def _add_file(transaction: Transaction, model: str) -> None:
    """Index the vectors that no file has, if there are any."""
    from lexiscope.store.clustering import cluster, sample_size  # it imports FAISS

    snapshot = transaction.snapshot
    files = snapshot.files_of(INDEX_FILES, model)
    if not (count := IMAGE_AXIS.held(snapshot, model) - _indexed(snapshot, model)):
        return
    while files and files[-1].rows < _TIER_RATIO * count:
        count += files[-1].rows
        _drop_files(transaction, model, [files.pop()])
    first = files[-1].span(IMAGE_AXIS.name).stop if files else 0
    span = range(first, IMAGE_AXIS.count(snapshot, model))
    keys, path = keys_in(snapshot, model, span), transaction.new_path(".faiss")
    with transaction.reporter.progress(
        "Indexing images in three passes", _PASSES * count
    ) as advance:
        sample = _sample(snapshot, IMAGE_AXIS, model, keys, sample_size(count))
        lists = cluster(sample, (part for _, part in _parts(snapshot, model, keys, advance)), count)
        parts = (part for _, part in _parts(snapshot, model, keys, advance))
        write_index_file(path, sample.shape[1], keys, lists, parts)
        file = transaction.add_file(INDEX_FILES, path, count, model, {IMAGE_AXIS.name: span})
        _tune(transaction, model, file, advance)


def _tune(transaction: Transaction, model: str, file: DataFile, advance: Advance) -> None:
    """Record how many vectors a search must compare, from stored images and texts as queries."""
    from lexiscope.store.knn import best_keys

    snapshot = transaction.snapshot
    keys = keys_in(snapshot, model, file.span(IMAGE_AXIS.name))
    images = _sample(snapshot, IMAGE_AXIS, model, keys, _IMAGE_QUERIES)
    texts = _sample(
        snapshot, TEXT_AXIS, model, TEXT_AXIS.embedded_keys(snapshot, model), _TEXT_QUERIES
    )
    queries = np.concatenate([images, texts])
    _, truth = best_keys(queries, _parts(snapshot, model, keys, advance), RECALL_AT + 1)
    with opened_index(snapshot, file, find_model(snapshot, model).dimensions) as index:
        depths = np.array(list(map(index.depths, queries, truth)))
    row = {"vectors": file.rows, "trained_on": file.rows, "built_at": clock.now()}
    row |= {"file": file.sha256, "texts": len(texts)}
    # An image finds its own vector first, which proves nothing.
    by_kind = {
        IMAGE_AXIS: depths[: len(images), -RECALL_AT:],
        TEXT_AXIS: depths[len(images) :, :RECALL_AT],
    }
    for axis, own in by_kind.items():
        if own.size:
            shortlist = int(np.quantile(own, _TUNED_RECALL[axis], method="higher"))
            recall = float((own <= shortlist).mean())
            row |= {f"{axis.name}_shortlist": shortlist, f"{axis.name}_recall": recall}
    others = [
        old for old in snapshot.read(INDEXES, model).to_pylist() if old["file"] != file.sha256
    ]
    transaction.overwrite(INDEXES, INDEXES.from_rows([*others, row]), model)


def _parts(
    snapshot: Snapshot, model: str, keys: Keys, advance: Advance
) -> Iterator[tuple[Keys, Vectors]]:
    for part in vector_parts(snapshot, IMAGE_AXIS, model, keys, _GROUPS_AT_ONCE):
        yield part
        advance(len(part[0]))


def _sample(snapshot: Snapshot, axis: Axis, model: str, keys: Keys, count: int) -> Vectors:
    chosen = keys[np.random.default_rng(count).permutation(len(keys))[:count]]
    return vectors_of(snapshot, axis, model, chosen)
