"""What jobs record: a row in `runs` for each run, and the state of steps that need no repeat."""

import hashlib
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow.compute as pc

from lexiscope.store.common import clock
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import RUNS, STEPS
from lexiscope.store.transaction import Transaction


class Run:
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
        transaction.extend(RUNS, RUNS.from_rows([row]))


def last_run_counts(snapshot: Snapshot) -> dict[str, int]:
    return dict(snapshot.read(RUNS, columns=["counts"])[0][-1].as_py())


def step_state(snapshot: Snapshot, step: str) -> Any:
    rows = snapshot.read(STEPS).filter(pc.field("step") == step)
    return json.loads(rows["state"][0].as_py()) if len(rows) else None


def save_step_state(transaction: Transaction, step: str, state: object) -> None:
    if step_state(transaction.snapshot, step) != state:
        transaction.delete(STEPS, pc.field("step") == step)
        transaction.extend(STEPS, STEPS.from_rows([{"step": step, "state": json.dumps(state)}]))


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()
