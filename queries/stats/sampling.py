"""Seeded random choices. They depend on no set, method or model."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Literal

import numpy as np

from lexiscope.queries.stats.metrics import NO_CLASS, Indices

Shots = int | Literal["all"]


class Stream(IntEnum):
    TEST_CASES = 1
    RUNS = 2
    SUBSETS = 3
    FOLDS = 4


def generator_for(seed: int, stream: Stream, *keys: int) -> np.random.Generator:
    """Random numbers that are independent of the training draws and of the other streams."""
    sequence = np.random.SeedSequence(seed, spawn_key=(stream.value, *keys))
    return np.random.Generator(np.random.PCG64(sequence))


def shuffles(count: int, seed: int) -> Iterator[Indices]:
    """Endless seeded orders of `count` things."""
    generator = np.random.Generator(np.random.PCG64(seed))
    while True:
        yield np.argsort(generator.random(count))


def draws(
    labels: Indices, shots: Shots, runs: int, seed: int, *, replace: bool
) -> Iterator[Indices]:
    """Yield positions of `shots` images of each class, for each run; `all` is one run.

    A run's draw is the same however many runs follow it, whichever class is positive, and
    whatever unlabelled images lie between the others.
    """
    labelled = np.flatnonzero(labels != NO_CLASS)
    if shots == "all":
        yield labelled
        return
    classes = [np.flatnonzero(labels == label) for label in dict.fromkeys(labels[labelled])]
    # Only `random` is used: numpy may change how `choice` draws between its releases.
    generator = np.random.Generator(np.random.PCG64([seed, shots]))
    for _ in range(runs):
        drawn = []
        for members in classes:
            if replace:
                picks = (generator.random(shots) * len(members)).astype(np.intp)
            else:
                picks = np.argpartition(generator.random(len(members)), shots - 1)[:shots]
            drawn.append(members[picks])
        yield np.sort(np.concatenate(drawn))
