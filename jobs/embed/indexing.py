"""Keeping a model's approximate index up with its vectors, and measuring its recall."""

from collections.abc import Iterator

import numpy as np

from lexiscope.store.common import clock
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.index import Codebook, read_codes
from lexiscope.store.index_state import MIN_RECALL, RECALL_AT, index_state
from lexiscope.store.knn import best_keys
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import INDEX_CODES, INDEXES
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
from lexiscope.store.writer import Transaction

_TRAINING_VECTORS = 10_000
_VECTORS_PER_FILE = 65_536
_QUERIES = 100
_SHORTLISTS = (50, 100, 200, 400, 800, 1600, 3200)
_WANTED_RECALL = 0.99  # well above what is promised, as the same queries choose and measure


def update_index(
    transaction: Transaction, model: str, reporter: Reporter, *, rebuild: bool
) -> None:
    """Add the new vectors' codes. The codebook is trained anew once their number has doubled."""
    snapshot = transaction.snapshot
    total, state = (
        IMAGE_AXIS.count(snapshot, model),
        None if rebuild else index_state(snapshot, model),
    )
    if state and total < 2 * state["trained_on"]:
        codebook, done, trained_on = Codebook.stored(state), state["vectors"], state["trained_on"]
    else:
        reporter.note(f"Training the search index of {model}")
        sample = _sample(snapshot, IMAGE_AXIS, model, _TRAINING_VECTORS, seed=0)
        codebook, done, trained_on = Codebook.train(sample), 0, total
        transaction.overwrite(INDEX_CODES, INDEX_CODES.from_rows([]), model)
    with reporter.progress("Indexing images", total - done) as advance:
        for first in range(done, total, _VECTORS_PER_FILE):
            span = range(first, min(total, first + _VECTORS_PER_FILE))
            keys, vectors = read_vectors(snapshot, IMAGE_AXIS, model, span)
            rows = [codebook.code_rows(keys, vectors)] if len(keys) else []
            transaction.append(INDEX_CODES, rows, model, {IMAGE_AXIS.name: span})
            advance(len(span))

    row = {
        "vectors": total,
        "trained_on": trained_on,
        "built_at": clock.now(),
        **codebook.columns(),
    }
    keys, codes = read_codes(transaction.snapshot, model, IMAGE_AXIS.embedded_keys(snapshot, model))
    for axis, queries, truth in _trials(snapshot, model, keys):
        places = codebook.shortlist(codes, queries, _SHORTLISTS[-1], text=axis is TEXT_AXIS)
        shortlist, recall = _measure(truth, keys[places])
        row |= {f"{axis.name}_shortlist": shortlist, f"{axis.name}_recall": recall}
        outcome = "" if recall >= MIN_RECALL else ", too low: such searches stay exact"
        reporter.note(f"Index recall@{RECALL_AT} for {axis.name} queries: {recall:.3f}{outcome}")
    transaction.overwrite(INDEXES, INDEXES.from_rows([row]), model)


def _trials(snapshot: Snapshot, model: str, keys: Keys) -> Iterator[tuple[Axis, Vectors, Keys]]:
    """Queries of each kind, and their true neighbours, from one pass over the vectors."""
    images, texts = (_sample(snapshot, a, model, _QUERIES, seed=1) for a in (IMAGE_AXIS, TEXT_AXIS))
    parts = vector_parts(snapshot, IMAGE_AXIS, model, keys)
    _, truth = best_keys(np.concatenate([images, texts]), parts, RECALL_AT + 1)
    yield IMAGE_AXIS, images, truth[: len(images), 1:]  # finding its own vector proves nothing
    if len(texts):
        yield TEXT_AXIS, texts, truth[len(images) :, :-1]


def _measure(truth: Keys, listed: Keys) -> tuple[int, float]:
    """The shortest shortlist that holds nearly all the true neighbours, and its recall."""
    found = truth[:, :, None] == listed[:, None, :]
    recalls = {length: float(found[:, :, :length].any(axis=2).mean()) for length in _SHORTLISTS}
    length = next((n for n in _SHORTLISTS if recalls[n] >= _WANTED_RECALL), _SHORTLISTS[-1])
    return length, recalls[length]


def _sample(snapshot: Snapshot, axis: Axis, model: str, count: int, seed: int) -> Vectors:
    keys = axis.embedded_keys(snapshot, model)
    places = np.random.default_rng(seed).permutation(len(keys))[:count]
    return vectors_of(snapshot, axis, model, keys[places])
