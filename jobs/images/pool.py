"""Parallel decoding in which a hung or crashed decoder fails only its own file.

The workers are plain subprocesses, not `multiprocessing`: forked ones would inherit the store's
lock and outlive a killed job, and spawned ones would run the user's script again.
"""

import contextlib
import fcntl
import json
import math
import os
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, cast

import numpy as np

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.loader import ImageInput, in_chunks
from lexiscope.jobs.images.masks import MaskFeatures
from lexiscope.jobs.images.worker import READY, Decoded, Request
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.threads import usable_cores

_WORKER_ARGUMENTS = ["-m", "lexiscope.jobs.images.worker"]
_WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # Otherwise glibc hands each picture's memory back, and fetching it again is 40% of the work.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
}
# Linux shrinks all the new pipes of a user who has 64 MB in them.
_PIPE_BYTES, _ALL_PIPES_BYTES = 2**20, 2**24
# A worker that decodes radiographs takes a third of this, which leaves the rest to the model.
_MEMORY_PER_WORKER = 2**29
_OPEN_FILES_PER_WORKER = 4
_CONTAINER_LIMITS = Path("/sys/fs/cgroup")
_FILES_PER_REQUEST = 16
_REQUESTS_AHEAD_PER_WORKER = 4
_MOST_FRAMES = 64  # in one request


@dataclass(frozen=True, slots=True)
class DecodeTask:
    image_input: ImageInput
    input_hash: str
    image_key: int


Outcome = Decoded | ImageFault


def default_workers() -> int:
    """One for each core, as far as the machine's or the container's limits allow."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = [usable_cores(), memory // _MEMORY_PER_WORKER]
    limits.append(os.sysconf("SC_OPEN_MAX") // _OPEN_FILES_PER_WORKER)
    with contextlib.suppress(OSError, ValueError):  # "max" stands for no limit
        limits.append(int((_CONTAINER_LIMITS / "memory.max").read_text()) // _MEMORY_PER_WORKER)
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, (_CONTAINER_LIMITS / "cpu.max").read_text().split())
        limits.append(math.ceil(quota / period))
    return max(1, min(limit for limit in limits if limit >= 0))


def decode_all(
    tasks: Iterable[DecodeTask], request: Request, workers: int | None = None
) -> Generator[tuple[DecodeTask, Outcome], None, None]:
    """As `Decoders.decode_all`, with workers that end when it does."""
    with contextlib.closing(Decoders(request, workers or default_workers())) as decoders:
        yield from decoders.decode_all(tasks)


class Decoders:
    """Worker processes that any thread may use."""

    def __init__(self, request: Request, workers: int) -> None:
        reader, pipe_bytes = Reader(), min(_PIPE_BYTES, _ALL_PIPES_BYTES // workers)
        self._all = [_Decoder(request, reader, pipe_bytes) for _ in range(workers)]
        self._idle: queue.SimpleQueue[_Decoder] = queue.SimpleQueue()
        for decoder in self._all:
            self._idle.put(decoder)
        self._threads = ThreadPoolExecutor(workers, thread_name_prefix="decode")

    def decode_all(self, tasks: Iterable[DecodeTask]) -> Iterator[tuple[DecodeTask, Outcome]]:
        """Each task with its outcome, in order. Decoding runs only a bounded way ahead."""
        chunks = in_chunks(tasks, lambda task: task.image_input, _FILES_PER_REQUEST, _MOST_FRAMES)
        ahead: deque[Future[list[tuple[DecodeTask, Outcome]]]] = deque()
        while True:
            room = len(self._all) * _REQUESTS_AHEAD_PER_WORKER - len(ahead)
            ahead.extend(self._threads.submit(self.decode, c) for c in islice(chunks, room))
            if not ahead:
                return
            yield from ahead.popleft().result()

    def decode(self, tasks: list[DecodeTask]) -> list[tuple[DecodeTask, Outcome]]:
        with self._borrowed() as decoder:
            return list(zip(tasks, decoder.decode(tasks), strict=True))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for decoder in self._all:
            decoder.stop()
        with contextlib.ExitStack() as held:  # so that no thread still reads from one
            for _ in self._all:
                held.enter_context(self._borrowed()).reap()
        self._threads.shutdown()

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator["_Decoder"]:
        decoder = self._idle.get()
        try:
            yield decoder
        finally:
            self._idle.put(decoder)


class _Decoder:
    """One worker process, started when first needed and again after it dies."""

    def __init__(self, request: Request, reader: Reader, pipe_bytes: int) -> None:
        self._request = request
        self._reader = reader
        self._pipe_bytes = pipe_bytes
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = False
        self._starting = threading.Lock()

    def decode(self, tasks: list[DecodeTask]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        while len(outcomes) < len(tasks):
            remaining = tasks[len(outcomes) :]
            replies = self._send(remaining)
            for _ in remaining:
                outcome = _receive(replies)
                if outcome is None:
                    outcomes.append(self._fault_of_crash())
                    break
                outcomes.append(outcome)
        return outcomes

    def stop(self) -> None:
        with self._starting:
            self._stopped = True
            if self._process:
                self._process.kill()

    def reap(self) -> int | None:
        with self._starting:
            process, self._process = self._process, None
        if process is None:
            return None
        with contextlib.suppress(BrokenPipeError), process:
            pass  # leaving the block closes the pipes
        return process.wait()

    def _send(self, tasks: list[DecodeTask]) -> IO[bytes]:
        process = self._process or self._start()
        paths = (path for task in tasks for path in task.image_input.files)
        files = [(task.image_input, task.input_hash) for task in tasks]
        # A tar file's index is read once, here, and not by every worker.
        spans = {path: span for path in paths if (span := self._reader.span(path))}
        requests = cast(IO[bytes], process.stdin)
        with contextlib.suppress(BrokenPipeError):  # the missing reply will show it
            requests.write(json.dumps([self._request, files, spans]).encode() + b"\n")
            requests.flush()
        return cast(IO[bytes], process.stdout)

    def _start(self) -> subprocess.Popen[bytes]:
        path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        with self._starting:
            if self._stopped:
                raise LexiscopeError("decoding was stopped")
            self._process = process = subprocess.Popen(
                [sys.executable, "-P", *_WORKER_ARGUMENTS],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | _WORKER_ENVIRONMENT | path,
            )
        # In the usual 64 kB, a worker waits twice for each picture. Only Linux may allow more.
        with contextlib.suppress(AttributeError, OSError):
            fcntl.fcntl(cast(IO[bytes], process.stdout), fcntl.F_SETPIPE_SZ, self._pipe_bytes)
        # Without this, a broken installation would be recorded as a failure of every file.
        if not any(line.endswith(READY) for line in cast(IO[bytes], process.stdout)):
            raise LexiscopeError(f"a decoding process did not start (exit status {self.reap()})")
        return process

    def _fault_of_crash(self) -> ImageFault:
        status, timeout = self.reap(), self._request.timeout
        if status == -signal.SIGALRM:
            return ImageFault(f"decoding took more than {timeout:g} s", transient=True)
        # Transient, because the system may have killed it when memory ran out.
        return ImageFault(f"the decoder crashed (exit status {status})", transient=True)


def _receive(replies: IO[bytes]) -> Outcome | None:
    """The next outcome, or None if the worker has died."""
    line = replies.readline()
    if not line.endswith(b"\n"):
        return None
    header = json.loads(line)
    if "reason" in header:
        return ImageFault(header["reason"], transient=header["transient"])
    size = math.prod(header["shape"])
    if len(body := replies.read(size)) < size:
        return None
    pixels = np.frombuffer(body, np.uint8).reshape(header["shape"])
    return Decoded(pixels, bytes.fromhex(header["keypoints"]), MaskFeatures(*header["features"]))
