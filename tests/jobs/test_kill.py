"""SIGKILL at seeded steps of `embed`. LEXISCOPE_KILL_POINTS=1000 tries every step."""

import os
import random
import shutil
import signal
import subprocess
import sys

import pytest

import lexiscope
from support.files import make_scans, rows, save, value, write, write_descriptors

POINTS = int(os.environ.get("LEXISCOPE_KILL_POINTS", "20"))
VIEWS = (
    "FROM images ORDER BY ALL",
    "FROM image_vectors ORDER BY ALL",
    "FROM text_vectors ORDER BY ALL",
    "SELECT dataset, image_id, reason FROM failures ORDER BY ALL",
    "SELECT dataset, image_id, descriptor FROM similarities ORDER BY ALL",
)
SIMILARITIES = "SELECT similarity FROM similarities ORDER BY dataset, image_id, descriptor"


def test_a_killed_job_leaves_a_whole_store_and_the_rerun_does_the_rest(
    embedded, models, scans, tmp_path, repository
):
    # A night with everything in it: new, changed and bad images, and new descriptors.
    make_scans(scans, train=(18, 16))
    write(scans / "test/SICK/bad.png", "no image")
    embedded.add("scans", scans)
    save(scans / "test/WELL/00.png")
    embedded.import_descriptors(write_descriptors(tmp_path / "more.json", ["one", "two"]))

    def run_killed_at(step):
        copy = shutil.copytree(embedded.path, tmp_path / f"killed-at-{step}")
        command = [sys.executable, "-m", "support.killed_embed", str(copy), str(step)]
        # Capturing waits for the pipes to close, so a worker left behind would time this out.
        done = subprocess.run(command, cwd=repository / "tests", capture_output=True, timeout=120)
        return lexiscope.open(copy, quiet=True), done

    unbroken, done = run_killed_at(0)
    steps = range(1, int(done.stdout) + 1)
    left_to_do = set()
    for step in random.Random(0).sample(steps, min(POINTS, len(steps))):
        store, done = run_killed_at(step)
        assert done.returncode == -signal.SIGKILL, done.stderr
        images, texts, pairs = (
            value(store, f"SELECT count(*) FROM stored.{table}")
            for table in ("image_vectors", "text_vectors", "similarities")
        )
        assert pairs == images * texts

        models.forget()
        store.embed(workers=1)
        assert (images + len(models.images), texts + len(models.texts)) == (27 + 18 + 1, 9)
        assert [rows(store, view) for view in VIEWS] == [rows(unbroken, view) for view in VIEWS]
        found, expected = (s.sql(SIMILARITIES)["similarity"].to_numpy() for s in (store, unbroken))
        assert found == pytest.approx(expected, abs=1e-6)
        assert not list((store.path / "staging").iterdir())
        left_to_do.add(len(models.images))
    assert len(left_to_do) >= 3
