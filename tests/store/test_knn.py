import faiss
import numpy as np
import pytest

from lexiscope.store import knn
from support.encoder import unit

VECTORS = unit(np.random.default_rng(0).normal(size=(300, 12)))
NEAREST = np.argsort(-VECTORS.astype(float) @ VECTORS.T, axis=1)[:, :3]


@pytest.fixture(autouse=True)
def _fresh_probe():
    knn._gpu.cache_clear()
    yield
    knn._gpu.cache_clear()


def test_a_gpu_that_aborts_its_probe_is_left_alone(monkeypatch):
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "knn_gpu", None, raising=False)
    monkeypatch.setattr(knn, "_PROBE", "import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    assert (knn.exact_neighbours(VECTORS, VECTORS, 3)[1] == NEAREST).all()


@pytest.mark.cuda
@pytest.mark.skipif(not faiss.get_num_gpus(), reason="needs a GPU")
def test_the_gpu_finds_what_numpy_does():
    assert knn._gpu() is not None
    assert (knn.exact_neighbours(VECTORS, VECTORS, 3)[1] == NEAREST).all()


def test_a_stream_of_parts_gives_what_the_whole_would():
    keys = np.arange(300, dtype=np.int32) * 7
    parts = [(keys[a:b], VECTORS[a:b]) for a, b in ((0, 2), (2, 200), (200, 300))]
    assert (knn.best_keys(VECTORS, parts, 3)[1] == keys[NEAREST]).all()
