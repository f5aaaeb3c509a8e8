"""The writer's lock on a file system that has no flock."""

import errno
import fcntl
import subprocess
import sys

import pytest

from lexiscope import LexiscopeError
from lexiscope.store import lock
from lexiscope.store.folder import StoreFolder
from lexiscope.store.writer import writing

KILLED_ON_ANOTHER_NODE = """
import errno, fcntl, os, pathlib, socket, sys
def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock, socket.gethostname = flock, lambda: "another-node"
from lexiscope.store import folder, lock, writer
lock.LEASE_SECONDS = 1.0
with writer.writing(folder.StoreFolder(pathlib.Path(sys.argv[1]))):
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(autouse=True)
def _no_flock(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.0)


@pytest.mark.slow
def test_the_lock_of_a_killed_job_lapses(store, scans, capsys):
    killed = subprocess.run([sys.executable, "-c", KILLED_ON_ANOTHER_NODE, store.path], check=False)
    assert killed.returncode == -9
    assert sum(store.add("scans", scans)["images"].to_pylist()) == 27
    assert "is still running" in capsys.readouterr().err


@pytest.mark.slow
def test_that_of_a_living_job_holds(store, scans, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 3.0)
    with writing(StoreFolder(store.path)), pytest.raises(LexiscopeError, match="is writing"):
        store.add("scans", scans)
