"""open_clip's usual vision transformer, computed with less work."""

from typing import Any

import torch
from open_clip.transformer import VisionTransformer
from torch import Tensor

from lexiscope.jobs.models.blocks import are_plain, linear, run_block
from lexiscope.jobs.models.devices import placed


def is_plain_vit(tower: Any) -> bool:
    return (
        type(tower) is VisionTransformer
        and tower.attn_pool is None
        and tower.pool_type == "tok"
        and not tower.output_tokens
        and are_plain(tower.transformer)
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
            states = run_block(block, states)
        # Only the class token is read out, so the last block need not update the others.
        states = run_block(self._blocks[-1], states, tokens=1)
        features: Tensor = ends.ln_post(states[:, 0].float())
        return features if ends.proj is None else features @ ends.proj


def _embed_patches(weight: Tensor, images: Tensor) -> Tensor:
    """The strided convolution as a matrix product, which a GPU does not round to TF32."""
    height, width = weight.shape[2:]
    patches = images.unfold(2, height, height).unfold(3, width, width).permute(0, 2, 3, 1, 4, 5)
    return linear(patches.flatten(3).flatten(1, 2), weight.flatten(1))
