"""bf16 on the CPU: with the processor's own instructions if it has them, and emulated."""

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from lexiscope.jobs.models import products
from lexiscope.jobs.models.encoder import EncoderOptions
from lexiscope.jobs.models.provider import ModelProvider
from lexiscope.store.common.reporting import Reporter
from support.clip_models import emulate_bf16, save_tiny_model, timm_tower
from support.files import noise, rows, save
from support.transformers_models import save_tiny_checkpoint

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("decoding_in_process"),
    pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN"),
]

needs_bf16 = pytest.mark.skipif(not products.has_bf16(), reason="needs bf16 instructions")
MODELS = {
    "plain": save_tiny_model,
    "quick-gelu": lambda folder: save_tiny_model(folder, quick_gelu=True),
    "mean-pooled": lambda folder: save_tiny_model(folder, vision={"pool_type": "avg"}),
    "timm": lambda folder: save_tiny_model(folder, vision=timm_tower("like_siglip")),
    "clip": lambda folder: save_tiny_checkpoint(folder, "clip"),
    "siglip": lambda folder: save_tiny_checkpoint(folder, "siglip"),
    "dinov2": lambda folder: save_tiny_checkpoint(folder, "dinov2"),
}


@pytest.fixture
def emulated(monkeypatch):
    monkeypatch.setattr(Reporter, "note", lambda _, text: print(text))
    emulate_bf16(monkeypatch)


def embed(name, **options):
    """The vectors, the layer features, and how they were computed."""
    encoder = ModelProvider(EncoderOptions("cpu", **options), Reporter()).load(name)
    steps = encoder.identity.preprocessing
    images = [(n, noise(n, (3, steps.height, steps.width)) // (1 + n % 3)) for n in range(9)]
    _, batches = zip(*encoder.embed_images(images, 9, encoder.recipe_parts), strict=True)
    vectors, layers = zip(*((batch.vectors, batch.layers) for batch in batches), strict=True)
    return np.concatenate(vectors), np.concatenate(layers), {b.computed_on for b in batches}


def assert_close_to_fp32(name, **options):
    (vectors, layers, computed_on), exact = embed(name, **options), embed(name, fp32=True)
    assert (computed_on, exact[2]) == ({"cpu bf16"}, {"cpu fp32"})
    assert (vectors * exact[0]).sum(axis=1).min() > 0.9999
    assert np.abs(vectors - exact[0]).max() > 1e-5  # so it was not fp32 under another name
    np.testing.assert_allclose(layers, exact[1], atol=0.03 * np.abs(exact[1]).max())


@pytest.mark.parametrize("arithmetic", ["emulated", pytest.param("real", marks=needs_bf16)])
@pytest.mark.parametrize("kind", MODELS)
def test_each_kind_of_transformer_agrees_with_fp32(tmp_path, monkeypatch, kind, arithmetic):
    if arithmetic == "emulated":
        emulate_bf16(monkeypatch)
    assert_close_to_fp32(MODELS[kind](tmp_path / kind), batch_size=4)


@needs_bf16
@pytest.mark.parametrize(("queries", "scale"), [(50, None), (1, None), (50, 0.3)])
def test_attention_stays_exact_when_its_scores_are_large(queries, scale):
    query, key, value = torch.randn(3, 4, 6, 50, 64, generator=torch.Generator().manual_seed(0))
    # What all keys share changes no weight, but it leaves a rounded score few useful digits.
    inputs = [part.bfloat16() for part in (query[:, :, :queries], key + 30, value)]
    exact = scaled_dot_product_attention(*(part.double() for part in inputs), scale=scale)
    assert (products.bf16_attention(*inputs, scale) - exact).abs().max() < 0.05


@pytest.mark.parametrize("option", [{"is_causal": True}, {"attn_mask": torch.eye(9).bool()}])
def test_attention_keeps_its_mask(option):
    inputs = torch.randn(3, 2, 2, 9, 8, generator=torch.Generator().manual_seed(0)).bfloat16()
    with products.QuickProducts():
        found = scaled_dot_product_attention(*inputs, **option)
    assert torch.equal(found, scaled_dot_product_attention(*inputs, **option))


@needs_bf16
@pytest.mark.real_model
@pytest.mark.parametrize("batch_size", [2, 32])
def test_vit_b_32_agrees_with_fp32(batch_size):
    assert_close_to_fp32("ViT-B-32-quickgelu/openai", batch_size=batch_size)


@pytest.mark.parametrize(("fp32", "of_images"), [(False, "cpu bf16"), (True, "cpu fp32")])
def test_a_stored_model_keeps_its_precision_and_texts_stay_exact(
    emulated, catalogued, tmp_path, fp32, of_images
):
    catalogued.embed(save_tiny_model(tmp_path / "model"), device="cpu", workers=1, fp32=fp32)
    save(tmp_path / "later/new.png")
    catalogued.add("later", tmp_path / "later")
    assert catalogued.embed(device="cpu", workers=1)["images"].to_pylist() == [1]
    for view, precision in (("image_vectors", of_images), ("text_vectors", "cpu fp32")):
        assert rows(catalogued, f"SELECT DISTINCT computed_on FROM {view}") == [(precision,)]


def test_a_store_in_bf16_goes_on_so_on_a_processor_without_it(
    emulated, catalogued, tmp_path, monkeypatch, capsys
):
    catalogued.embed(save_tiny_model(tmp_path / "model"), device="cpu", workers=1)
    monkeypatch.setattr("lexiscope.jobs.models.torch_encoder.has_bf16", lambda: False)
    for fp32 in (False, True):
        save(tmp_path / f"later/{fp32}.png")
        catalogued.add("later", tmp_path / "later")
        catalogued.embed(device="cpu", workers=1, fp32=fp32)
        assert len(rows(catalogued, "SELECT DISTINCT computed_on FROM image_vectors")) == 1 + fp32
        assert ("Only some vectors" in "".join(capsys.readouterr())) == fp32


def test_one_sensitive_image_does_not_take_a_store_out_of_bf16(
    emulated, catalogued, tmp_path, monkeypatch
):
    name = save_tiny_model(tmp_path / "model")
    catalogued.embed(name, device="cpu", workers=1)
    monkeypatch.setattr("torch.nn.functional.cosine_similarity", lambda *_: torch.tensor([0.9995]))
    save(tmp_path / "later/sensitive.png")
    catalogued.add("later", tmp_path / "later")
    assert catalogued.embed(device="cpu", workers=1)["images"].to_pylist() == [1]
    assert catalogued.sql("FROM image_vectors")["computed_on"].unique().to_pylist() == ["cpu bf16"]
    assert embed(name)[2] == {"cpu fp32"}  # a new store would not start in bf16


def test_a_convolutional_tower_stays_in_fp32(emulated, tmp_path, capsys):
    resnet = {"layers": [1, 1, 1, 1], "width": 8, "patch_size": None}
    assert embed(save_tiny_model(tmp_path / "model", vision=resnet))[2] == {"cpu fp32"}
    assert "Half precision" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fault", "note"),
    [
        (lambda weight: weight.no_such_kernel, "failed"),
        (lambda weight: weight.flip(0), "is too inexact"),
        (lambda weight: weight * torch.nan, "is too inexact"),
    ],
)
@pytest.mark.parametrize("stored_in_bf16", [None, True])
def test_a_kernel_that_fails_or_is_wrong_gives_way_to_fp32(
    emulated, monkeypatch, tmp_path, capsys, fault, note, stored_in_bf16
):
    name = save_tiny_model(tmp_path / "model")
    monkeypatch.setattr(torch.ops.mkldnn, "_reorder_linear_weight", lambda w, _: fault(w.float()))
    vectors, _, computed_on = embed(name, bf16=stored_in_bf16)
    assert computed_on == {"cpu fp32"}
    assert f"Half precision {note}" in capsys.readouterr().out
    np.testing.assert_array_equal(vectors, embed(name, fp32=True)[0])


@pytest.mark.parametrize(
    ("instructions", "setting", "expected"),
    [
        (False, {}, False),
        (True, {}, True),
        (True, {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_BF16"}, True),
        (True, {"ONEDNN_MAX_CPU_ISA": "avx512_core_vnni"}, False),
        (True, {"DNNL_MAX_CPU_ISA": "AVX512_CORE"}, False),
    ],
)
def test_it_needs_the_instructions_and_onednns_leave(monkeypatch, instructions, setting, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: instructions)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    for name in ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"):
        monkeypatch.setenv(name, setting.get(name, ""))
    assert products.has_bf16() == expected
