"""Kinds of model. Each file here defines `BACKEND`, and imports torch only inside its functions."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lexiscope.store.common.plugins import Plugins
from lexiscope.store.common.reporting import Reporter

if TYPE_CHECKING:
    from lexiscope.jobs.models.towers import TorchModel


@dataclass(frozen=True)
class Backend:
    """Each function is given the model's name first. The defaults suit downloaded models."""

    prefix: str  # its names start with this; the longest matching prefix wins
    load: Callable[[str, Reporter], "TorchModel"]
    # Refuses or corrects a name that is not yet among the stored ones.
    checked_name: Callable[[str, Collection[str], Reporter], str] = lambda name, *_: name
    # What `checked_name` may have made of the name, given the stored ones. Without torch.
    other_spellings: Callable[[str, Collection[str]], list[str]] = lambda *_: []
    dimensions: Callable[[str], int | None] = lambda _: None  # if known without a download
    # For a name that holds a path: reports hide it, the store keeps it absolute (given the base
    # folder), and every `embed` checks that the weights file has not changed.
    is_local: Callable[[str], bool] = lambda _: False
    absolute_name: Callable[[str, Path], str] = lambda name, _: name
    local_weights: Callable[[str], Path | None] = lambda _: None
    # For a model whose identity has a revision: loads that one again.
    load_revision: Callable[[str, Reporter, str], "TorchModel"] | None = None


def backend_of(name: str) -> Backend:
    backends = Plugins[Backend](__name__, "BACKEND").values()
    return max((b for b in backends if name.startswith(b.prefix)), key=lambda b: len(b.prefix))
