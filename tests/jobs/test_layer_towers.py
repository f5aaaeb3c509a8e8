"""Layer features against forward hooks on plain open_clip, for each kind of image tower."""

import pytest
import torch

from support.clip_models import layer_errors_from_hooks, save_tiny_model, timm_tower
from support.files import noise, rows, save, value

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("decoding_in_process")]

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=[needs_gpu, pytest.mark.cuda])]
# On the CPU, the only error is the rounding to half precision.
MAX_ERROR = {"cpu": 2**-11 + 1e-5, "cuda": 0.02}
PARTS = "SELECT DISTINCT part FROM layer_features"

# Each with its class and register tokens, and the pooling of its first part.
TOWERS = {
    "fast": ({}, 1, "class"),
    "mean-pooled": ({"pool_type": "avg"}, 1, "class"),
    "registers": (timm_tower("with_registers"), 3, "class"),
    "no-class-token": (timm_tower("like_siglip"), 0, "mean"),
}


@pytest.fixture
def pictures(store, tmp_path):
    for number in range(5):
        save(tmp_path / f"pictures/{number}.png", noise(number, (40, 50, 3)) // (1 + number))
    store.add("pictures", tmp_path / "pictures")
    return store


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", TOWERS)
def test_they_equal_those_of_a_forward_hook(pictures, tmp_path, kind, device):
    vision, prefix_tokens, first = TOWERS[kind]
    name = save_tiny_model(tmp_path / "model", vision={"layers": 12} | vision)
    pictures.embed(name, device=device, batch_size=2, workers=1, fp32=device == "cpu")
    assert {part for (part,) in rows(pictures, PARTS)} == {
        f"{first}_4",
        "mean_6",
        "std_6",
        "mean_8",
        "std_8",
    }
    errors = layer_errors_from_hooks(pictures, name, prefix_tokens=prefix_tokens)
    assert len(errors) == 5 * 5
    assert errors.max() < MAX_ERROR[device]


def test_a_convolutional_tower_has_none_and_is_not_run_again(pictures, tmp_path, capsys):
    resnet = {"layers": [1, 1, 1, 1], "width": 8, "patch_size": None}
    pictures.embed(save_tiny_model(tmp_path / "model", vision=resnet), device="cpu", workers=1)
    assert pictures.embed(layers=True)["layers"].to_pylist() == [0]
    assert "has no layer features" in capsys.readouterr().err
    assert value(pictures, "SELECT layers FROM models") == "[]"


@pytest.mark.real_model
def test_vit_b_has_under_8_kb_that_equal_those_of_a_hook(pictures):
    pictures.embed("ViT-B-32-quickgelu/openai", device="cpu", workers=1, fp32=True)
    assert value(pictures, "SELECT 2 * sum(len(vector)) / 5 FROM layer_features") == 7680
    errors = layer_errors_from_hooks(pictures, "ViT-B-32-quickgelu", "openai")
    assert errors.max() < MAX_ERROR["cpu"]
