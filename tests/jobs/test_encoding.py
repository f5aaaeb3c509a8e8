"""The real encoder against plain open_clip, on the CPU and, where there is one, on a GPU."""

import gc
import shutil
import weakref

import pytest
import torch

from lexiscope import LexiscopeError
from lexiscope.jobs.models import devices, names
from lexiscope.jobs.models.clip.loading import load_model
from lexiscope.jobs.models.encoder import EncoderOptions
from lexiscope.jobs.models.provider import ModelProvider
from lexiscope.jobs.models.torch_encoder import TorchEncoder
from lexiscope.jobs.models.towers import TextTower
from lexiscope.store.common.reporting import Reporter
from support.clip_models import (
    cosines_with_plain_open_clip,
    emulate_bf16,
    overflow_half_precision,
    save_tiny_model,
)
from support.files import noise, rows, save, value, write_descriptors
from support.nights import assert_sound
from support.transformers_models import save_tiny_checkpoint

pytestmark = pytest.mark.slow

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=[needs_gpu, pytest.mark.cuda])]
MIN_IMAGE_COSINE = {"cpu": 0.99999, "cuda": 0.999}
TEXTS = [
    "a",
    "wow!!! ! spots",
    "a hazy and rather irregular outline",
    "é <end_of_text> x",
    "x " * 99,
]
ARCHITECTURES = {
    "plain": {},
    "quick-gelu": {"quick_gelu": True},
    "layer-scale-and-dropout": {"vision": {"ls_init_value": 0.5, "patch_dropout": 0.5}},
    "uneven-patches": {"vision": {"image_size": [36, 44]}},
    "mean-pooled": {"vision": {"pool_type": "avg"}},
    "other-block": {"vision": {"qk_norm": True}},
    "resnet": {"vision": {"layers": [1, 1, 1, 1], "width": 8, "patch_size": None}},
    "custom-text": {"custom_text": True, "text": {"proj_bias": True}},
    "other-text-block": {"text": {"qk_norm": True}},
    "two-way-text": {"text": {"no_causal_mask": True}},
    "last-token-text": {"custom_text": True, "text": {"pool_type": "last"}},
}


@pytest.fixture
def varied(store, tmp_path):
    for number in range(11):
        shape = (30 + 37 * number, 301 - 23 * number, *[3] * (number % 2))
        save(tmp_path / f"varied/{number}.{'jpg' if number % 3 else 'png'}", noise(number, shape))
    store.add("varied", tmp_path / "varied")
    store.import_descriptors(write_descriptors(tmp_path / "texts.json", TEXTS))
    return store


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_every_kind_of_tower_agrees_with_open_clip(varied, tmp_path, kind, device):
    name = save_tiny_model(tmp_path / "model", **ARCHITECTURES[kind])
    varied.embed(name, device=device, batch_size=3, workers=1, fp32=device == "cpu")
    images, texts = cosines_with_plain_open_clip(varied, name)
    assert (len(images), len(texts)) == (11, 5)
    assert images.min() > MIN_IMAGE_COSINE[device]
    assert texts.min() > 0.99999
    assert_sound(varied)
    precision = "cpu fp32" if device == "cpu" else "cuda fp16"
    assert rows(varied, "SELECT DISTINCT computed_on FROM image_vectors") == [(precision,)]


@needs_gpu
@pytest.mark.cuda
def test_weights_that_overflow_half_precision_run_in_fp32(varied, tmp_path, capsys):
    name = save_tiny_model(tmp_path / "model", edit=overflow_half_precision)
    varied.embed(name, device="cuda")
    assert "using fp32" in capsys.readouterr().err
    assert cosines_with_plain_open_clip(varied, name)[0].min() > 0.9999
    assert rows(varied, "SELECT DISTINCT computed_on FROM image_vectors") == [("cuda fp32",)]


@pytest.mark.real_model
@pytest.mark.parametrize("batch_size", [1, 4, 32])
def test_vit_b_32_agrees_with_open_clip_whatever_the_batch(varied, batch_size):
    varied.import_descriptors("builtin:chest-xray")
    varied.embed("ViT-B-32/openai", device="cpu", batch_size=batch_size, fp32=True)
    assert value(varied, "SELECT model FROM models", model="ViT-B-32/openai") == names.SMALL_MODEL
    images, texts = cosines_with_plain_open_clip(varied, "ViT-B-32-quickgelu", "openai")
    assert (len(images), len(texts)) == (11, 45)
    assert min(images.min(), texts.min()) >= 0.9999


def test_truncation_is_flagged_from_the_first_lost_token(store, tmp_path):
    fits, overflows, exclaims = "x " * 13 + "y", "x " * 14 + "y", "x " * 14 + "! !"
    store.import_descriptors(write_descriptors(tmp_path / "s.json", [fits, overflows, exclaims]))
    store.embed(save_tiny_model(tmp_path / "model"))
    assert rows(store, "SELECT truncated FROM descriptors ORDER BY position") == [
        (False,),
        (True,),
        (True,),
    ]


def test_an_overwritten_checkpoint_is_refused_even_with_nothing_new(varied, tmp_path, monkeypatch):
    name = save_tiny_model(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    varied.embed("model")
    assert value(varied, "SELECT model FROM models", model="model") == name
    save_tiny_model(tmp_path / "model", seed=1)
    with pytest.raises(LexiscopeError, match="is not the one that made this store's vectors"):
        varied.embed(name)


def test_weights_that_do_not_fit_their_architecture_are_refused(varied, tmp_path):
    save_tiny_model(tmp_path / "model")
    weights = shutil.move(tmp_path / "model/open_clip_model.safetensors", tmp_path)
    with pytest.raises(LexiscopeError, match="cannot load the model ViT-S-32-alt/"):
        varied.embed(f"ViT-S-32-alt/{weights}")
    with pytest.raises(LexiscopeError, match="needs one weights file; it has: none"):
        varied.embed(str(tmp_path / "model"))
    assert rows(varied, "FROM models") == []


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("ViT-B-32", "no weights named.*openai"),
        ("ViT-B-32/opnai", "unknown weights 'opnai'.*openai"),
        ("ViT-B32/openai", "unknown model.*choose from: ViT-B-32/openai"),
        ("ViT-B-32/gone.pt", "gone.pt of model .* does not exist"),
    ],
)
def test_a_wrong_model_name_gives_the_choices(catalogued, name, cause):
    with pytest.raises(LexiscopeError, match=cause):
        catalogued.embed(name)


@pytest.mark.parametrize(
    ("gigabytes", "name"), [(6, names.SMALL_MODEL), (24, names.PUBLISHED_MODEL)]
)
def test_the_default_model_is_the_published_one_where_it_fits(monkeypatch, gigabytes, name):
    monkeypatch.setattr(devices, "free_gpu_bytes", lambda device: gigabytes * 1024**3)
    assert ModelProvider(EncoderOptions(), Reporter()).default_name() == name


def test_an_absent_device_gives_the_choices():
    with pytest.raises(LexiscopeError, match="no device 'cuda:99' here; choose from: cpu"):
        devices.choose_device("cuda:99")


@pytest.mark.parametrize(
    ("kind", "length"), [("plain", 4), ("custom-text", 4), ("two-way-text", 16)]
)
def test_texts_are_cut_to_the_longest_only_where_that_is_exact(tmp_path, kind, length):
    loaded = load_model(save_tiny_model(tmp_path / "model", **ARCHITECTURES[kind]))
    lengths = []
    getattr(loaded.model, "text", loaded.model).transformer.resblocks[
        0
    ].ln_1.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    TextTower(loaded, devices.CPU).embed(["round", "round shape"])
    assert lengths == [length]


@pytest.mark.parametrize("kind", ["open_clip", "open_clip in bf16", "transformers"])
def test_a_model_is_freed_when_embed_is_done_with_it(
    varied, tmp_path, monkeypatch, request, decoding_in_process, kind
):
    folder, weights, start = tmp_path / "model", [], TorchEncoder.__init__
    name = save_tiny_model(folder) if "clip" in kind else save_tiny_checkpoint(folder, "siglip")
    if "bf16" in kind:
        emulate_bf16(monkeypatch)

    def watch(encoder, loaded, *others):
        network = loaded.model if "clip" in kind else loaded.network
        weights.extend(weakref.ref(weight.untyped_storage()) for weight in network.parameters())
        start(encoder, loaded, *others)

    monkeypatch.setattr(TorchEncoder, "__init__", watch)
    request.addfinalizer(gc.enable)
    gc.disable()
    varied.embed(name, workers=1)
    assert {weight() is None for weight in weights} == {True}


@pytest.mark.parametrize(("side", "threads", "size"), [(32, 1, 32), (128, 1, 3), (128, 2, 6)])
def test_a_batch_on_the_cpu_has_a_limited_number_of_tokens(
    tmp_path, monkeypatch, side, threads, size
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    loaded = load_model(save_tiny_model(tmp_path / "model", vision={"image_size": side}))
    encoder = TorchEncoder(loaded, devices.CPU, EncoderOptions(), Reporter())
    tags, _ = next(encoder.embed_images([(0, noise(0, (1, side, side)))] * 40, 40))
    assert len(tags) == size
