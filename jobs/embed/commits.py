"""The last stage of the pipeline: committing image vectors while the model keeps working."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import compress
from typing import Self

import numpy as np
import pyarrow as pa

from lexiscope.jobs.embed.engine import Done
from lexiscope.jobs.embed.plan import Plan
from lexiscope.store.catalogue import keys_with_keypoints
from lexiscope.store.layers import append_layers
from lexiscope.store.runs import Run
from lexiscope.store.tables import FAILURES, KEYPOINTS
from lexiscope.store.tiles import MAX_TILE_IMAGES, Multiply, extend_similarities
from lexiscope.store.transaction import Transaction
from lexiscope.store.vectors import IMAGE_AXIS, append_vectors
from lexiscope.store.writer import Writer

# The wait between commits doubles: a short job saves work early, and a long one makes few files.
FIRST_COMMIT_SECONDS = 4.0
LONGEST_COMMIT_SECONDS = 64.0
_MAX_WAITING_LAYER_BYTES = 2**27
# Nothing runs beside the last commit, so those before it come sooner and leave it few images.
_LAST_COMMIT_IMAGES = 1024


class ImageCommitter:
    """Leaving the `with` block commits what is left, after an error or Ctrl-C too."""

    def __init__(self, writer: Writer, plan: Plan, run: Run, multiply: Multiply) -> None:
        self._multiply = multiply
        self._writer = writer
        self._model = plan.model
        self._failures = plan.failures
        self._layers_only = plan.layers_only
        self._run = run
        self._batches: list[Done] = []
        self._with_keypoints = keys_with_keypoints(writer.snapshot).to_numpy()
        self._waiting = 0
        self._left = len(plan.tasks)
        self._interval = FIRST_COMMIT_SECONDS
        self._due: float | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="commit")
        self._committing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._thread:
            self._start_commit()
            self._finish_commit()

    def add(self, batch: Done) -> None:
        images = self._waiting + len(batch.keys)
        if images > MAX_TILE_IMAGES or images * batch.layers[:1].nbytes > _MAX_WAITING_LAYER_BYTES:
            self._start_commit()
        if batch.keys:
            self._batches.append(batch)
            self._waiting += len(batch.keys)
        if self._due is None:
            self._due = time.monotonic() + self._interval
        self._left -= len(batch.keys)
        is_near_end = self._left and self._waiting > max(self._left, _LAST_COMMIT_IMAGES)
        is_idle = not self._committing or self._committing.done()  # or the model would have to wait
        if is_idle and (time.monotonic() >= self._due or is_near_end):
            self._start_commit()

    def _start_commit(self) -> None:
        self._finish_commit()  # one at a time, which also bounds the vectors in memory
        batches, self._batches, self._waiting = self._batches, [], 0
        self._committing = self._thread.submit(self._commit, batches, self._failures.unsaved())
        self._interval = min(2 * self._interval, LONGEST_COMMIT_SECONDS)
        self._due = time.monotonic() + self._interval

    def _finish_commit(self) -> None:
        if self._committing:
            self._committing.result()

    def _commit(self, batches: list[Done], failed: pa.Table | None) -> None:
        with self._run.stage("write"), self._writer.transaction("embed") as transaction:
            if failed is not None:
                transaction.overwrite(FAILURES, failed, self._model)
            if batches:
                self._append(transaction, batches)
            pairs = extend_similarities(transaction, self._model, multiply=self._multiply)
            self._run.counts["similarities"] += pairs

    def _append(self, transaction: Transaction, batches: list[Done]) -> None:
        model, keys = self._model, [key for batch in batches for key in batch.keys]
        is_new = ~np.isin(keys, self._layers_only)
        if new := list(compress(keys, is_new)):
            vectors = np.concatenate([batch.vectors for batch in batches])[is_new]
            devices = list(compress((b.computed_on for b in batches for _ in b.keys), is_new))
            append_vectors(transaction, IMAGE_AXIS, model, new, vectors, computed_on=devices)
        if (layers := np.concatenate([batch.layers for batch in batches])).size:
            append_layers(transaction, model, keys, layers)
        keypoints = [packed for batch in batches for packed in batch.keypoints]
        rows = pa.table([keys, keypoints], schema=KEYPOINTS.schema)
        if len(rows := rows.filter(~np.isin(keys, self._with_keypoints))):
            transaction.extend(KEYPOINTS, rows)
        self._run.counts.update(images=len(new), layers=len(keys) - len(new))
