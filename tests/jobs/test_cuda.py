"""What only a real GPU shows: its streams, its memory running out, and its rounding."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lexiscope.jobs.models.clip import towers
from lexiscope.jobs.models.clip.loading import load_model
from lexiscope.jobs.models.devices import CPU, choose_device
from lexiscope.jobs.models.encoder import EncoderOptions
from lexiscope.jobs.models.torch_encoder import TorchEncoder
from lexiscope.store.common.reporting import Reporter
from support.clip_models import save_tiny_model
from support.files import noise

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU"),
]

WIDE = {"width": 256, "head_width": 64, "image_size": 64, "patch_size": 4}


class Notes(Reporter, list):
    note = list.append


def embed(model, device, count, reporter=None, **options):
    """The vectors, and the layer features."""
    options = {"fp32": device == CPU} | options  # the CPU is the reference, so never in bf16
    encoder = TorchEncoder(model, device, EncoderOptions(**options), reporter or Reporter())
    images = ((n, noise(n, (3, 64, 64)) // (1 + n % 5)) for n in range(count))
    tags, parts = zip(*encoder.embed_images(images, count, encoder.recipe_parts), strict=True)
    assert [tag for some in tags for tag in some] == list(range(count))
    layers = np.concatenate([part.layers for part in parts]).astype(np.float32)
    assert layers.shape == (count, 3 * WIDE["width"])
    return np.concatenate([part.vectors for part in parts]), layers


@pytest.fixture
def model(tmp_path):
    return load_model(save_tiny_model(tmp_path / "model", vision=WIDE))


def test_a_busy_gpu_keeps_each_vector_with_its_image(model, monkeypatch):
    (exact, exact_layers), forward = embed(model, CPU, 101), model.image_forward

    def lagging(device, dtype):
        real = forward(device, dtype)
        return replace(real, forward=lambda images: torch.cuda._sleep(20_000_000) or real(images))

    monkeypatch.setattr(model, "image_forward", lagging)
    vectors, layers = embed(model, choose_device("cuda"), 101, batch_size=8, fp32=True)
    np.testing.assert_allclose(vectors, exact, atol=1e-5)
    np.testing.assert_allclose(layers, exact_layers, rtol=2**-10, atol=1e-4)


def test_an_image_that_overflows_is_redone_with_its_layer_features(model, monkeypatch):
    exact, block = embed(model, CPU, 21), towers.run_block

    def overflow_the_second_of_a_batch(weights, states, tokens=None):
        if states.dtype == torch.float16:
            states[1:2] = torch.inf
        return block(weights, states, tokens)

    monkeypatch.setattr(towers, "run_block", overflow_the_second_of_a_batch)
    for found, expected in zip(
        embed(model, choose_device("cuda"), 21, batch_size=4), exact, strict=True
    ):
        np.testing.assert_allclose(found[1::4], expected[1::4], rtol=2**-10, atol=1e-4)
        np.testing.assert_allclose(found, expected, atol=0.03)


def test_a_gpu_that_fills_up_gets_smaller_batches(model):
    (exact, exact_layers), notes = embed(model, CPU, 512), Notes(["begun"])
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 300e6) / total)
    try:
        vectors, layers = embed(model, choose_device("cuda"), 512, notes, batch_size=512)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert any("continuing with batches of" in note for note in notes)
    assert (vectors * exact).sum(axis=1).min() > 0.9999
    np.testing.assert_allclose(layers, exact_layers, atol=0.03)


def test_fp32_stays_fp32_where_a_program_has_allowed_tf32(model):
    def vectors(device):
        texts, _ = TorchEncoder(model, device, EncoderOptions(), Reporter()).embed_texts(
            ["a b"] * 64
        )
        return np.concatenate([texts.vectors, embed(model, device, 16, fp32=True)[0]])

    exact = vectors(CPU)
    torch.set_float32_matmul_precision("high")
    try:
        np.testing.assert_allclose(vectors(choose_device("cuda")), exact, atol=1e-5)
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_the_cnn_gives_the_same_scores_for_the_same_seed(annotated):
    options = {"method": "cnn", "input_size": 200, "epochs": 4, "by_modality": False}
    first, again = (annotated.concepts.predict("figures", device="cuda", **options) for _ in "ab")
    assert first.equals(again)


@pytest.mark.parametrize("kind", ["clip", "siglip", "dinov2"])
def test_a_transformers_checkpoint_agrees_with_the_cpu(kind, tmp_path):
    from lexiscope.jobs.models.hugging_face import loading
    from support.transformers_models import save_tiny_checkpoint

    model = loading.load_model(save_tiny_checkpoint(tmp_path / kind, kind))
    steps = model.identity.preprocessing
    images = [(n, noise(n, (3, steps.height, steps.width))) for n in range(5)]
    results = []
    for device in (CPU, choose_device("cuda")):
        encoder = TorchEncoder(model, device, EncoderOptions(None, 5, device == CPU), Reporter())
        ((_, embedded),) = encoder.embed_images(images, len(images), encoder.recipe_parts)
        texts = [] if kind == "dinov2" else [encoder.embed_texts(["a b", "round"])[0].vectors]
        results.append([embedded.vectors, embedded.layers, *texts])
    assert embedded.computed_on == "cuda fp16"
    for exact, rough in zip(*results, strict=True):
        np.testing.assert_allclose(rough, exact, atol=0.02)
