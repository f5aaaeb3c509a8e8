"""open_clip's usual vision transformer, computed with less work."""

from typing import Any

import torch
from open_clip.transformer import QuickGELU, ResidualAttentionBlock, VisionTransformer
from torch import Tensor
from torch.nn import functional

from lexiscope.jobs.encoding.devices import placed

_QUICK_GELU_SCALE = 1.702


def is_plain_vit(tower: Any) -> bool:
    return (
        type(tower) is VisionTransformer
        and tower.attn_pool is None
        and tower.pool_type == "tok"
        and not tower.output_tokens
        and all(type(block) is ResidualAttentionBlock for block in tower.transformer.resblocks)
    )


class FastViT:
    """Only the blocks run in `dtype`.

    The steps before them are a small part of the work, but in fp16 they cause most of the error.
    """

    def __init__(self, vit: Any, device: torch.device, dtype: torch.dtype) -> None:
        self._ends: Any = placed(vit, device, leave_out=vit.transformer)
        self._blocks = list(placed(vit.transformer.resblocks, device, dtype).children())
        self._dtype = dtype

    def __call__(self, images: Tensor) -> Tensor:
        ends = self._ends
        patches = _embed_patches(ends.conv1.weight, images)
        states = torch.cat([ends.class_embedding.expand(len(images), 1, -1), patches], dim=1)
        states = ends.ln_pre(states + ends.positional_embedding).to(self._dtype)
        for block in self._blocks[:-1]:
            states = _block(block, states)
        # Only the class token is read out, so the last block need not update the others.
        features: Tensor = ends.ln_post(_block(self._blocks[-1], states, tokens=1)[:, 0].float())
        return features if ends.proj is None else features @ ends.proj


def _embed_patches(weight: Tensor, images: Tensor) -> Tensor:
    """The strided convolution as a matrix product, which a GPU does not round to TF32."""
    height, width = weight.shape[2:]
    patches = images.unfold(2, height, height).unfold(3, width, width).permute(0, 2, 3, 1, 4, 5)
    return functional.linear(patches.flatten(3).flatten(1, 2), weight.flatten(1))


def _block(block: Any, states: Tensor, tokens: int | None = None) -> Tensor:
    """open_clip's residual block, for the first `tokens` tokens, in fewer passes over memory."""
    attention = block.attn
    projected = functional.linear(
        block.ln_1(states), attention.in_proj_weight, attention.in_proj_bias
    )
    heads = projected.view(*states.shape[:2], 3, attention.num_heads, -1)
    query, key, value = heads.permute(2, 0, 3, 1, 4)
    mixed = functional.scaled_dot_product_attention(query[:, :, :tokens], key, value)
    attended = block.ls_1(attention.out_proj(mixed.transpose(1, 2).flatten(2)))
    states = torch.add(states[:, :tokens], attended)
    return torch.add(states, block.ls_2(_mlp(block.mlp, block.ln_2(states))))


def _mlp(mlp: Any, states: Tensor) -> Tensor:
    if type(mlp.gelu) is not QuickGELU:
        result: Tensor = mlp(states)
        return result
    # QuickGELU(x) is SiLU(1.702 x) / 1.702, and the matrix products apply both factors for free.
    scale, first, second = _QUICK_GELU_SCALE, mlp.c_fc, mlp.c_proj
    hidden = torch.addmm(first.bias * scale, states.flatten(0, 1), first.weight.T, alpha=scale)
    hidden = functional.silu(hidden, inplace=True)
    return torch.addmm(second.bias, hidden, second.weight.T, alpha=1 / scale).view_as(states)
