"""The record that each job leaves in `runs`."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from lexiscope.store.common import clock
from lexiscope.store.tables import RUNS
from lexiscope.store.writer import Transaction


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
