"""What the embed job needs of a model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from lexiscope.jobs.images.framing import Pixels
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.layers import Halves
from lexiscope.store.models import LayerParts, ModelIdentity
from lexiscope.store.tiles import Multiply
from lexiscope.store.vectors import Vectors

Tag = TypeVar("Tag")
CPU_BF16 = "cpu bf16"  # as `computed_on` has it


@dataclass(frozen=True)
class EncoderOptions:
    device: str | None = None
    batch_size: int | None = None
    fp32: bool = False
    bf16: bool | None = None  # whether the stored vectors are. With none, the processor decides


@dataclass(frozen=True)
class Embedded:
    vectors: Vectors
    computed_on: str  # device and precision, such as "cuda fp16"


@dataclass(frozen=True)
class EmbeddedImages(Embedded):
    layers: Halves  # the parts that were asked for, side by side


class Encoder(Protocol):
    identity: ModelIdentity
    multiply: Multiply
    recipe_parts: LayerParts  # the layer features that it offers to a store

    def embed_texts(self, texts: Sequence[str]) -> tuple[Embedded, list[bool]]:
        """The texts' unit vectors, and whether each text was too long for the model."""

    def embed_images(
        self, images: Iterable[tuple[Tag, Pixels]], count: int, parts: LayerParts = ()
    ) -> Iterator[tuple[list[Tag], EmbeddedImages]]:
        """Yield unit vectors in batches, with their tags. About `count` images will come."""


def cannot_load(model: str, error: Exception) -> LexiscopeError:
    """A library's own error may run to pages, so it is cut to one line."""
    cause = " ".join(str(error).split())[:300]
    return LexiscopeError(f"cannot load the model {model}: {cause}")
