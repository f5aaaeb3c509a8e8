"""SIGKILL, or a full disk, at seeded steps of a night. LEXISCOPE_FAULT_POINTS sets how many."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from itertools import chain, zip_longest

import pytest

import lexiscope
from lexiscope.store import index
from lexiscope.store.folder import StoreFolder
from support.faulty_run import INDEXED_ABOVE
from support.files import noise, rows, save, value, write, write_descriptors
from support.nights import CONFIG, assert_sound, contents, write_config

pytestmark = pytest.mark.slow

POINTS = int(os.environ.get("LEXISCOPE_FAULT_POINTS", "15"))
NIGHT = """
[[datasets]]
name = "many"
source = "../many"
prune = true
[[sets]]
source = "../signs.json"
[[sets]]
source = "../more.json"
[embed]
workers = 1
[compact]
keep_days = 0
"""
STORED = """SELECT (SELECT count(*) FROM stored.image_vectors),
    (SELECT count(*) FROM stored.similarities), vectors, trained_on FROM indexes"""


@pytest.fixture
def faulty_run(store, models, tmp_path, repository, monkeypatch):
    """A night with everything: new, edited, deleted and bad images, new texts, a first index."""
    monkeypatch.setattr(index, "INDEXED_ABOVE", INDEXED_ABOVE)
    for number in range(270):
        save(tmp_path / f"many/{number}.png", noise(number, (8, 8)))
    store.add("many", tmp_path / "many")
    store.import_descriptors(write_descriptors(tmp_path / "signs.json"))
    store.embed(workers=1)
    store.pin("before")
    for number in range(40):
        (tmp_path / f"many/{number}.png").unlink()
    store.add("many", tmp_path / "many", prune=True)
    for number in range(267, 330):
        save(tmp_path / f"many/{number}.png", noise(-number, (8, 8)))
    write(tmp_path / "many/bad.png", "no image")
    write_descriptors(tmp_path / "more.json", ["one", "two"])

    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    command = [sys.executable, "-m", "support.faulty_run"]
    with subprocess.Popen(command, cwd=repository / "tests", text=True, **pipes) as server:

        def run(fault, phase, step):
            folder = tmp_path / f"{fault} {phase} {step}"
            shutil.copytree(store.path, folder / "store")
            config = write_config(folder, base=CONFIG.splitlines()[1] + NIGHT)
            print(json.dumps([str(config), fault, phase, step]), file=server.stdin, flush=True)
            ending = json.loads(server.stdout.readline())
            assert not ending["errors"]
            return lexiscope.open(folder / "store", quiet=True), config, ending

        yield run


def spread(steps, count, seed):
    """From each phase in turn."""
    generator = random.Random(seed)
    phases = [
        [(phase, step) for step in generator.sample(range(1, total + 1), total)]
        for phase, total in steps.items()
    ]
    return list(filter(None, chain(*zip_longest(*phases))))[:count]


@pytest.mark.parametrize(("fault", "count"), [("kill", POINTS), ("full", POINTS // 3)])
def test_the_store_stays_whole_and_the_rerun_does_the_rest(faulty_run, store, models, fault, count):
    unbroken, _, ending = faulty_run("none", "", 0)
    assert not ending["problems"]
    assert ending["steps"].keys() >= {"embedding", "tiling", "indexing", "compaction"}
    before, expected = contents(lexiscope.open(store.path, snapshot="before")), contents(unbroken)
    points = spread(ending["steps"], count, seed=fault)
    assert len(points) == count
    left_to_do, struck = set(), 0
    for point in points:
        broken, config, ending = faulty_run(fault, *point)
        if fault == "kill":
            assert ending["status"] == -signal.SIGKILL, point
        else:
            assert all("is full" in problem for problem in ending["problems"]), point
            struck += bool(ending["problems"])
        assert StoreFolder(broken.path).latest().number >= ending.get("committed", 0)
        assert_sound(broken)
        assert contents(lexiscope.open(broken.path, snapshot="before")) == before
        saved = value(broken, "SELECT count(*) FROM stored.image_vectors WHERE ordinal >= 270")

        models.forget()
        assert "failed" not in broken.run(config)["outcome"].to_pylist()
        assert saved + len(models.images) == 63
        assert contents(broken) == expected
        assert rows(broken, STORED) == rows(unbroken, STORED)
        assert_sound(broken)
        broken.compact(keep_days=0)
        on_disk = {path.name for path in broken.path.glob("tables/*/*") if path.suffix != ".crc"}
        on_disk |= {path.name for path in broken.path.glob("staging/*")}
        folder = StoreFolder(broken.path)
        listed = (*folder.latest().files, *folder.find("before").files)
        assert on_disk == {file.path.rpartition("/")[2] for file in listed}
        left_to_do.add(len(models.images))
        shutil.rmtree(broken.path)
    assert len(left_to_do) >= 2
    assert fault == "kill" or struck > count / 2
