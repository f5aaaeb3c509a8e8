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
_PIPE_BYTES = 2**20
_MAX_DEFAULT_WORKERS = 16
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
    return min(usable_cores(), _MAX_DEFAULT_WORKERS)


def decode_all(
    tasks: Iterable[DecodeTask], request: Request, workers: int | None = None
) -> Generator[tuple[DecodeTask, Outcome], None, None]:
    """Each task with its outcome, in order. Decoding runs only a bounded way ahead."""
    workers = workers or default_workers()
    decoders = Decoders(request, workers)
    chunks = in_chunks(tasks, lambda task: task.image_input, _FILES_PER_REQUEST, _MOST_FRAMES)
    ahead: deque[Future[list[tuple[DecodeTask, Outcome]]]] = deque()
    threads = ThreadPoolExecutor(workers, thread_name_prefix="decode")
    try:
        while True:
            room = workers * _REQUESTS_AHEAD_PER_WORKER - len(ahead)
            ahead.extend(threads.submit(decoders.decode, c) for c in islice(chunks, room))
            if not ahead:
                return
            yield from ahead.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        decoders.close()
        threads.shutdown()


class Decoders:
    """Worker processes that any thread may use."""

    def __init__(self, request: Request, workers: int) -> None:
        reader = Reader()
        self._all = [_Decoder(request, reader) for _ in range(workers)]
        self._idle: queue.SimpleQueue[_Decoder] = queue.SimpleQueue()
        for decoder in self._all:
            self._idle.put(decoder)

    def decode(self, tasks: list[DecodeTask]) -> list[tuple[DecodeTask, Outcome]]:
        with self._borrowed() as decoder:
            return list(zip(tasks, decoder.decode(tasks), strict=True))

    def close(self) -> None:
        for decoder in self._all:
            decoder.stop()
        with contextlib.ExitStack() as held:  # so that no thread still reads from one
            for _ in self._all:
                held.enter_context(self._borrowed()).reap()

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator["_Decoder"]:
        decoder = self._idle.get()
        try:
            yield decoder
        finally:
            self._idle.put(decoder)


class _Decoder:
    """One worker process, started when first needed and again after it dies."""

    def __init__(self, request: Request, reader: Reader) -> None:
        self._request = request
        self._reader = reader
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
            fcntl.fcntl(cast(IO[bytes], process.stdout), fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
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
