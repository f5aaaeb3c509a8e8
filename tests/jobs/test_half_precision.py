"""The GPU path's logic, run on the CPU: its fp16 guards, and its two alternating buffers."""

from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from lexiscope import LexiscopeError
from lexiscope.jobs.models import torch_encoder
from lexiscope.jobs.models.clip import towers
from lexiscope.jobs.models.clip.loading import load_model
from lexiscope.jobs.models.devices import CPU
from lexiscope.jobs.models.encoder import EncoderOptions
from lexiscope.jobs.models.torch_encoder import TorchEncoder
from lexiscope.jobs.models.towers import TextTower, VisionTower
from lexiscope.store.common.reporting import Reporter
from support.clip_models import overflow_half_precision, save_tiny_model
from support.encoder import unit
from support.files import noise

pytestmark = pytest.mark.slow

OTHER_DEVICE = torch.device("cpu", 0)  # not equal to CPU, so it is treated as an accelerator
IMAGES = [(number, noise(number, (1 + 2 * (number % 2), 32, 32))) for number in range(11)]


@pytest.fixture
def loaded(tmp_path):
    return load_model(save_tiny_model(tmp_path / "model", quick_gelu=True))


def embed(loaded, device, **options):
    options = {"fp32": device == CPU} | options  # the CPU is the reference, so never in bf16
    encoder = TorchEncoder(loaded, device, EncoderOptions(batch_size=4, **options), Reporter())
    parts = [embedded for _, embedded in encoder.embed_images(IMAGES, len(IMAGES))]
    return np.concatenate([part.vectors for part in parts]), {part.computed_on for part in parts}


def layers(loaded, device):
    encoder = TorchEncoder(loaded, device, EncoderOptions(None, 4, device == CPU), Reporter())
    parts = [one for _, one in encoder.embed_images(IMAGES, len(IMAGES), encoder.recipe_parts)]
    return np.concatenate([part.layers for part in parts]), {part.computed_on for part in parts}


@pytest.mark.parametrize(("fp32", "precision"), [(False, "cpu fp16"), (True, "cpu fp32")])
def test_half_precision_is_the_default_and_agrees(loaded, fp32, precision):
    vectors, computed_on = embed(loaded, OTHER_DEVICE, fp32=fp32)
    assert computed_on == {precision}
    assert (vectors * embed(loaded, CPU)[0]).sum(axis=1).min() > 0.999


def test_the_text_tower_is_placed_without_the_image_tower_and_stays_exact(loaded):
    there, here = (TextTower(loaded, device) for device in (OTHER_DEVICE, CPU))
    (copy,) = there._forward.args
    assert copy.visual is None
    np.testing.assert_allclose(there.embed(["a", "b c"]), here.embed(["a", "b c"]), atol=1e-6)


def test_nothing_is_left_behind_on_the_cpu(loaded):
    device = torch.device("meta")  # it has no data, but refuses to mix with the CPU, as a GPU does
    pixels = torch.zeros(5, 3, 32, 32, dtype=torch.uint8, device=device)
    vectors = VisionTower(loaded, device, torch.float16)(pixels)
    assert (vectors.shape, vectors.dtype, vectors.device) == ((5, 16), torch.float32, device)


def test_weights_that_do_not_bear_half_precision_run_in_fp32(loaded):
    overflow_half_precision(loaded.model)
    vectors, computed_on = embed(loaded, OTHER_DEVICE)
    assert computed_on == {"cpu fp32"}
    np.testing.assert_allclose(vectors, embed(loaded, CPU)[0], atol=1e-6)


def test_one_image_that_overflows_is_redone_in_fp32(loaded, monkeypatch):
    exact, block = embed(loaded, CPU)[0], towers.run_block

    def overflow_the_second_of_a_batch(weights, states, tokens=None):
        if states.dtype == torch.float16:
            states[1:2] = torch.inf
        return block(weights, states, tokens)

    monkeypatch.setattr(towers, "run_block", overflow_the_second_of_a_batch)
    vectors, computed_on = embed(loaded, OTHER_DEVICE)
    assert computed_on == {"cpu fp16"}
    np.testing.assert_allclose(vectors[1::4], exact[1::4], atol=1e-6)


@pytest.mark.parametrize(("rows", "precision"), [(slice(1, 2), "cpu fp16"), (slice(1), "cpu fp32")])
def test_the_guards_cover_layer_features_that_spoil_no_vector(loaded, monkeypatch, rows, precision):
    exact, block = layers(loaded, CPU)[0], towers.run_block

    def overflow_a_patch(weights, states, tokens=None):
        states = block(weights, states.nan_to_num(posinf=0), tokens)
        if states.dtype == torch.float16:
            states[rows, 16:] = torch.inf
        return states

    monkeypatch.setattr(towers, "run_block", overflow_a_patch)
    features, computed_on = layers(loaded, OTHER_DEVICE)
    assert (computed_on, features.shape) == ({precision}, (11, 3 * 32))
    np.testing.assert_allclose(features, exact, atol=0.01)


@pytest.mark.parametrize("count", [1, 2, 6, 8, 11])
def test_buffers_in_turn_keep_each_vector_with_its_tag(loaded, monkeypatch, count):
    exact = embed(loaded, CPU)[0]
    for name in ("current_stream", "Stream", "stream"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr(torch.Tensor, "record_stream", MagicMock())
    buffers = [
        torch_encoder.Batch(torch.zeros(2, 3, 32, 32).byte(), torch.zeros(2, 16)) for _ in "abc"
    ]
    tower = VisionTower(loaded, CPU, torch.float32)
    seen = []
    for batch in torch_encoder._run_on_gpu(tower, iter(IMAGES[:count]), buffers):
        np.testing.assert_allclose(batch.vectors(), exact[batch.tags], atol=1e-5)
        seen += batch.tags
    assert seen == list(range(count))


def with_room_for(most, monkeypatch):
    sizes, block = [], towers.run_block

    def limited(weights, states, tokens=None):
        sizes.append(len(states))
        if len(states) > most:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return block(weights, states, tokens)

    monkeypatch.setattr(towers, "run_block", limited)
    return sizes


def test_running_out_of_memory_halves_the_batch_for_good(loaded, monkeypatch):
    exact, sizes = embed(loaded, CPU)[0], with_room_for(1, monkeypatch)
    np.testing.assert_allclose(embed(loaded, OTHER_DEVICE, fp32=True)[0], exact, atol=1e-5)
    assert [size for size in sizes if size > 1] == [4, 2]


def test_a_halved_batch_keeps_each_images_layer_features(loaded, monkeypatch):
    exact, _ = layers(loaded, CPU)
    with_room_for(2, monkeypatch)
    np.testing.assert_allclose(layers(loaded, OTHER_DEVICE)[0], exact, atol=0.01)


def test_no_room_for_one_image_is_a_clear_error(loaded, monkeypatch):
    with_room_for(0, monkeypatch)
    with pytest.raises(LexiscopeError, match="no room for the model and one input"):
        embed(loaded, OTHER_DEVICE)


@pytest.mark.parametrize("has_room", [True, False])
def test_tiles_multiplied_on_the_device_are_exact_to_fp32(loaded, monkeypatch, has_room):
    texts, images = (unit(noise(side, (9, 64)) - 99.0) for side in ("texts", "images"))
    multiply = TorchEncoder(loaded, OTHER_DEVICE, EncoderOptions(), Reporter()).multiply
    if not has_room:
        monkeypatch.setattr(torch.Tensor, "to", MagicMock(side_effect=torch.OutOfMemoryError))
    product = np.concatenate(list(multiply([texts[:4], texts[4:]], images)))
    assert product.dtype == np.float32
    exact = texts.astype(float) @ images.T
    np.testing.assert_allclose(product, exact, rtol=0, atol=3e-8 if has_room else 1e-6)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN")
def test_onednn_and_plain_products_agree(loaded, monkeypatch):
    monkeypatch.setattr("lexiscope.jobs.models.products._USES_ONEDNN", True)
    fast = embed(loaded, CPU)[0]
    monkeypatch.setattr("lexiscope.jobs.models.products._USES_ONEDNN", False)
    np.testing.assert_allclose(embed(loaded, CPU)[0], fast, atol=1e-5)
