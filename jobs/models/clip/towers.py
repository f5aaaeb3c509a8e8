"""open_clip's towers. The usual kinds are computed with less work, and give the same vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from open_clip import CLIP, CustomTextCLIP
from open_clip.transformer import TextTransformer, VisionTransformer
from torch import Tensor

from lexiscope.jobs.models.clip.blocks import are_plain, linear, run_block
from lexiscope.jobs.models.devices import copy_to
from lexiscope.jobs.models.towers import Forward, with_autocast
from lexiscope.store.models import ModelIdentity


@dataclass
class ClipModel:
    """An fp32 model on the CPU, in evaluation mode."""

    identity: ModelIdentity
    model: Any
    tokenizer: Any

    def image_forward(self, device: torch.device, dtype: torch.dtype) -> Forward:
        if _is_plain_vit(self.model.visual):
            return _FastViT(self.model.visual, device, dtype)
        return partial(with_autocast, copy_to(self.model, device).encode_image, dtype)

    def text_forward(self, device: torch.device) -> Forward:
        model = copy_to(self.model, device, leave_out=self.model.visual)
        causal = _causal_tower(model)
        return model.encode_text if causal is None else partial(_encode_without_padding, causal)

    def tokenize(self, texts: list[str]) -> Tensor:
        return torch.as_tensor(self.tokenizer(texts))

    def truncated(self, texts: Sequence[str]) -> list[bool]:
        """Tokenize with a longer context, and see whether the extra room holds only padding."""
        context = self.tokenizer.context_length
        overflow = self.tokenizer(["", *texts], context_length=context + 2)[:, context:]
        flags: list[bool] = (overflow[1:] != overflow[0]).any(dim=1).tolist()
        return flags


def _is_plain_vit(tower: Any) -> bool:
    return (
        type(tower) is VisionTransformer
        and tower.attn_pool is None
        and tower.pool_type == "tok"
        and not tower.output_tokens
        and are_plain(tower.transformer)
    )


class _FastViT:
    """Only the blocks run in `dtype`.

    The steps before them are a small part of the work, but in fp16 they cause most of the error.
    """

    def __init__(self, vit: Any, device: torch.device, dtype: torch.dtype) -> None:
        self._outer = copy_to(vit, device, leave_out=vit.transformer)
        self._blocks = list(copy_to(vit.transformer.resblocks, device, dtype).children())
        self._dtype = dtype

    def __call__(self, images: Tensor) -> Tensor:
        outer = self._outer
        patches = _embed_patches(outer.conv1.weight, images)
        states = torch.cat([outer.class_embedding.expand(len(images), 1, -1), patches], dim=1)
        states = outer.ln_pre(states + outer.positional_embedding).to(self._dtype)
        for block in self._blocks[:-1]:
            states = run_block(block, states)
        # Only the class token is read out, so the last block need not update the others.
        states = run_block(self._blocks[-1], states, tokens=1)
        features: Tensor = outer.ln_post(states[:, 0].float())
        return features if outer.proj is None else features @ outer.proj


def _embed_patches(weight: Tensor, images: Tensor) -> Tensor:
    """The strided convolution as a matrix product, which a GPU does not round to TF32."""
    height, width = weight.shape[2:]
    patches = images.unfold(2, height, height).unfold(3, width, width).permute(0, 2, 3, 1, 4, 5)
    return linear(patches.flatten(3).flatten(1, 2), weight.flatten(1))


def _causal_tower(model: Any) -> Any:
    """The text tower, if it reads its vector at the end token and no token sees later ones."""
    if type(model) is CLIP:
        tower, pooling = model, model.text_pool_type
    elif type(model) is CustomTextCLIP and type(model.text) is TextTransformer:
        tower, pooling = model.text, model.text.pool_type
        if tower.cls_emb is not None or tower.use_pad_mask:
            return None
    else:
        return None
    return tower if pooling == "argmax" and tower.attn_mask is not None else None


def _encode_without_padding(tower: Any, tokens: Tensor) -> Tensor:
    # The end token has the highest id. Counting non-zero ids would miscount: 0 is also "!".
    ends = tokens.argmax(dim=1)
    length = int(ends.max()) + 1
    states = tower.token_embedding(tokens[:, :length]) + tower.positional_embedding[:length]
    mask = tower.attn_mask[:length, :length]
    if are_plain(tower.transformer):
        for block in tower.transformer.resblocks:
            states = run_block(block, states, mask=mask)
    else:
        states = tower.transformer(states, attn_mask=mask)
    features: Tensor = tower.ln_final(states[torch.arange(len(tokens)), ends])
    if isinstance(tower.text_projection, torch.nn.Linear):
        features = tower.text_projection(features)
    elif tower.text_projection is not None:
        features = features @ tower.text_projection
    return features
