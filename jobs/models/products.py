"""Multiplying similarity tiles on a GPU."""

from collections.abc import Iterable, Iterator

import torch

from lexiscope.store.tiles import multiply_on_cpu
from lexiscope.store.vectors import Vectors


def multiply_on(
    device: torch.device, texts: Iterable[Vectors], images: Vectors
) -> Iterator[Vectors]:
    """In fp64, as a setting outside our reach can turn a GPU's fp32 products into TF32."""
    there = None
    for some in texts:
        try:
            there = torch.tensor(images).to(device).double() if there is None else there
            product = (torch.tensor(some).to(device).double() @ there.T).float().cpu().numpy()
        except RuntimeError:  # a full or failed card must not cost the vectors that await a commit
            (product,) = multiply_on_cpu([some], images)
        yield product
