"""The last stage of the pipeline: committing image vectors while the model keeps working."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np
import pyarrow as pa

from lexiscope.jobs.embed.engine import Done
from lexiscope.jobs.embed.plan import Plan
from lexiscope.store.catalogue import keys_with_keypoints
from lexiscope.store.runs import Run
from lexiscope.store.tables import FAILURES, KEYPOINTS
from lexiscope.store.tiles import MAX_TILE_IMAGES, Multiply, extend_similarities
from lexiscope.store.vectors import IMAGE_AXIS, append_vectors
from lexiscope.store.writer import Writer

# The wait between commits doubles: a short job saves work early, and a long one makes few files.
FIRST_COMMIT_SECONDS = 4.0
LONGEST_COMMIT_SECONDS = 64.0


class ImageCommitter:
    """Leaving the `with` block commits what is left, after an error or Ctrl-C too."""

    def __init__(self, writer: Writer, plan: Plan, run: Run, multiply: Multiply) -> None:
        self._multiply = multiply
        self._writer = writer
        self._model = plan.model
        self._failures = plan.failures
        self._run = run
        self._batches: list[Done] = []
        self._with_keypoints = keys_with_keypoints(writer.snapshot).to_numpy()
        self._waiting = 0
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
        if self._waiting + len(batch.keys) > MAX_TILE_IMAGES:
            self._start_commit()
        if batch.keys:
            self._batches.append(batch)
            self._waiting += len(batch.keys)
        if self._due is None:
            self._due = time.monotonic() + self._interval
        if time.monotonic() >= self._due:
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
                keys = [key for batch in batches for key in batch.keys]
                vectors = np.concatenate([batch.vectors for batch in batches])
                devices = [batch.computed_on for batch in batches for _ in batch.keys]
                append_vectors(
                    transaction, IMAGE_AXIS, self._model, keys, vectors, computed_on=devices
                )
                keypoints = [packed for batch in batches for packed in batch.keypoints]
                rows = pa.table([keys, keypoints], schema=KEYPOINTS.schema)
                if len(new := rows.filter(~np.isin(keys, self._with_keypoints))):
                    transaction.extend(KEYPOINTS, new)
                self._run.counts["images"] += len(keys)
            pairs = extend_similarities(transaction, self._model, multiply=self._multiply)
            self._run.counts["similarities"] += pairs
