"""Pausing Python's search for reference cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collector() -> Iterator[None]:
    """For reading many rows, or importing PyTorch, where the searches are a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # Count all as old, or the next collections would search every new object after all.
            gc.freeze()
            gc.unfreeze()
            gc.enable()
