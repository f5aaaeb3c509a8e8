"""Carrying on when a batch does not fit a GPU."""

from collections.abc import Callable

import torch
from torch import Tensor

from lexiscope.store.common.reporting import Reporter

# cuBLAS and the driver allocate outside PyTorch's allocator, and fail with a plain RuntimeError.
_OTHER_SIGNS = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED")


class Halving:
    """Runs a tower on a batch in parts, which it halves for good whenever memory runs out."""

    def __init__(self, tower: Callable[[Tensor], Tensor], reporter: Reporter) -> None:
        self._tower = tower
        self._reporter = reporter
        self._most: int | None = None

    def __call__(self, batch: Tensor) -> Tensor:
        while True:
            size = min(self._most or len(batch), len(batch))
            try:
                return torch.cat([self._tower(part) for part in torch.split(batch, size)])
            except RuntimeError as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
            # Only now, with the traceback gone, can the failed attempt's tensors be freed.
            torch.cuda.empty_cache()
            self._most = size // 2
            self._reporter.note(f"Out of memory; going on with batches of {self._most}")


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(s in str(error) for s in _OTHER_SIGNS)
