"""Runs of a lexiscope.toml with the tiny encoder, each with a fault at one of its steps.

Each line of standard input is `[config, fault, phase, step]`. A forked process does the run, and
a line of JSON then says how it ended. A step is an open, rename or deletion of a store's file, or
the writing of a row group.
"""

import json
import os
import signal
import sys
import traceback
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

import lexiscope
from lexiscope.jobs.embed import commits, job
from lexiscope.store import index, transaction, writer
from support.encoder import TinyModels

PHASES = {
    "compact.py": "compaction",
    "index.py": "indexing",
    "tiles.py": "tiling",
    "job.py": "embedding",
    "commits.py": "embedding",
}
INDEXED_ABOVE = 280


def phase():
    files = {Path(frame.f_code.co_filename).name for frame, _ in traceback.walk_stack(None)}
    return next((name for file, name in PHASES.items() if file in files), "the rest")


def run(config, fault, fatal_phase, fatal_step, log):
    store, steps, full = str(Path(config).with_name("store")), Counter(), []

    def step():
        steps[own := phase()] += 1
        if (own, steps[own]) == (fatal_phase, fatal_step):
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            full.append(True)

    def audit(event, arguments):
        if event in ("open", "os.rename", "os.remove") and store in str(arguments[0]):
            if event == "open" and full and str(arguments[1]).startswith("w"):
                on_a_full_disk(Path(arguments[0]))
            step()

    def on_a_full_disk(path):
        if path.parent.name == "staging":
            path.symlink_to("/dev/full")  # the kernel answers each write with ENOSPC

    def before(owner, name, action):
        real = getattr(owner, name)
        setattr(owner, name, lambda *a, **k: (action(*a), real(*a, **k))[1])

    def commit(self, *arguments, real=writer.Writer._commit):
        real(self, *arguments)
        print(json.dumps({"committed": self.snapshot.number}), file=log, flush=True)

    writer.Writer._commit = commit
    before(transaction, "_write_parquet", lambda path, *_: full and on_a_full_disk(path))
    before(pq.ParquetWriter, "write_table", lambda *_: step())
    sys.addaudithook(audit)
    rows = lexiscope.open(quiet=True).run(config).to_pylist()
    problems = [row["detail"] for row in rows if row["outcome"] == "failed"]
    print(json.dumps({"steps": steps, "problems": problems}), file=log, flush=True)


def serve():
    job.ModelProvider = TinyModels()
    commits.MAX_TILE_IMAGES = 8
    index.INDEXED_ABOVE = INDEXED_ABOVE
    for line in sys.stdin:
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                os.dup2(writing, 2)  # workers inherit it, so one left behind would block the read
                run(*json.loads(line), os.fdopen(writing, "w"))
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        os.close(writing)
        ending = {"errors": ""}
        with os.fdopen(reading) as log:
            for said in log:
                ending |= json.loads(said) if said[0] == "{" else {"errors": said}
        ending["status"] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        print(json.dumps(ending), flush=True)


if __name__ == "__main__":
    serve()
