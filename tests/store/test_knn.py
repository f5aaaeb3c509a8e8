import faiss
import numpy as np
import pytest
import torch

from lexiscope import LexiscopeError
from lexiscope.store import knn
from support.encoder import unit

VECTORS = unit(np.random.default_rng(0).normal(size=(300, 12)))
NEAREST = np.argsort(-VECTORS.astype(float) @ VECTORS.T, axis=1)[:, :3]


@pytest.fixture(autouse=True)
def _fresh_probe():
    knn._gpu.cache_clear()
    yield
    knn._gpu.cache_clear()


@pytest.fixture
def cards(monkeypatch):
    """FAISS as if it worked on any card. The list holds the card of each search there."""
    used = []

    def knn_gpu(resources, queries, vectors, count, metric, device=0):
        used.append(device)
        return faiss.knn(queries, vectors, count, metric=metric)

    monkeypatch.setattr(knn, "_PROBE", "")
    monkeypatch.setattr(faiss, "StandardGpuResources", object, raising=False)
    monkeypatch.setattr(faiss, "knn_gpu", knn_gpu, raising=False)
    return used


@pytest.mark.parametrize(
    "probe", ["import os; os.kill(os.getpid(), 9)", "import time; time.sleep(5); exit(1)"]
)
def test_a_gpu_that_aborts_or_hangs_is_left_alone(cards, monkeypatch, probe):
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: pytest.fail("this can abort the process"))
    monkeypatch.setattr(knn, "_PROBE", probe)
    monkeypatch.setattr(knn, "_PROBE_SECONDS", 1, raising=False)
    assert (knn.exact_neighbours(VECTORS, VECTORS, 3)[1] == NEAREST).all()
    assert cards == []


@pytest.mark.parametrize(("device", "used"), [("cpu", set()), ("cuda", {0}), ("cuda:2", {2})])
def test_concepts_are_searched_on_the_device_named(annotated, cards, monkeypatch, device, used):
    monkeypatch.setattr(knn, "_MIN_GPU_QUERIES", 1)
    annotated.concepts.evaluate("figures", method="knn", device=device, bootstrap=0)
    assert set(cards) == used


def test_a_named_card_on_which_faiss_fails_is_refused(annotated):
    with pytest.raises(LexiscopeError, match="FAISS cannot search on cuda:99"):
        annotated.concepts.predict("figures", method="knn", device="cuda:99")


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_finds_what_numpy_does():
    knn.check_device("cuda")
    assert (knn.exact_neighbours(VECTORS, VECTORS, 3, "cuda")[1] == NEAREST).all()


def test_a_stream_of_parts_gives_what_the_whole_would():
    keys = np.arange(300, dtype=np.int32) * 7
    parts = [(keys[a:b], VECTORS[a:b]) for a, b in ((0, 2), (2, 200), (200, 300))]
    assert (knn.best_keys(VECTORS, parts, 3)[1] == keys[NEAREST]).all()
