"""open_clip's towers. The usual kinds are computed with less work, and give the same vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from open_clip import CLIP, CustomTextCLIP
from open_clip.transformer import (
    QuickGELU,
    ResidualAttentionBlock,
    TextTransformer,
    VisionTransformer,
)
from torch import Tensor
from torch.nn import functional

from lexiscope.jobs.models.devices import copy_to
from lexiscope.jobs.models.layers import BlockForward
from lexiscope.jobs.models.products import linear, onednn_linear, suits_onednn, with_bf16_products
from lexiscope.jobs.models.towers import Forward, with_autocast
from lexiscope.store.models import ModelIdentity

_QUICK_GELU_SCALE = 1.702


@dataclass
class ClipModel:
    """An fp32 model on the CPU, in evaluation mode."""

    identity: ModelIdentity
    model: Any
    tokenizer: Any

    def image_forward(self, device: torch.device, dtype: torch.dtype) -> Forward:
        if dtype == torch.bfloat16:
            exact: Any = self.image_forward(device, torch.float32)
            model = with_bf16_products(self.model, exact.blocks)
            return replace(self, model=model).image_forward(device, torch.float32)
        if _is_plain_vit(self.model.visual):
            fast = _FastViT(self.model.visual, device, dtype)
            return BlockForward(fast, fast.blocks, self.model.visual.transformer.width, True)
        model = copy_to(self.model, device)
        return _with_blocks(partial(with_autocast, model.encode_image, dtype), model.visual)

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


def _with_blocks(forward: Forward, tower: Any) -> Forward:
    """Convolutional towers, and those whose tokens change in shape, get no layer features."""
    if type(tower) is VisionTransformer:
        return BlockForward(forward, tower.transformer.resblocks, tower.transformer.width, True)
    trunk: Any = getattr(tower, "trunk", None)  # from timm
    if not all(hasattr(trunk, name) for name in ("blocks", "cls_token", "num_prefix_tokens")):
        return forward
    has_class_token = trunk.cls_token is not None
    registers = trunk.num_prefix_tokens - has_class_token
    return BlockForward(forward, trunk.blocks, trunk.embed_dim, has_class_token, registers)


def _is_plain_vit(tower: Any) -> bool:
    return (
        type(tower) is VisionTransformer
        and tower.attn_pool is None
        and tower.pool_type == "tok"
        and not tower.output_tokens
        and _are_plain(tower.transformer)
    )


class _FastBlock(torch.nn.Module):
    """A module, so that it can have a forward hook."""

    def __init__(self, block: Any, tokens: int | None = None) -> None:
        super().__init__()
        self._block, self._tokens = block, tokens

    def forward(self, states: Tensor) -> Tensor:
        return run_block(self._block, states, self._tokens)


class _FastViT:
    """Only the blocks run in `dtype`.

    The steps before them are a small part of the work, but in fp16 they cause most of the error.
    """

    def __init__(self, vit: Any, device: torch.device, dtype: torch.dtype) -> None:
        self._outer = copy_to(vit, device, leave_out=vit.transformer)
        *inner, last = copy_to(vit.transformer.resblocks, device, dtype).children()
        # Only the class token is read out, so the last block need not update the others.
        self.blocks = [*map(_FastBlock, inner), _FastBlock(last, tokens=1)]
        self._dtype = dtype

    def __call__(self, images: Tensor) -> Tensor:
        outer = self._outer
        patches = _embed_patches(outer.conv1.weight, images)
        states = torch.cat([outer.class_embedding.expand(len(images), 1, -1), patches], dim=1)
        states = outer.ln_pre(states + outer.positional_embedding).to(self._dtype)
        for block in self.blocks:
            states = block(states)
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
    if _are_plain(tower.transformer):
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


def _are_plain(transformer: Any) -> bool:
    return all(type(block) is ResidualAttentionBlock for block in transformer.resblocks)


def run_block(
    block: Any, states: Tensor, tokens: int | None = None, mask: Tensor | None = None
) -> Tensor:
    """The usual block in fewer passes over memory. Gives the first `tokens` tokens' states."""
    attention, out = block.attn, block.attn.out_proj
    projected = linear(block.ln_1(states), attention.in_proj_weight, attention.in_proj_bias)
    heads = projected.view(*states.shape[:2], 3, attention.num_heads, -1)
    query, key, value = heads.permute(2, 0, 3, 1, 4)
    mixed = functional.scaled_dot_product_attention(query[:, :, :tokens], key, value, mask)
    attended = block.ls_1(linear(mixed.transpose(1, 2).flatten(2), out.weight, out.bias))
    states = torch.add(states[:, :tokens], attended)
    return torch.add(states, block.ls_2(_mlp(block.mlp, block.ln_2(states))))


def _mlp(mlp: Any, states: Tensor) -> Tensor:
    scale, first, second = _QUICK_GELU_SCALE, mlp.c_fc, mlp.c_proj
    if type(mlp.gelu) is not QuickGELU:
        return linear(
            mlp.gelu(linear(states, first.weight, first.bias)), second.weight, second.bias
        )
    # QuickGELU(x) is SiLU(1.702 x) / 1.702, and both factors are cheaper outside the wide layer.
    if suits_onednn(states, first.weight):
        hidden = onednn_linear(states * scale, first.weight, first.bias * scale, "swish")
        return linear(hidden, second.weight, second.bias * scale).float().div_(scale)
    hidden = torch.addmm(first.bias * scale, states.flatten(0, 1), first.weight.T, alpha=scale)
    hidden = functional.silu(hidden, inplace=True)
    return torch.addmm(second.bias, hidden, second.weight.T, alpha=1 / scale).view_as(states)
