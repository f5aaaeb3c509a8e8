"""Choosing a few points that stand for many: greedy facility location."""

import heapq

import numpy as np

from lexiscope.queries.stats.metrics import Floats, Floats32, Indices

# Of exp(sharpness · (cosine − 1)). From 2 to 5 did about equally well on validation images.
_SHARPNESS = 3


def medoids(points: Floats32, known: Floats32, weights: Floats, count: int) -> Indices:
    """Positions of `count` of the unit `points`, each the one that then adds most coverage.

    A point is covered by its likeness to the nearest point that is chosen or `known`.
    """
    likeness = _likeness(points, points)
    covered = _likeness(points, known).max(axis=1, initial=0)

    def entry(point: int) -> tuple[float, int]:
        return -float((likeness[point] - covered).clip(0) @ weights), point

    # A gain only ever falls, so a point whose new gain beats the others' old ones is the best.
    heap = sorted(map(entry, range(len(points))))
    chosen: list[int] = []
    while len(chosen) < count:
        fresh = entry(heapq.heappop(heap)[1])
        if heap and fresh > heap[0]:
            heapq.heappush(heap, fresh)
        else:
            chosen.append(fresh[1])
            covered = np.maximum(covered, likeness[fresh[1]])
    return np.array(chosen, np.intp)


def _likeness(first: Floats32, second: Floats32) -> Floats32:
    values: Floats32 = first @ second.T
    values -= 1
    values *= _SHARPNESS
    return np.exp(values, out=values)
