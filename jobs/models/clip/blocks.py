"""open_clip's usual transformer block, in fewer passes over memory."""

from typing import Any

import torch
from open_clip.transformer import QuickGELU, ResidualAttentionBlock
from torch import Tensor
from torch.nn import functional

_QUICK_GELU_SCALE = 1.702
# PyTorch gives fp32 products to MKL, which on AMD's processors runs at half of oneDNN's rate.
_HAS_ONEDNN = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)


def are_plain(transformer: Any) -> bool:
    return all(type(block) is ResidualAttentionBlock for block in transformer.resblocks)


def run_block(
    block: Any, states: Tensor, tokens: int | None = None, mask: Tensor | None = None
) -> Tensor:
    """The new states of the first `tokens` tokens."""
    attention, out = block.attn, block.attn.out_proj
    projected = linear(block.ln_1(states), attention.in_proj_weight, attention.in_proj_bias)
    heads = projected.view(*states.shape[:2], 3, attention.num_heads, -1)
    query, key, value = heads.permute(2, 0, 3, 1, 4)
    mixed = functional.scaled_dot_product_attention(query[:, :, :tokens], key, value, mask)
    attended = block.ls_1(linear(mixed.transpose(1, 2).flatten(2), out.weight, out.bias))
    states = torch.add(states[:, :tokens], attended)
    return torch.add(states, block.ls_2(_mlp(block.mlp, block.ln_2(states))))


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if _suits_onednn(inputs):
        return _onednn(inputs, weight, bias, "none")
    return functional.linear(inputs, weight, bias)


def _mlp(mlp: Any, states: Tensor) -> Tensor:
    scale, first, second = _QUICK_GELU_SCALE, mlp.c_fc, mlp.c_proj
    if type(mlp.gelu) is not QuickGELU:
        return linear(
            mlp.gelu(linear(states, first.weight, first.bias)), second.weight, second.bias
        )
    # QuickGELU(x) is SiLU(1.702 x) / 1.702, and both factors are cheaper outside the wide layer.
    if _suits_onednn(states):
        hidden = _onednn(states * scale, first.weight, first.bias * scale, "swish")
        return linear(hidden, second.weight, second.bias * scale).div_(scale)
    hidden = torch.addmm(first.bias * scale, states.flatten(0, 1), first.weight.T, alpha=scale)
    hidden = functional.silu(hidden, inplace=True)
    return torch.addmm(second.bias, hidden, second.weight.T, alpha=1 / scale).view_as(states)


def _suits_onednn(inputs: Tensor) -> bool:
    return _HAS_ONEDNN and inputs.is_cpu and inputs.dtype == torch.float32


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, activation, [], "")
    return result
