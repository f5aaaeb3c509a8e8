"""A run in a process of its own: signals to it, and a reader beside it."""

import os
import signal
import subprocess
import sys

import pytest

from lexiscope.store.folder import StoreFolder
from support.files import make_scans, rows, value, write_descriptors
from support.nights import assert_sound, write_config

pytestmark = pytest.mark.slow

STALLING = """
import itertools, time
from lexiscope.cli import main
from lexiscope.jobs.embed import job
from support.encoder import TinyModels

def stall(vectors, batches=itertools.count()):
    if next(batches) == 3:
        print("stalled", flush=True)
        time.sleep(600)
    return vectors

job.ModelProvider = TinyModels()
job.ModelProvider.spoil = stall
main()
"""
NIGHTS = """
import sys
from pathlib import Path
import lexiscope
from lexiscope.jobs.embed import commits, job
from support.encoder import TinyModels
from support.files import make_scans, write_descriptors

job.ModelProvider, commits.MAX_TILE_IMAGES = TinyModels(), 4
folder = Path(sys.argv[1])
store = lexiscope.open(folder / "store", quiet=True)
for night in range(1, 5):
    make_scans(folder / "scans", train=(9 + 20 * night, 7))
    store.import_descriptors(write_descriptors(folder / f"{night}.json", [f"text {night}"]))
    assert "failed" not in store.run(folder / "lexiscope.toml")["outcome"].to_pylist()
"""
WHOLE = """SELECT count(*), count(DISTINCT (image_id, descriptor)),
    (SELECT count(*) FROM image_vectors) * (SELECT count(*) FROM text_vectors),
    max(abs(similarity - list_dot_product(i.vector, t.vector))) < 1e-5
    FROM similarities JOIN image_vectors i USING (image_id)
    JOIN text_vectors t USING (descriptor)"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_commits_what_is_done_and_leaves_no_worker(
    store, models, tmp_path, repository, ending
):
    make_scans(tmp_path / "scans", train=(100, 100))
    write_descriptors(tmp_path / "signs.json")
    config = write_config(tmp_path)
    with subprocess.Popen(
        [sys.executable, "-c", STALLING, "run", config],
        cwd=repository / "tests",
        stdout=subprocess.PIPE,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as job:
        assert job.stdout.readline() == b"stalled\n"
        os.killpg(job.pid, ending)
        assert job.wait(60) == 128 + ending
    with pytest.raises(ProcessLookupError):
        os.killpg(job.pid, 0)
    assert value(store, "SELECT count(*) FROM image_vectors") == 12
    assert value(store, "SELECT outcome FROM runs WHERE job = 'run'") == "interrupted"
    assert_sound(store)
    store.run(config)
    assert len(models.images) == 211 - 12


def test_a_reader_sees_only_whole_snapshots_during_runs_and_compactions(
    embedded, tmp_path, repository
):
    write_config(tmp_path)
    held, folder = embedded.connect(), StoreFolder(embedded.path)
    first, seen = held.sql(WHOLE).fetchall(), set()
    with subprocess.Popen(
        [sys.executable, "-c", NIGHTS, tmp_path], cwd=repository / "tests"
    ) as job:
        while job.poll() is None:
            ((pairs, distinct, expected, agree),) = rows(embedded, WHOLE)
            assert (pairs, distinct, agree) == (expected, expected, True)
            seen.add(pairs)
    assert job.returncode == 0
    assert len(seen) > 2
    assert "compact" in {folder.find(number).operation for number in folder.numbers()}
    assert held.sql(WHOLE).fetchall() == first
