"""Checkpoints of transformers, against that library used as its model cards show."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from lexiscope import LexiscopeError
from lexiscope.jobs.images.framing import Framing
from lexiscope.store.folder import StoreFolder
from lexiscope.store.models import layer_parts
from support.files import noise, rows, save, value, vectors, write, write_descriptors
from support.layers import layers_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("decoding_in_process")]

TEXTS = {"round": False, "Round dark_shape": False, "a b c d e f": False, "a b c d e f g": True}


@pytest.fixture(scope="module")
def tiny():
    """Imported here, so that the quick suite never imports transformers."""
    from support import transformers_models

    return transformers_models


@pytest.fixture
def store(store, tmp_path):
    for number, shape in enumerate([(40, 91, 3), (53, 30), (9, 9, 3)]):
        save(tmp_path / f"images/{number}.png", noise(number, shape))
    store.add("images", tmp_path / "images")
    store.import_descriptors(write_descriptors(tmp_path / "signs.json", {"sign": list(TEXTS)}))
    return store


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    from huggingface_hub import constants

    with tiny.Hub() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server
        server.shutdown()


def unit(features):
    return (features / features.norm(dim=-1, keepdim=True)).flatten().numpy()


def edit(path, **settings):
    write(path, json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize(
    ("kind", "first_patch"),
    [
        ("clip", 1),
        ("siglip", 0),
        ("bert", 1),
        ("dinov2", 1),
        ("registers", 3),
        ("vit", 1),
        ("resnet", None),
    ],
)
def test_vectors_and_layer_features_are_those_of_plain_transformers(
    store, tiny, tmp_path, kind, first_patch
):
    import transformers
    from torch.nn.functional import layer_norm

    folder = tmp_path / kind
    name = tiny.save_tiny_checkpoint(folder, kind)
    store.embed(name, device="cpu", workers=1, fp32=True)
    model = transformers.AutoModel.from_pretrained(folder, use_kernels=False).requires_grad_(False)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    snapshot = StoreFolder(store.path).latest()
    parts = layer_parts(snapshot, name)
    assert bool(parts) == (first_patch is not None)
    query = """SELECT path, image_key, vector
        FROM stored.images JOIN stored.image_vectors USING (image_key)"""
    images = rows(store, query)
    assert len(images) == 3
    for path, key, vector in images:
        pixels = processor(Image.open(path).convert("RGB"), return_tensors="pt")
        output = getattr(model, "get_image_features", model)(**pixels, output_hidden_states=True)
        pooled = output.last_hidden_state[:, 0] if kind == "vit" else output.pooler_output
        assert vector == pytest.approx(unit(pooled.flatten()), abs=1e-5)
        expected = []
        for part in parts:
            tokens = layer_norm(output.hidden_states[part.block][0], [part.width]).numpy()
            patches = tokens[first_patch:]
            pooled = {"class": tokens[0], "mean": patches.mean(0), "std": patches.std(0)}
            expected += pooled[part.pooling].tolist()
        if parts:
            assert layers_of(snapshot, name, np.array([key]))[0] == pytest.approx(
                expected, abs=3e-3
            )

    texts = rows(store, "SELECT descriptor, vector, truncated FROM text_vectors")
    is_dual = kind in ("clip", "siglip", "bert")
    assert {text: cut for text, _, cut in texts} == (TEXTS if is_dual else {})
    assert value(store, "SELECT image_only FROM models") != is_dual
    for text, vector, _ in texts:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        options = {"max_length": tiny.CONTEXT, "truncation": True, "return_tensors": "pt"}
        if kind == "siglip":
            text, options["padding"] = text.lower().replace("_", " "), "max_length"
        features = model.get_text_features(tokenizer(text, **options)["input_ids"]).pooler_output
        assert vector == pytest.approx(unit(features), abs=1e-5)


@pytest.mark.parametrize(
    "steps",
    [
        {"size": {"height": 21, "width": 30}, "resample": 2},
        {"size": {"shortest_edge": 13}},
        {"do_normalize": False},
        {"do_rescale": False, "image_mean": 100, "image_std": 50},
    ],
)
def test_other_preprocessing_is_repeated_pixel_for_pixel(tiny, steps):
    from transformers import BitImageProcessorPil

    from lexiscope.jobs.models.hugging_face.preprocessing import preprocessing_of

    processor = BitImageProcessorPil(**tiny.CROP | steps)
    ours = preprocessing_of(processor)
    for shape in np.random.default_rng(0).integers(5, 90, (20, 2)).tolist():
        picture = Image.fromarray(noise(shape, (*shape, 3)))
        pixels = Framing.for_model(ours).apply(picture).T / 255
        theirs = processor(picture)["pixel_values"][0].T
        np.testing.assert_allclose((pixels - ours.mean) / ours.std, theirs, atol=1e-5)


def test_a_stored_model_keeps_its_revision_when_the_hub_moves_on(store, tiny, hub, tmp_path):
    name = "transformers:org/tiny"
    tiny.save_tiny_checkpoint(tmp_path / "first", "clip", shard_size="20KB")
    first = hub.commit(tmp_path / "first")
    store.embed(name, device="cpu", workers=1, fp32=True)
    tiny.save_tiny_checkpoint(tmp_path / "second", "clip", seed=1)
    second = hub.commit(tmp_path / "second")

    hub.requests.clear()
    assert len(store.search("images", "dark shape")) == 3
    assert not hub.requests
    shutil.rmtree(tmp_path / "cache")
    save(tmp_path / "images/new.png")
    store.add("images", tmp_path / "images")
    assert store.embed(name, workers=1)["images"].to_pylist() == [1]

    for revision in (first, "main"):
        store.embed(f"{name}@{revision}", workers=1, fp32=True)
    assert dict(rows(store, "SELECT model, revision FROM models")) == {
        name: first,
        f"{name}@{first}": first,
        f"{name}@main": second,
    }
    stored, same, other = (
        vectors(store, "images", model=name + end)["new.png"] for end in ("", f"@{first}", "@main")
    )
    assert stored == pytest.approx(same, abs=1e-5)
    assert stored != pytest.approx(other, abs=1e-2)


def test_an_older_file_of_weights_is_read_but_runs_no_code(store, tiny, hub, tmp_path):
    import torch
    from safetensors.torch import load_file

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    tiny.save_tiny_checkpoint(tmp_path / "new", "dinov2")
    shutil.copytree(tmp_path / "new", tmp_path / "old", ignore=lambda *_: ["model.safetensors"])
    torch.save({"weight": MakesFolder()}, tmp_path / "old/pytorch_model.bin")
    with pytest.raises(LexiscopeError, match="cannot load the model"):
        store.embed(f"transformers:{tmp_path / 'old'}")
    assert not (tmp_path / "made").exists()

    torch.save(load_file(tmp_path / "new/model.safetensors"), tmp_path / "old/pytorch_model.bin")
    hub.commit(tmp_path / "old")
    names = ["transformers:org/tiny", f"transformers:{tmp_path / 'new'}"]
    for name in names:
        store.embed(name)
    old, new = (vectors(store, "images", model=name)["0.png"] for name in names)
    assert old == pytest.approx(new, abs=1e-6)
    with pytest.raises(LexiscopeError, match=r"did not give its revision main \(404\)"):
        store.embed("transformers:org/misspelt")


def test_a_padded_image_is_seen_whole_although_the_model_crops():
    picture = Image.fromarray(noise(0, (8, 16)))
    pixels = Framing(16, 16, "shortest", "bicubic", 0, [19, 19]).padded().apply(picture)
    np.testing.assert_array_equal(pixels[0], np.pad(picture, [(4, 4), (0, 0)]))


def test_a_folder_has_one_name_and_its_weights_must_not_change(store, tiny, tmp_path, monkeypatch):
    name = tiny.save_tiny_checkpoint(tmp_path / "model", "dinov2")
    edit(tmp_path / "model/config.json", _name_or_path="/home/someone", attn_implementation="a/b")
    monkeypatch.chdir(tmp_path)
    for spelling in ("model", "transformers:model", "transformers:./model/"):
        assert store.embed(spelling, workers=1)["model"].to_pylist() == [name]
    assert "someone" not in value(store, "SELECT architecture FROM models")
    tiny.save_tiny_checkpoint(tmp_path / "model", "dinov2", seed=1)
    with pytest.raises(LexiscopeError, match="is not the one that made this store's vectors"):
        store.embed(name)


@pytest.mark.parametrize(
    ("kind", "file", "settings", "cause"),
    [
        ("clip", "config.json", {"auto_map": {"AutoModel": "own.Model"}}, "its own Python code"),
        ("clip", "config.json", {"transformers_weights": "adapter_model.bin"}, "are not in model"),
        ("clip", "config.json", {"projection_dim": 4}, "would be random"),
        ("dinov2", "config.json", {"num_hidden_layers": 7}, "would be random"),
        ("clip", "model.safetensors", None, r"has no model\.safetensors"),
        ("clip", "tokenizer*", None, "has no vocabulary"),
        ("clip", "preprocessor_config.json", None, "has no preprocessor_config"),
        ("clip", "preprocessor_config.json", {"resample": 0}, "cannot repeat its preprocessing"),
        ("clip", "preprocessor_config.json", {"do_center_crop": False}, "cannot repeat its"),
        ("mae", "config.json", {}, "does not give one vector"),
    ],
)
def test_what_would_give_wrong_vectors_is_refused(
    store, tiny, tmp_path, kind, file, settings, cause
):
    name = tiny.save_tiny_checkpoint(tmp_path / "model", kind)
    for path in (tmp_path / "model").glob(file):
        path.unlink() if settings is None else edit(path, **settings)
    with pytest.raises(LexiscopeError, match=cause):
        store.embed(name)
    assert not rows(store, "FROM models")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("transformers:dinov2", "give ORG/REPO"),
        ("transformers:org/tiny", r"pip install '\.\[transformers\]'"),
    ],
)
def test_a_bad_name_or_a_missing_library_is_explained(store, monkeypatch, name, cause):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(LexiscopeError, match=cause):
        store.embed(name)
