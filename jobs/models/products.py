"""Matrix products on the CPU: by the quicker of PyTorch's two libraries, or in bf16.

The calls to oneDNN are those that PyTorch's own compiler makes, in `torch._inductor`.
"""

import copy
import os
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# PyTorch gives fp32 products to MKL. On AMD's processors with AVX-512, that runs at half of
# oneDNN's rate. With only AVX2, MKL is the quicker.
_USES_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)
# oneDNN accepts bf16 with these instructions too, but has only slow conversions for it.
_BELOW_BF16 = ("AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI")
_HAS_AMX = torch.cpu._is_amx_tile_supported()
_USUAL_ROWS = 1600  # a hint for the layout of packed weights, which serve any number of rows


def has_bf16() -> bool:
    """Whether the processor multiplies in bf16, and oneDNN is allowed to."""
    held_to = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    return (
        torch.cpu._is_avx512_bf16_supported()  # as on all processors with AMX
        and held_to.upper() not in _BELOW_BF16
        and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


class _Bf16Weight(nn.Parameter):
    """An fp32 weight that `linear` multiplies in bf16. All other operations see it unchanged."""

    @cached_property
    def packed(self) -> Tensor:
        """A processor with no bf16 rounds in the same way, and multiplies in fp32."""
        rounded = self.bfloat16() if has_bf16() else self.bfloat16().float()
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(rounded, _USUAL_ROWS)
        return packed


def with_bf16_products(network: nn.Module, blocks: Iterable[nn.Module]) -> Any:
    """A copy that shares the weights, and whose `blocks` get bf16 from `linear`.

    Their attention is then in bf16 too. The residual stream and the layer norms stay in fp32.
    """
    copies = {id(tensor): tensor for tensor in chain(network.parameters(), network.buffers())}
    for block in blocks:
        copies |= {id(weight): _Bf16Weight(weight.data, False) for weight in block.parameters()}
    return copy.deepcopy(network, copies)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if suits_onednn(inputs, weight):
        return onednn_linear(inputs, weight, bias, "none")
    return functional.linear(inputs, weight, bias)


def suits_onednn(inputs: Tensor, weight: Tensor) -> bool:
    is_fp32_here = inputs.is_cpu and inputs.dtype == torch.float32
    return isinstance(weight, _Bf16Weight) or (_USES_ONEDNN and is_fp32_here)


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    if isinstance(weight, _Bf16Weight):
        # oneDNN takes the bias in fp32 too. Rounding it would be a quarter of all the error.
        rounded = inputs.bfloat16().to(weight.packed.dtype)
        return onednn_linear(rounded, weight.packed, bias, activation).bfloat16()
    result: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, activation, [], "")
    return result


def bf16_attention(query: Tensor, key: Tensor, value: Tensor, scale: float | None = None) -> Tensor:
    """Without AMX, PyTorch's own kernel takes up to 1.7 times as long as these products.

    Softmax needs the largest scores exactly, and bf16 is exact only near zero. So the second
    product subtracts each row's largest score before it rounds.
    """
    scale = scale or query.shape[-1] ** -0.5
    queries, keys = query.flatten(0, -3), key.flatten(0, -3).mT
    largest = (queries @ keys).amax(-1, keepdim=True)
    scores = torch.baddbmm(largest * -scale, queries, keys, alpha=scale)
    return scores.softmax(-1).view(*query.shape[:-1], -1) @ value


def _attention(query: Tensor, key: Tensor, value: Tensor, *others: Any, **named: Any) -> Tensor:
    options = (*others, *(option for name, option in named.items() if name != "scale"))
    is_plain = not any(isinstance(option, Tensor) or option for option in options)
    if is_plain and query.dtype == torch.bfloat16 and has_bf16() and not _HAS_AMX:
        return bf16_attention(query, key, value, named.get("scale"))
    return functional.scaled_dot_product_attention(query, key, value, *others, **named)


class QuickProducts(TorchFunctionMode):
    """Within it, any model's linear layers and attention are computed as above."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        quicker: dict[Any, Callable[..., Any]] = {
            functional.linear: linear,
            functional.scaled_dot_product_attention: _attention,
        }
        return quicker.get(func, func)(*args, **(kwargs or {}))
