"""Any PyTorch model as an encoder: the precision, the batches, and keeping a GPU busy."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, cycle, islice
from typing import Generic

import numpy as np
import torch
from torch.nn import functional

from lexiscope.jobs.images.framing import Pixels
from lexiscope.jobs.models.devices import CPU, free_gpu_bytes, gpu_errors
from lexiscope.jobs.models.encoder import Embedded, EmbeddedImages, EncoderOptions, Tag
from lexiscope.jobs.models.products import has_bf16
from lexiscope.jobs.models.towers import TextTower, TorchModel, VisionTower
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.layers import is_sound
from lexiscope.store.models import LayerParts, ModelIdentity, total_width
from lexiscope.store.tiles import Multiply, multiply_on_cpu
from lexiscope.store.vectors import Vectors

_MIN_FP16_COSINE = 0.999
# Usual images reach 0.99998 in bf16, and the rare ones under 0.9999 should not slow a whole run.
_MIN_BF16_COSINE = 0.9998
# Where the store is in bf16, leaving it makes a mixture. Only a wrong kernel is worth that.
_MIN_STORED_BF16_COSINE = 0.99
_CPU_BATCH_SIZE = 32
# With more, the widest layer outgrows the cache, and glibc fetches its memory anew in each block.
_CPU_TOKENS_PER_THREAD = 800
# Once glibc has freed a block this large, it keeps smaller ones. Otherwise it hands each layer's
# memory back, and fetching that again takes up to a third of the time.
_KEPT_BYTES = 31 * 2**20
_GPU_BATCH_SIZE = 256
# The card works through all but one of these while a commit or the decoders hold up this thread.
_GPU_BUFFERS = 4
# Above the peak that ViT-bigG/14 needs in half precision, for each pixel of each image in a batch.
_GPU_BYTES_PER_PIXEL = 400


@dataclass
class Batch(Generic[Tag]):
    """Reused buffers: `pixels` is valid only until the next batch is requested."""

    pixels: torch.Tensor
    results: torch.Tensor
    tags: list[Tag] = field(default_factory=list)
    finished: torch.cuda.Event | None = None

    def fill(self, images: Iterator[tuple[Tag, Pixels]]) -> bool:
        self.tags = []
        slots = self.pixels.numpy()
        for tag, pixels in islice(images, len(slots)):
            slots[len(self.tags)] = pixels  # a grey picture fills all three channels
            self.tags.append(tag)
        return bool(self.tags)

    def vectors(self) -> Vectors:
        """Each is followed by its layer features."""
        if self.finished:
            self.finished.synchronize()
        vectors: Vectors = self.results[: len(self.tags)].numpy().copy()
        return vectors


def _run_batches(
    tower: VisionTower, identity: ModelIdentity, images: Iterator[tuple[Tag, Pixels]], size: int
) -> Iterator[Batch[Tag]]:
    on_gpu = tower.device.type == "cuda"
    shape = (size, 3, identity.preprocessing.height, identity.preprocessing.width)

    def new_batch() -> Batch[Tag]:
        return Batch(
            torch.zeros(shape, dtype=torch.uint8, pin_memory=on_gpu),
            torch.empty(size, identity.dimensions + total_width(tower.parts), pin_memory=on_gpu),
        )

    if on_gpu:
        yield from _run_on_gpu(tower, images, [new_batch() for _ in range(_GPU_BUFFERS)])
        return
    torch.empty(_KEPT_BYTES, dtype=torch.uint8)
    batch = new_batch()
    while batch.fill(images):
        count = len(batch.tags)
        batch.results[:count] = tower(batch.pixels[:count])
        yield batch


def _run_on_gpu(
    tower: VisionTower, images: Iterator[tuple[Tag, Pixels]], buffers: list[Batch[Tag]]
) -> Iterator[Batch[Tag]]:
    """While the GPU works on the other pinned buffers, one is filled and copied."""
    compute = torch.cuda.current_stream(tower.device)
    copies = torch.cuda.Stream(tower.device)  # type: ignore[no-untyped-call]
    running: deque[Batch[Tag]] = deque()
    for batch in cycle(buffers):
        # Its last use has to be over, or this would overwrite pixels that are still being copied.
        if batch.finished:
            batch.finished.synchronize()
        if not batch.fill(images):
            break
        # A short last batch is run whole: a new shape would cost more than the spare rows.
        with torch.cuda.stream(copies):
            pixels = batch.pixels.to(tower.device, non_blocking=True)
        compute.wait_stream(copies)
        pixels.record_stream(compute)
        batch.results.copy_(tower(pixels), non_blocking=True)
        # A blocking event is waited for asleep, which leaves its core to the decoders.
        finished = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
        batch.finished = compute.record_event(finished)
        running.append(batch)
        if len(running) == len(buffers):
            yield running.popleft()
    yield from running


class TorchEncoder:
    def __init__(
        self, model: TorchModel, device: torch.device, options: EncoderOptions, reporter: Reporter
    ) -> None:
        self.identity = model.identity
        self.multiply: Multiply = multiply_on_cpu if device == CPU else partial(_multiply, device)
        self._model = model
        self._device = device
        self._options = options
        self._reporter = reporter
        self.recipe_parts = self._exact(()).recipe_parts()
        self._towers: dict[LayerParts, VisionTower] = {}

    @cached_property
    def _text(self) -> TextTower:
        return TextTower(self._model, self._device, self._reporter)

    def embed_texts(self, texts: Sequence[str]) -> tuple[Embedded, list[bool]]:
        with gpu_errors(self._device):
            vectors = self._text.embed(texts)
        return Embedded(vectors, f"{self._device.type} fp32"), self._model.truncated(texts)

    def embed_images(
        self, images: Iterable[tuple[Tag, Pixels]], count: int, parts: LayerParts = ()
    ) -> Iterator[tuple[list[Tag], EmbeddedImages]]:
        images = iter(images)
        first = list(islice(images, 1))
        if not first:
            return
        with gpu_errors(self._device):
            tower = self._towers[parts] = self._towers.get(parts) or self._tower(first[0][1], parts)
            size = min(self._options.batch_size or self._batch_size(tower), count)
            for batch in _run_batches(tower, self.identity, chain(first, images), size):
                rows = batch.vectors()
                vectors, layers = np.hsplit(rows, [self.identity.dimensions])  # views of it
                if tower.dtype != torch.float32:
                    for overflowed in np.flatnonzero(~is_sound(vectors, layers)):
                        rows[overflowed] = self._exact(parts)(
                            batch.pixels[overflowed, None]
                        ).numpy()
                halves = torch.from_numpy(layers).half().numpy()  # far quicker than NumPy's cast
                yield batch.tags, EmbeddedImages(vectors.copy(), tower.description, halves)

    def _exact(self, parts: LayerParts) -> VisionTower:
        """It shares the model's weights, so it costs nothing to make."""
        return VisionTower(self._model, CPU, torch.float32, parts=parts)

    def _tower(self, sample: Pixels, parts: LayerParts) -> VisionTower:
        if not self._options.fp32 and (half := self._half_tower(sample, parts)):
            return half
        return VisionTower(self._model, self._device, torch.float32, self._reporter, parts)

    def _half_tower(self, sample: Pixels, parts: LayerParts) -> VisionTower | None:
        if self._device != CPU:
            return self._checked(torch.float16, _MIN_FP16_COSINE, sample, parts)
        # Only a transformer's blocks run in bf16.
        is_wanted = has_bf16() if self._options.bf16 is None else self._options.bf16
        if not (is_wanted and self.recipe_parts):
            return None
        least = _MIN_STORED_BF16_COSINE if self._options.bf16 else _MIN_BF16_COSINE
        try:
            return self._checked(torch.bfloat16, least, sample, parts)
        except Exception as error:  # PyTorch does not promise to keep these kernels
            cause = str(error).partition("\n")[0]
            self._reporter.note(f"Half precision failed ({cause}); using fp32")
            return None

    def _checked(
        self, dtype: torch.dtype, least_cosine: float, sample: Pixels, parts: LayerParts
    ) -> VisionTower | None:
        """Some weights give wrong vectors in half precision, and nothing else would show it."""
        half = VisionTower(self._model, self._device, dtype, self._reporter, parts)
        pixels = torch.tensor(sample).expand(1, 3, -1, -1)
        widths = [self.identity.dimensions, *(part.width for part in parts)]
        rough = torch.split(half(pixels.to(self._device)).cpu(), widths, dim=1)
        exact = torch.split(self._exact(parts)(pixels), widths, dim=1)
        cosine = float(torch.cat(list(map(functional.cosine_similarity, rough, exact))).min())
        if cosine >= least_cosine:
            return half
        self._reporter.note(f"Half precision is too inexact (cosine {cosine:.4f}); using fp32")
        return None

    def _batch_size(self, tower: VisionTower) -> int:
        height, width = self.identity.preprocessing.height, self.identity.preprocessing.width
        if tower.device == CPU:
            tokens = _CPU_TOKENS_PER_THREAD * torch.get_num_threads()
            return max(1, min(_CPU_BATCH_SIZE, tokens // tower.count_tokens(height, width)))
        per_image = height * width * _GPU_BYTES_PER_PIXEL * tower.dtype.itemsize // 2
        return max(1, min(_GPU_BATCH_SIZE, free_gpu_bytes(tower.device) // per_image))


def _multiply(device: torch.device, texts: Iterable[Vectors], images: Vectors) -> Iterator[Vectors]:
    """Similarity tiles, in fp64, as an outside setting can turn a GPU's fp32 into TF32."""
    on_device = None
    for batch in texts:
        try:
            on_device = torch.tensor(images).to(device).double() if on_device is None else on_device
            product = (torch.tensor(batch).to(device).double() @ on_device.T).float().cpu().numpy()
        except RuntimeError:  # a full or failed GPU must not lose the uncommitted vectors
            (product,) = multiply_on_cpu([batch], images)
        yield product
