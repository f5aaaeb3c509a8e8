"""Running the image and text towers of any PyTorch model, in batches that fit the memory."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lexiscope.jobs.models.devices import exact_arithmetic, is_out_of_memory
from lexiscope.jobs.models.layers import BlockForward
from lexiscope.jobs.models.products import QuickProducts
from lexiscope.store.common.reporting import SILENT, Reporter
from lexiscope.store.models import LayerParts, ModelIdentity
from lexiscope.store.vectors import Vectors

_TEXT_BATCH_SIZE = 128
_PRECISIONS = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}

# From a batch on a device to its features, which need not have unit length.
Forward = Callable[[Tensor], Tensor]


class TorchModel(Protocol):
    """What a back end loads. `devices.copy_to` and `with_autocast` help to write one."""

    identity: ModelIdentity

    def image_forward(self, device: torch.device, dtype: torch.dtype) -> Forward:
        """For normalised fp32 images, as batch × RGB × height × width, computed in `dtype`.

        A transformer returns a `layers.BlockForward`, and so gets layer features. Only such a
        model is asked for bf16, on the CPU, which `products.with_bf16_products` provides.
        """

    def text_forward(self, device: torch.device) -> Forward:
        """For rows of `tokenize`, computed in fp32."""

    def tokenize(self, texts: list[str]) -> Tensor: ...

    def truncated(self, texts: Sequence[str]) -> list[bool]:
        """Whether each text is too long for the model."""


class VisionTower:
    """From 8-bit pixels on the device to unit vectors, each followed by these layer features."""

    def __init__(
        self,
        model: TorchModel,
        device: torch.device,
        dtype: torch.dtype,
        reporter: Reporter = SILENT,
        parts: LayerParts = (),
    ) -> None:
        self.parts = parts
        self.device = device
        self.dtype = dtype
        self.description = f"{device.type} {_PRECISIONS[dtype]}"
        self._forward = model.image_forward(device, dtype)
        self._in_parts = _BatchSplitter(reporter)
        preprocessing = model.identity.preprocessing
        mean, std = (
            torch.tensor(values, device=device).view(-1, 1, 1)
            for values in (preprocessing.mean, preprocessing.std)
        )
        self._scale, self._shift = 1 / (255 * std), -mean / std

    def recipe_parts(self) -> LayerParts:
        return self._forward.recipe_parts() if isinstance(self._forward, BlockForward) else ()

    @torch.inference_mode()
    def count_tokens(self, height: int, width: int) -> int:
        """Of one image. A model with no blocks counts as having one."""
        if not isinstance(self._forward, BlockForward):
            return 1
        return self._forward.count_tokens(torch.zeros(1, 3, height, width, device=self.device))

    @torch.inference_mode()
    @exact_arithmetic()
    def __call__(self, pixels: Tensor) -> Tensor:
        return self._in_parts(self._embed, pixels)

    def _embed(self, pixels: Tensor) -> Tensor:
        images = pixels.to(torch.float32, copy=True).mul_(self._scale).add_(self._shift)
        if isinstance(self._forward, BlockForward):
            features, *layers = self._forward.with_layers(images, self.parts)
        else:
            features, layers = self._forward(images), []
        return torch.cat([functional.normalize(features.float(), dim=-1), *layers], dim=1)


class TextTower:
    """It always runs in fp32: texts are few, and every score depends on each."""

    def __init__(
        self, model: TorchModel, device: torch.device, reporter: Reporter = SILENT
    ) -> None:
        self._model = model
        self._device = device
        self._forward = model.text_forward(device)
        self._in_parts = _BatchSplitter(reporter)

    @torch.inference_mode()
    @exact_arithmetic()
    def embed(self, texts: Sequence[str]) -> Vectors:
        tokens = self._model.tokenize(list(texts))
        vectors = np.empty((len(texts), self._model.identity.dimensions), np.float32)
        # CLIP's end token has the highest id, so this batches texts of a similar length together.
        for rows in torch.split(tokens.argmax(dim=1).argsort(stable=True), _TEXT_BATCH_SIZE):
            features = self._in_parts(self._forward, tokens[rows].to(self._device))
            vectors[rows.numpy()] = functional.normalize(features, dim=-1).cpu().numpy()
        return vectors


def with_autocast(forward: Forward, dtype: torch.dtype, images: Tensor) -> Tensor:
    """The weights stay in fp32, and autocast decides which steps run in half precision."""
    with torch.autocast(images.device.type, torch.float16, enabled=dtype == torch.float16):
        return forward(images)


class _BatchSplitter:
    """Runs a batch in parts. Whenever memory runs out, it halves their size from then on.

    It does not keep `forward`: a tower's own method would make a cycle, which holds the model.
    """

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._max_size: int | None = None

    def __call__(self, forward: Forward, batch: Tensor) -> Tensor:
        while True:
            size = min(self._max_size or len(batch), len(batch))
            try:
                with QuickProducts() if batch.is_cpu else nullcontext():
                    return torch.cat([forward(part) for part in torch.split(batch, size)])
            except RuntimeError as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
            # Only now, with the traceback gone, can the failed attempt's tensors be freed.
            torch.cuda.empty_cache()
            self._max_size = size // 2
            self._reporter.note(f"Out of memory; continuing with batches of {self._max_size}")
