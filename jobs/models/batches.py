"""Feeding an image tower, so that a GPU never waits for a copy."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Generic

import torch

from lexiscope.jobs.images.framing import Pixels
from lexiscope.jobs.models.encoder import Tag
from lexiscope.jobs.models.towers import VisionTower
from lexiscope.store.models import ModelIdentity
from lexiscope.store.vectors import Vectors


@dataclass
class Batch(Generic[Tag]):
    """Buffers that are used again: `pixels` holds only until the next batch is asked for."""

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
        if self.finished:
            self.finished.synchronize()
        vectors: Vectors = self.results[: len(self.tags)].numpy().copy()
        return vectors


def run_batches(
    tower: VisionTower, identity: ModelIdentity, images: Iterable[tuple[Tag, Pixels]], size: int
) -> Iterator[Batch[Tag]]:
    on_gpu = tower.device.type == "cuda"
    shape = (size, 3, identity.preprocessing.height, identity.preprocessing.width)

    def new_batch() -> Batch[Tag]:
        return Batch(
            torch.zeros(shape, dtype=torch.uint8, pin_memory=on_gpu),
            torch.empty(size, identity.dimensions, pin_memory=on_gpu),
        )

    if on_gpu:
        return _run_on_gpu(tower, iter(images), [new_batch(), new_batch()])
    return _run_on_cpu(tower, iter(images), new_batch())


def _run_on_cpu(
    tower: VisionTower, images: Iterator[tuple[Tag, Pixels]], batch: Batch[Tag]
) -> Iterator[Batch[Tag]]:
    while batch.fill(images):
        count = len(batch.tags)
        batch.results[:count] = tower(batch.pixels[:count])
        yield batch


def _run_on_gpu(
    tower: VisionTower, images: Iterator[tuple[Tag, Pixels]], buffers: list[Batch[Tag]]
) -> Iterator[Batch[Tag]]:
    """While the GPU works on one pinned buffer, the other is filled and copied."""
    compute = torch.cuda.current_stream(tower.device)
    copies = torch.cuda.Stream(tower.device)  # type: ignore[no-untyped-call]
    running: Batch[Tag] | None = None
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
        batch.finished = compute.record_event()
        if running:
            yield running
        running = batch
    if running:
        yield running
