import os

import numpy as np
import pytest

from lexiscope import LexiscopeError
from lexiscope.jobs.images import pool
from lexiscope.jobs.images.framing import Framing
from lexiscope.jobs.images.loader import ImageInput, Loader
from lexiscope.jobs.images.worker import Request
from support.files import noise, save

PIXELS = Request("pixels", Framing(16, 16, "shortest", "bicubic", 0))
TREACHEROUS_WORKER = """
import os, time
from lexiscope.jobs.images import worker
decode = worker.decode
def treacherous(image_input, *rest):
    print("a library's chatter", flush=True)
    if image_input.path.endswith("/3.png"):
        os.kill(os.getpid(), 9)
    if image_input.path.endswith("/20.png"):
        time.sleep(600)
    return decode(image_input, *rest)
worker.decode = treacherous
worker.serve()
"""


@pytest.fixture
def tasks(tmp_path):
    inputs = [ImageInput(str(save(tmp_path / f"{n}.png", noise(n))), [], 0) for n in range(40)]
    return [pool.DecodeTask(one, one.input_hash(Loader().load(one).digests), 0) for one in inputs]


@pytest.mark.slow
def test_a_crash_or_a_hang_fails_only_its_own_file(tasks, monkeypatch):
    monkeypatch.setattr(pool, "_WORKER_ARGUMENTS", ["-c", TREACHEROUS_WORKER])
    request = PIXELS._replace(timeout=3)
    outcomes = dict(enumerate(o for _, o in pool.decode_all(tasks, request, workers=2)))
    crashed, hung = outcomes.pop(3), outcomes.pop(20)
    assert (crashed.reason, crashed.transient) == ("the decoder crashed (exit status -9)", True)
    assert (hung.reason, hung.transient) == ("decoding took more than 3 s", True)
    assert len(outcomes) == 38
    for number, decoded in outcomes.items():
        np.testing.assert_array_equal(decoded.pixels[0], noise(number))


def test_bytes_other_than_the_hashed_ones_are_never_decoded(tasks, tmp_path):
    save(tmp_path / "0.png", noise("other"))
    ((_, outcome),) = pool.decode_all(tasks[:1], PIXELS, workers=1)
    assert "changed during the run" in outcome.reason


def test_a_worker_that_cannot_start_is_not_blamed_on_the_files(tasks, monkeypatch):
    monkeypatch.setattr(pool, "_WORKER_ARGUMENTS", ["-c", "raise SystemExit(7)"])
    with pytest.raises(LexiscopeError, match=r"did not start \(exit status 7\)"):
        list(pool.decode_all(tasks, PIXELS, workers=2))


def test_decoding_runs_a_bounded_way_ahead_and_leaves_no_process(tasks, monkeypatch):
    started, start = [], pool._Decoder._start

    def recording_start(decoder):
        started.append(start(decoder))
        return started[-1]

    monkeypatch.setattr(pool._Decoder, "_start", recording_start)
    supply = iter(tasks * 100)
    outcomes = pool.decode_all(supply, PIXELS, workers=2)
    next(outcomes)
    outcomes.close()
    assert len(list(supply)) > 3800
    assert started
    for process in started:
        with pytest.raises(ProcessLookupError):
            os.kill(process.pid, 0)


@pytest.mark.parametrize(
    ("memory", "cpu", "workers"),
    [("max", "max 100000", 64), (2**32, "max 100000", 8), ("max", "250000 100000", 3), (9, "", 1)],
)
def test_only_the_machines_limits_bound_the_workers(tmp_path, monkeypatch, memory, cpu, workers):
    (tmp_path / "memory.max").write_text(f"{memory}\n")
    (tmp_path / "cpu.max").write_text(cpu)
    monkeypatch.setattr(pool, "_CONTAINER_LIMITS", tmp_path)
    monkeypatch.setattr(pool, "usable_cores", lambda: 64)
    monkeypatch.setattr(os, "sysconf", lambda _: 2**20)
    assert pool.default_workers() == workers
