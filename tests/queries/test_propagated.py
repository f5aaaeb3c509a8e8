from types import SimpleNamespace

import numpy as np
import pytest

from lexiscope.queries.classify.methods import Draw, Training, find_method, propagated
from lexiscope.queries.classify.methods.propagated import NeighbourGraph
from lexiscope.queries.stats.metrics import auc
from support.encoder import unit


def clusters(generator, count):
    """Two tight classes, under noise in other directions that is wider than their gap."""
    positive = np.arange(count) % 2 == 0
    vectors = generator.normal(size=(count, 8)) * [0.1, *[1.5] * 7]
    vectors[:, 0] += positive
    return vectors, positive


def test_unlabelled_images_make_it_better_than_sparse():
    generator = np.random.default_rng(0)
    (vectors, positive), (held_out, truth) = clusters(generator, 600), clusters(generator, 400)
    images = SimpleNamespace(vectors=vectors, text_vectors=generator.normal(size=(50, 8)))

    def mean_auc(name):
        fit = find_method(name).prepare(Training(None, images, phrases=8))
        rules = (fit(Draw(rows, positive[rows], 0)) for rows in np.arange(120).reshape(20, 6))
        return np.mean([auc(held_out @ rule.direction, truth) for rule in rules])

    assert mean_auc("propagated") > mean_auc("sparse") + 0.15


@pytest.mark.parametrize("max_anchors", [1000, 70])
def test_labels_spread_within_clusters_and_not_beyond(monkeypatch, max_anchors):
    monkeypatch.setattr(propagated, "_MAX_ANCHORS", max_anchors)
    monkeypatch.setattr(propagated, "_PAIRS_PER_BATCH", 5000)
    noise = np.random.default_rng(0).normal(scale=0.05, size=(180, 3))
    graph = NeighbourGraph(unit(np.repeat(np.eye(3), 60, axis=0) + noise))
    spread = graph.propagate(np.array([1, 61]), np.array([True, False]))
    assert spread.tolist() == [1] * 60 + [-1] * 60 + [0] * 60
