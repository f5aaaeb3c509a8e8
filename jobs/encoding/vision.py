"""The image tower: from bytes of pixels on the device to unit vectors."""

from collections.abc import Callable
from typing import Any

import torch
from open_clip.transformer import QuickGELU, ResidualAttentionBlock, VisionTransformer
from torch import Tensor
from torch.nn import functional

from lexiscope.jobs.encoding.devices import placed
from lexiscope.jobs.encoding.loading import LoadedModel

_QUICK_GELU_SCALE = 1.702


class VisionTower:
    def __init__(self, loaded: LoadedModel, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype
        self.is_plain_vit = _is_plain_vit(loaded.model)
        # Other towers keep fp32 weights, and autocast decides which steps can bear less.
        self._model: Any = (
            placed(loaded.model.visual, device, dtype)
            if self.is_plain_vit
            else placed(loaded.model, device)
        )
        self._block: Callable[[Any, Tensor], Tensor] = _block
        preprocessing = loaded.identity.preprocessing
        mean, std = (
            torch.tensor(values, device=device).view(-1, 1, 1)
            for values in (preprocessing.mean, preprocessing.std)
        )
        self._scale, self._shift = 1 / (255 * std), -mean / std

    @property
    def description(self) -> str:
        return f"{self.device.type} fp{torch.finfo(self.dtype).bits}"

    def compile(self) -> None:
        """Fuse the steps between a block's matrix products. All blocks share the one kernel set."""
        self._block = torch.compile(_block, dynamic=False)

    @torch.inference_mode()
    def __call__(self, pixels: Tensor) -> Tensor:
        images = torch.addcmul(self._shift, pixels, self._scale)
        autocast = not self.is_plain_vit and self.dtype != torch.float32
        with (
            # By default, cuDNN rounds fp32 convolutions to 10 bits.
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
            torch.autocast(self.device.type, torch.float16, enabled=autocast),
        ):
            if self.is_plain_vit:
                features = self._vit(images.to(self.dtype))
            else:
                features = self._model.encode_image(images)
        return functional.normalize(features.float(), dim=-1)

    def _vit(self, images: Tensor) -> Tensor:
        vit = self._model
        patches = vit.conv1(images).flatten(2).transpose(1, 2)
        states = torch.cat([vit.class_embedding.expand(len(images), 1, -1), patches], dim=1)
        states = vit.ln_pre(states + vit.positional_embedding)
        *blocks, last = vit.transformer.resblocks
        for block in blocks:
            states = self._block(block, states)
        # Only the class token is read out, so the last block need not update the others.
        features: Tensor = vit.ln_post(_block(last, states, tokens=1)[:, 0])
        return features if vit.proj is None else features @ vit.proj


def _is_plain_vit(model: Any) -> bool:
    vit = model.visual
    return (
        type(vit) is VisionTransformer
        and vit.attn_pool is None
        and vit.pool_type == "tok"
        and not vit.output_tokens
        and all(type(block) is ResidualAttentionBlock for block in vit.transformer.resblocks)
    )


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
