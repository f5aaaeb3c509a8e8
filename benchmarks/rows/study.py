"""The paper's whole study from the store, beside embedding the chest set once."""

import json
import random
from functools import partial
from itertools import product

import lexiscope
from lexiscope.jobs.models.names import SMALL_MODEL
from support import command, least_seconds, verdict

SETS, PER_CLASS = 50, 10
WORDS = (
    "faint|dense|small|large|scattered|even|sharp|soft|thin|wide",
    "white|dark|grey|bright|cloudy|grainy|smooth|rough|streaked|spotted",
    "patches|lines|edges|areas|shadows|bands|spots|outlines|fields|shapes",
)


def add_sets(store, scratch):
    """No two sets share a phrase, so that the most similarities are read."""
    phrases = [" ".join(words) for words in product(*(group.split("|") for group in WORDS))]
    random.Random(0).shuffle(phrases)
    for number in range(1, SETS + 1):
        classes = {c: [phrases.pop() for _ in range(PER_CLASS)] for c in ("pneumonia", "normal")}
        (scratch / "set.json").write_text(json.dumps(classes))
        store.import_descriptors(scratch / "set.json", f"made-up/{number:03d}")
    store.embed()


def study(store, bootstrap):
    store.evaluate("chest", "chest-xray", shots=range(21), runs=100, bootstrap=bootstrap)
    store.variability("chest", "made-up/*")


def measure(data, scratch, scale):
    store = lexiscope.open(scratch / "store", quiet=True)
    store.add("chest", data / "chest-xray")
    store.import_descriptors("builtin:chest-xray")
    embedding, _ = command(store, "embed", "--model", SMALL_MODEL)
    add_sets(store, scratch)
    plain, with_intervals = least_seconds([partial(study, store, count) for count in (0, 1000)], 3)
    work = f"The paper's study: {plain:.2f} s; embedding {embedding:.0f} s"
    yield verdict(work, plain / embedding, at_most=0.01)
    yield f"  with bootstrap intervals: {with_intervals:.2f} s, {with_intervals / embedding:.4f}"
