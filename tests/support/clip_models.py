"""Real open_clip architectures, made tiny and given random weights."""

import json

import numpy as np
import open_clip
import torch
from PIL import Image
from safetensors.torch import save_file
from timm.models import VisionTransformer, register_model

VISION = {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 8}
TEXT = {"context_length": 16, "width": 32, "heads": 2, "layers": 2}


def save_tiny_model(folder, *, vision=None, text=None, seed=0, edit=None, **top):
    config = {
        "embed_dim": 16,
        "vision_cfg": VISION | (vision or {}),
        "text_cfg": TEXT | (text or {}),
    } | top
    folder.mkdir(exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    name = f"local-dir:{folder}"
    torch.manual_seed(seed)
    model = open_clip.create_model(name, load_weights=False).requires_grad_(False)
    for weight in model.parameters():
        weight += 0.05 * torch.randn_like(weight)  # biases start at zero, which would hide faults
    if edit:
        edit(model)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return name


def small_trunk(**options):
    trunk = VisionTransformer(32, 8, embed_dim=32, num_heads=2, num_classes=0, **options)
    trunk.default_cfg = {}
    return trunk


@register_model
def with_registers(**_):
    return small_trunk(reg_tokens=2)


@register_model
def like_siglip(**_):
    return small_trunk(class_token=False, global_pool="map")


def timm_tower(name):
    return {"timm_model_name": name, "timm_pool": "", "timm_proj": "linear"}


def emulate_bf16(monkeypatch):
    """bf16 is chosen as if the processor had it, and multiplied as if it had not."""
    monkeypatch.setattr("lexiscope.jobs.models.torch_encoder.has_bf16", lambda: True)
    monkeypatch.setattr("lexiscope.jobs.models.products.has_bf16", lambda: False)


def overflow_half_precision(model):
    model.visual.transformer.resblocks[0].mlp.c_proj.weight.mul_(1e6)


@torch.inference_mode()
def layer_errors_from_hooks(store, architecture, weights=None, prefix_tokens=1):
    """For each stored part of each image: its largest error, relative to its largest value."""
    model, _, preprocess = open_clip.create_model_and_transforms(architecture, weights)
    tower, states, errors = model.eval().visual, {}, []
    blocks = tower.trunk.blocks if hasattr(tower, "trunk") else tower.transformer.resblocks
    for number, block in enumerate(blocks, start=1):
        block.register_forward_hook(lambda _, __, out, n=number: states.update({n: out[0].clone()}))
    query = (
        "SELECT path, list({part: part, vector: vector}) AS parts FROM images JOIN layer_features"
    )
    for image in store.sql(f"{query} USING (dataset, image_id) GROUP BY path").to_pylist():
        model.encode_image(preprocess(Image.open(image["path"]))[None])
        for row in image["parts"]:
            pooling, number = row["part"].split("_")
            tokens = states[int(number)].double().numpy()
            tokens = (tokens - tokens.mean(1)[:, None]) / np.sqrt(tokens.var(1)[:, None] + 1e-5)
            patches = tokens[prefix_tokens:]
            hooked = {"class": tokens[0], "mean": patches.mean(0), "std": patches.std(0)}[pooling]
            errors.append(np.abs(row["vector"] - hooked).max() / np.abs(hooked).max())
    return np.array(errors)


@torch.inference_mode()
def cosines_with_plain_open_clip(store, architecture, weights=None):
    """For each stored image, then each text, embedded alone in the way open_clip documents."""
    model, _, preprocess = open_clip.create_model_and_transforms(architecture, weights)
    tokenizer = open_clip.get_tokenizer(architecture)
    model.eval()
    images = store.sql("FROM images JOIN image_vectors USING (dataset, image_id)").to_pylist()
    texts = store.sql("FROM text_vectors").to_pylist()
    plain = [model.encode_image(preprocess(Image.open(r["path"]))[None], True) for r in images]
    plain += [model.encode_text(tokenizer([row["descriptor"]]), True) for row in texts]
    cosines = (torch.cat(plain).numpy() * np.array([r["vector"] for r in images + texts])).sum(1)
    return cosines[: len(images)], cosines[len(images) :]
