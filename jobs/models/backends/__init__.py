"""Kinds of model. Each file here defines `BACKEND`, and imports torch only inside its methods."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from lexiscope.store.common.plugins import Plugins
from lexiscope.store.common.reporting import Reporter

if TYPE_CHECKING:
    from lexiscope.jobs.models.towers import TorchModel


class Backend(ABC):
    """A back end needs `prefix` and `load`. The defaults suit models that are downloaded."""

    prefix: str  # its model names start with this; the longest matching prefix wins

    @abstractmethod
    def load(self, name: str, reporter: Reporter) -> "TorchModel": ...

    def checked_name(self, name: str, stored: Collection[str], reporter: Reporter) -> str:
        """Refuse or correct the name of a model that is new to the store."""
        return name

    def other_spellings(self, name: str, stored: Collection[str]) -> list[str]:
        """What `checked_name` may have made of this name. It must not import torch."""
        return []

    def dimensions(self, name: str) -> int | None:
        """The length of the vectors, if it is known without a download."""
        return None

    def is_local(self, name: str) -> bool:
        """Whether the name holds a path, which reports must not show."""
        return False

    def absolute_name(self, name: str, base: Path) -> str:
        """Give a local model a name that means the same in every working folder."""
        return name

    def local_weights(self, name: str) -> Path | None:
        """The weights file of a local model, which every `embed` checks for a change."""
        return None


def backend_of(name: str) -> Backend:
    backends = Plugins[Backend](__name__, "BACKEND").values()
    return max((b for b in backends if name.startswith(b.prefix)), key=lambda b: len(b.prefix))
