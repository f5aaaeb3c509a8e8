"""Run `embed` with the tiny encoder, and SIGKILL it just before its nth step on the store's files.

Usage: killed_embed.py STORE N. With N = 0 it runs to the end and prints the number of steps.
"""

import itertools
import os
import signal
import sys

import lexiscope
from lexiscope.jobs.embedding import commits, job
from support.encoder import TinyModels

store, fatal_step = sys.argv[1], int(sys.argv[2])
steps = itertools.count(1)


def audit(event, arguments):
    touches_store = event in ("open", "os.rename", "os.remove") and store in str(arguments[0])
    if touches_store and next(steps) == fatal_step:
        os.kill(os.getpid(), signal.SIGKILL)


job.ModelProvider = TinyModels()
commits.MOST_TILE_IMAGES = 8
sys.addaudithook(audit)
lexiscope.open(store, quiet=True).embed(workers=1)
print(next(steps) - 1)
