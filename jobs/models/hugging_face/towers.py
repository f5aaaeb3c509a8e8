"""The towers of a transformers model: a dual encoder, or a model of images alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lexiscope.jobs.models.devices import copy_to
from lexiscope.jobs.models.hugging_face.texts import TextReader
from lexiscope.jobs.models.layers import BlockForward
from lexiscope.jobs.models.products import with_bf16_products
from lexiscope.jobs.models.towers import Forward, with_autocast
from lexiscope.store.models import ModelIdentity, no_text_encoder

# Their vector is the class token. The dense layer after it is untrained in most checkpoints.
CLASS_TOKEN_MODELS = ("vit", "deit")
# The image towers whose tokens we know, with how many come before the registers and patches.
_LEADING_TOKENS = {
    "chinese_clip_vision_model": 1,
    "clip_vision_model": 1,
    "deit": 2,
    "dinov2": 1,
    "dinov2_with_registers": 1,
    "dinov3_vit": 1,
    "siglip_vision_model": 0,
    "vit": 1,
}


@dataclass
class TransformersModel:
    """An fp32 model on the CPU, in evaluation mode."""

    identity: ModelIdentity
    network: Any
    reader: TextReader | None

    def image_forward(self, device: torch.device, dtype: torch.dtype) -> Forward:
        if dtype == torch.bfloat16:
            exact: Any = self.image_forward(device, torch.float32)
            network = with_bf16_products(self.network, exact.blocks)
            return replace(self, network=network).image_forward(device, torch.float32)
        network = copy_to(self.network, device, leave_out=getattr(self.network, "text_model", None))
        forward = partial(with_autocast, partial(image_features, network), dtype)
        return _with_blocks(forward, getattr(network, "vision_model", network))

    def text_forward(self, device: torch.device) -> Forward:
        vision = getattr(self.network, "vision_model", None)
        return partial(self._reader.features, copy_to(self.network, device, leave_out=vision))

    def tokenize(self, texts: list[str]) -> Tensor:
        return self._reader.tokenize(texts)

    def truncated(self, texts: Sequence[str]) -> list[bool]:
        return self._reader.truncated(texts)

    @property
    def _reader(self) -> TextReader:
        if self.reader is None:
            raise no_text_encoder(self.identity.model)
        return self.reader


def _with_blocks(forward: Forward, tower: Any) -> Forward:
    """Other towers, such as convolutional ones, get no layer features."""
    config = tower.config
    if (leading := _LEADING_TOKENS.get(config.model_type)) is None:
        return forward
    blocks = next(module for module in tower.modules() if isinstance(module, nn.ModuleList))
    registers = max(leading - 1, 0) + getattr(config, "num_register_tokens", 0)
    return BlockForward(forward, list(blocks), config.hidden_size, leading > 0, registers)


def image_features(network: Any, images: Tensor) -> Any:
    """None for a model that pools nothing."""
    output = getattr(network, "get_image_features", network)(pixel_values=images)
    if network.config.model_type in CLASS_TOKEN_MODELS:
        return output.last_hidden_state[:, 0]
    pooled = getattr(output, "pooler_output", None)
    return pooled.flatten(1) if pooled is not None and pooled.dim() == 4 else pooled  # a CNN's
