"""A model's approximate index: what it covers, keeping it up to date, and measuring its recall.

FAISS is slow to import, so it is imported only when there is something to index.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lexiscope.store.common import clock
from lexiscope.store.data_files import DataFile
from lexiscope.store.runs import Run
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import INDEX_CODES, INDEXES
from lexiscope.store.transaction import Transaction
from lexiscope.store.vectors import (
    IMAGE_AXIS,
    TEXT_AXIS,
    Axis,
    Keys,
    Vectors,
    read_vectors,
    vector_parts,
    vectors_of,
)
from lexiscope.store.writer import Writer

# Up to here an exact search takes under a second.
INDEXED_ABOVE = 100_000
RECALL_AT = 10
MIN_RECALL = 0.95
_TRAINING_VECTORS = 10_000
_VECTORS_PER_FILE = 65_536
_QUERIES = 100
_SHORTLISTS = (50, 100, 200, 400, 800, 1600, 3200)
_WANTED_RECALL = 0.99  # well above what is promised, as the same queries choose and measure


def index_state(snapshot: Snapshot, model: str) -> dict[str, Any] | None:
    rows = snapshot.read(INDEXES, model)
    if not len(rows):
        return None
    values = {name: rows[name][0] for name in rows.column_names}
    return {
        name: value.values.to_numpy() if isinstance(value, pa.ListScalar) else value.as_py()
        for name, value in values.items()
    }


def index_files(snapshot: Snapshot, model: str) -> list[DataFile]:
    return snapshot.files_of(INDEXES, model) + snapshot.files_of(INDEX_CODES, model)


def drop_index(transaction: Transaction, model: str) -> None:
    transaction.drop(index_files(transaction.snapshot, model))


def is_large(vectors: int) -> bool:
    return vectors > INDEXED_ABOVE


def read_codes(snapshot: Snapshot, model: str, wanted: Keys) -> tuple[Keys, NDArray[np.uint8]]:
    """The wanted keys that the index has, with their codes."""
    keys, codes = [], []
    for file in snapshot.files_of(INDEX_CODES, model):
        rows = snapshot.read_files(INDEX_CODES, [file])
        column = rows["code"].combine_chunks()
        held = rows["image_key"].to_numpy()
        size = len(column[0].as_py())
        matrix = np.frombuffer(column.buffers()[2], np.uint8, len(held) * size).reshape(-1, size)
        kept = np.isin(held, wanted)
        keys.append(held[kept])
        codes.append(matrix[kept])
    return np.concatenate(keys), np.concatenate(codes)


def maintain_index(writer: Writer, model: str, run: Run, *, rebuild: bool = False) -> None:
    """Update the index, if the model is large enough to need one and it is out of date."""
    total = IMAGE_AXIS.count(writer.snapshot, model)
    if not is_large(IMAGE_AXIS.held(writer.snapshot, model)):
        if rebuild:
            writer.reporter.note(f"{model} has too few images to need an index")
        return
    if not rebuild and (state := index_state(writer.snapshot, model)):
        unmeasured = state["text_recall"] is None and TEXT_AXIS.held(writer.snapshot, model)
        if state["vectors"] == total and not unmeasured:
            return
    with run.stage("index"), writer.transaction("index") as transaction:
        update_index(transaction, model, rebuild=rebuild)


def update_index(transaction: Transaction, model: str, *, rebuild: bool) -> None:
    """Add the new vectors' codes. The codebook is trained again once their number has doubled."""
    from lexiscope.store.codebook import Codebook

    snapshot, reporter = transaction.snapshot, transaction.reporter
    total = IMAGE_AXIS.count(snapshot, model)
    state = None if rebuild else index_state(snapshot, model)
    if state and total < 2 * state["trained_on"]:
        codebook, done, trained_on = Codebook.stored(state), state["vectors"], state["trained_on"]
    else:
        reporter.note(f"Training the search index of {model}")
        sample = _sample(snapshot, IMAGE_AXIS, model, _TRAINING_VECTORS, seed=0)
        codebook, done, trained_on = Codebook.train(sample), 0, total
        drop_index(transaction, model)
    with reporter.progress("Indexing images", total - done) as advance:
        for first in range(done, total, _VECTORS_PER_FILE):
            span = range(first, min(total, first + _VECTORS_PER_FILE))
            keys, vectors = read_vectors(snapshot, IMAGE_AXIS, model, span)
            rows = [codebook.code_rows(keys, vectors)] if len(keys) else []
            transaction.append(INDEX_CODES, rows, model, {IMAGE_AXIS.name: span})
            advance(len(span))

    row = {"vectors": total, "trained_on": trained_on, "built_at": clock.now()} | codebook.columns()
    keys, codes = read_codes(transaction.snapshot, model, IMAGE_AXIS.embedded_keys(snapshot, model))
    for axis, queries, truth in _test_queries(snapshot, model, keys):
        positions = codebook.shortlist(codes, queries, _SHORTLISTS[-1], text=axis is TEXT_AXIS)
        shortlist, recall = _choose_shortlist(truth, keys[positions])
        row |= {f"{axis.name}_shortlist": shortlist, f"{axis.name}_recall": recall}
        outcome = "" if recall >= MIN_RECALL else ", too low, so these searches do not use it"
        reporter.note(f"Index recall@{RECALL_AT} for {axis.name} queries: {recall:.3f}{outcome}")
    transaction.overwrite(INDEXES, INDEXES.from_rows([row]), model)


def _test_queries(
    snapshot: Snapshot, model: str, keys: Keys
) -> Iterator[tuple[Axis, Vectors, Keys]]:
    """Queries of each kind, and their true neighbours, from one pass over the vectors."""
    from lexiscope.store.knn import best_keys

    images, texts = (_sample(snapshot, a, model, _QUERIES, seed=1) for a in (IMAGE_AXIS, TEXT_AXIS))
    parts = vector_parts(snapshot, IMAGE_AXIS, model, keys)
    _, truth = best_keys(np.concatenate([images, texts]), parts, RECALL_AT + 1)
    yield IMAGE_AXIS, images, truth[: len(images), 1:]  # finding its own vector proves nothing
    if len(texts):
        yield TEXT_AXIS, texts, truth[len(images) :, :-1]


def _choose_shortlist(truth: Keys, listed: Keys) -> tuple[int, float]:
    """The shortest shortlist that holds nearly all the true neighbours, and its recall."""
    found = truth[:, :, None] == listed[:, None, :]
    recalls = {length: float(found[:, :, :length].any(axis=2).mean()) for length in _SHORTLISTS}
    length = next((n for n in _SHORTLISTS if recalls[n] >= _WANTED_RECALL), _SHORTLISTS[-1])
    return length, recalls[length]


def _sample(snapshot: Snapshot, axis: Axis, model: str, count: int, seed: int) -> Vectors:
    keys = axis.embedded_keys(snapshot, model)
    positions = np.random.default_rng(seed).permutation(len(keys))[:count]
    return vectors_of(snapshot, axis, model, keys[positions])
