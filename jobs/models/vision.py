"""The image tower: from bytes of pixels on the device to unit vectors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lexiscope.jobs.models.devices import placed
from lexiscope.jobs.models.loading import LoadedModel
from lexiscope.jobs.models.memory import Halving
from lexiscope.jobs.models.vit import FastViT, is_plain_vit
from lexiscope.store.common.reporting import SILENT, Reporter


class VisionTower:
    def __init__(
        self,
        loaded: LoadedModel,
        device: torch.device,
        dtype: torch.dtype,
        reporter: Reporter = SILENT,
    ) -> None:
        self._halving = Halving(self._embed, reporter)
        self.device = device
        self.dtype = dtype
        self._features: Callable[[Tensor], Tensor] = (
            FastViT(loaded.model.visual, device, dtype)
            if is_plain_vit(loaded.model.visual)
            else partial(_any_tower, placed(loaded.model, device), dtype)
        )
        preprocessing = loaded.identity.preprocessing
        mean, std = (
            torch.tensor(values, device=device).view(-1, 1, 1)
            for values in (preprocessing.mean, preprocessing.std)
        )
        self._scale, self._shift = 1 / (255 * std), -mean / std

    @property
    def description(self) -> str:
        return f"{self.device.type} fp{torch.finfo(self.dtype).bits}"

    @torch.inference_mode()
    def __call__(self, pixels: Tensor) -> Tensor:
        return self._halving(pixels)

    def _embed(self, pixels: Tensor) -> Tensor:
        features = self._features(pixels * self._scale + self._shift)
        return functional.normalize(features.float(), dim=-1)


def _any_tower(model: Any, dtype: torch.dtype, images: Tensor) -> Tensor:
    """The weights stay in fp32, and autocast decides which steps can bear less."""
    with (
        # By default, cuDNN rounds fp32 convolutions to 10 bits.
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        torch.autocast(images.device.type, torch.float16, enabled=dtype == torch.float16),
    ):
        features: Tensor = model.encode_image(images)
    return features
