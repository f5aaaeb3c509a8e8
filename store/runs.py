"""What jobs record: a row in `runs` for each run, and the state of steps that need no repeat."""

import hashlib
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow.compute as pc

from lexiscope.store import tables
from lexiscope.store.catalogue import with_copies
from lexiscope.store.common import clock
from lexiscope.store.models import stored_models
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.transaction import Transaction
from lexiscope.store.vectors import TEXT_AXIS


class Run:
    """Counts and times a job, for its row in `runs`."""

    def __init__(self, job: str, target: str) -> None:
        self._job = job
        self._target = target
        self._started_at = clock.now()
        self._started = time.perf_counter()
        self.counts: Counter[str] = Counter()
        self.stage_seconds: defaultdict[str, float] = defaultdict(float)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.stage_seconds[name] += time.perf_counter() - started

    def record(
        self, transaction: Transaction, outcome: str = "done", problem: str | None = None
    ) -> None:
        row = {
            "job": self._job,
            "target": self._target,
            "started_at": self._started_at,
            "seconds": self.seconds,
            "counts": list(self.counts.items()),
            "stage_seconds": list(self.stage_seconds.items()),
            "outcome": outcome,
            "problem": problem,
        }
        transaction.extend(tables.RUNS, tables.RUNS.from_rows([row]))


def last_run_counts(snapshot: Snapshot) -> dict[str, int]:
    return dict(snapshot.column(tables.RUNS, "counts")[-1].as_py())


def step_state(snapshot: Snapshot, step: str) -> Any:
    rows = snapshot.read(tables.STEPS).filter(pc.field("step") == step)
    return json.loads(rows["state"][0].as_py()) if len(rows) else None


def save_step_state(transaction: Transaction, step: str, state: object) -> None:
    if step_state(transaction.snapshot, step) != state:
        transaction.delete(tables.STEPS, pc.field("step") == step)
        row = {"step": step, "state": json.dumps(state)}
        transaction.extend(tables.STEPS, tables.STEPS.from_rows([row]))


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def analysis_inputs(snapshot: Snapshot, datasets: list[str]) -> list[object]:
    """All that an analysis of these datasets reads, in brief. Compaction does not change it."""
    shared = [snapshot.read(table).to_pylist() for table in (tables.MODELS, tables.SETS)]
    texts = [TEXT_AXIS.count(snapshot, model) for model in stored_models(snapshot)]
    return [[_dataset_state(snapshot, dataset) for dataset in datasets], shared, texts]


def _dataset_state(snapshot: Snapshot, dataset: str) -> list[object]:
    files = (f for t in (tables.IMAGES, tables.CONCEPTS) for f in snapshot.files_of(t, dataset))
    images = snapshot.read(tables.IMAGES, dataset, ["image_key", "content_hash", "frame"])
    used = pc.field("image_key").isin(images["image_key"].combine_chunks())
    masks = snapshot.read(tables.MASK_FEATURES, columns=["image_key"]).filter(used)
    clusters = with_copies(snapshot, images)["cluster"].to_pylist()
    state: list[object] = [[file.sha256 for file in files], len(masks), clusters]
    for model in stored_models(snapshot):
        vectors = snapshot.read(tables.IMAGE_VECTORS, model, ["image_key", "ordinal"]).filter(used)
        failures = snapshot.read(tables.FAILURES, model).filter(pc.field("dataset") == dataset)
        state += [len(vectors), pc.sum(vectors["ordinal"]).as_py(), failures["reason"].to_pylist()]
        state.append(len(snapshot.read(tables.LAYER_FEATURES, model, ["image_key"]).filter(used)))
    return state
