"""The commonest training concepts, whatever the image: the floor for any method."""

from collections.abc import Iterator

import numpy as np

from lexiscope.queries.concepts.examples import ConceptMethod, Examples, Ranked, Settings
from lexiscope.store.vectors import Vectors


def rank(train: Examples, queries: Vectors, grid: list[Settings]) -> Iterator[Ranked]:
    one = Ranked.of(1, lambda _: train.labels.sum(axis=0)[None] / len(train))
    each = np.zeros(len(queries), np.intp)
    yield Ranked(one.concepts[each], one.scores[each])


METHOD = ConceptMethod([{}], rank)
