"""Work on every core, with few results waiting. numpy, SciPy and Arrow release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Result = TypeVar("_Result")
_MAX_THREADS = 32


def usable_cores() -> int:
    """A scheduler such as Slurm gives a job only some of the machine's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def in_parallel(jobs: Iterable[Callable[[], _Result]]) -> Iterator[_Result]:
    """The results, in order."""
    threads = min(usable_cores(), _MAX_THREADS)
    waiting: deque[Future[_Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for job in jobs:
            waiting.append(pool.submit(job))
            if len(waiting) > threads + 1:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
