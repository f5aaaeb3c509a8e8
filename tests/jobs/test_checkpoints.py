"""A bare weights file does not state its preprocessing."""

import json

import open_clip
import pytest

from lexiscope import LexiscopeError
from support.clip_models import cosines_with_plain_open_clip, save_tiny_model
from support.files import noise, rows, save, value, vectors, write, write_descriptors

pytestmark = pytest.mark.slow

OPENAI = {"mean": open_clip.OPENAI_DATASET_MEAN, "std": open_clip.OPENAI_DATASET_STD}
SQUASHED = {
    "mean": (0.5,) * 3,
    "std": (0.5,) * 3,
    "interpolation": "bilinear",
    "resize_mode": "squash",
}


@pytest.fixture
def weights(store, tmp_path, monkeypatch):
    """Of the architecture `Tiny`. The store has images and descriptors that await it."""
    save_tiny_model(tmp_path / "model")
    config = json.loads((tmp_path / "model/open_clip_config.json").read_text())
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", config["model_cfg"])
    for number in range(3):
        save(tmp_path / f"wide/{number}.png", noise(number, (40, 90, 3)))
    store.add("wide", tmp_path / "wide", pad=False)
    store.import_descriptors(write_descriptors(tmp_path / "signs.json"))
    return tmp_path / "model/open_clip_model.safetensors"


@pytest.fixture
def publish(weights, monkeypatch):
    def published(**tags):
        configs = {tag: steps | {"file": str(weights)} for tag, steps in tags.items()}
        monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Tiny", configs)

    return published


def test_a_checkpoint_takes_the_preprocessing_that_its_tags_share(store, weights, publish):
    publish(first=SQUASHED, second=SQUASHED)
    store.embed(f"Tiny/{weights}", workers=1, fp32=True)
    assert cosines_with_plain_open_clip(store, "Tiny", "second")[0].min() > 0.99999
    assert store.embed(f"Tiny/{weights}")["images"].to_pylist() == [0]
    assert value(store, "SELECT model FROM models", model=f"Tiny/{weights}") == (
        f"Tiny:first/{weights}"
    )


def test_a_checkpoint_keeps_its_name_where_its_tags_are_as_openais(store, weights, publish):
    publish(first=OPENAI, second={})
    assert store.embed(f"Tiny/{weights}", workers=1)["model"].to_pylist() == [f"Tiny/{weights}"]


def test_where_the_tags_differ_one_must_be_named(store, weights, publish):
    publish(first=OPENAI, second=SQUASHED)
    with pytest.raises(LexiscopeError, match=r"--model Tiny:TAG/.*the tags are: first, second"):
        store.embed(f"Tiny/{weights}")
    with pytest.raises(LexiscopeError, match="unknown tag of Tiny 'third'"):
        store.embed(f"Tiny:third/{weights}")
    assert rows(store, "FROM models") == []
    store.embed(f"Tiny:Second/{weights}", workers=1, fp32=True)
    assert cosines_with_plain_open_clip(store, "Tiny", "second")[0].min() > 0.99999


def test_a_real_architecture_whose_tags_differ_is_refused(catalogued, tmp_path):
    with pytest.raises(LexiscopeError, match=r"ViT-L-14 differ.*laion2b_s32b_b82k"):
        catalogued.embed(f"ViT-L-14/{write(tmp_path / 'tuned.pt', '')}")


def test_a_stored_checkpoint_never_changes_its_preprocessing(
    store, weights, publish, tmp_path, capsys
):
    name = f"Tiny/{weights}"
    # With no tags it gets OpenAI's, as every checkpoint once did.
    store.embed(name, workers=1, fp32=True)
    publish(first=SQUASHED, openai=OPENAI)
    save(tmp_path / "wide/new.png", noise("new", (40, 90, 3)))
    store.add("wide", tmp_path / "wide")
    capsys.readouterr()
    assert store.embed(name, workers=1, fp32=True)["images"].to_pylist() == [1]
    assert "If the checkpoint was trained from first, that is wrong" in capsys.readouterr().err
    assert cosines_with_plain_open_clip(store, "Tiny", "openai")[0].min() > 0.99999

    before = vectors(store, "wide")
    assert store.embed(f"Tiny:first/{weights}", workers=1)["images"].to_pylist() == [4]
    assert vectors(store, "wide", model=name) == before
    assert vectors(store, "wide", model=f"Tiny:first/{weights}") != before


def test_a_folder_that_states_no_preprocessing_says_what_it_gets(store, weights, capsys):
    store.embed(str(weights.parent), workers=1)
    assert "has no preprocess_cfg" in capsys.readouterr().err
