"""Matrix products on the CPU, by whichever of PyTorch's two libraries is quicker there."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# PyTorch gives fp32 products to MKL. On AMD's processors with AVX-512, that runs at half of
# oneDNN's rate. With only AVX2, MKL is the quicker.
_USES_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if suits_onednn(inputs):
        return onednn_linear(inputs, weight, bias, "none")
    return functional.linear(inputs, weight, bias)


def suits_onednn(inputs: Tensor) -> bool:
    return _USES_ONEDNN and inputs.is_cpu and inputs.dtype == torch.float32


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, activation, [], "")
    return result


class _FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def speed_up_linear_layers(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) is nn.Linear:
            module.__class__ = _FastLinear
