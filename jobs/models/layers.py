"""Layer features: pooled tokens of a few inner blocks, from the forward pass that makes a vector.

The last vector discards texture that the middle blocks still hold.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from torch import Tensor, nn
from torch.nn import functional

from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.models import LayerPart, LayerParts

# Depths and poolings for a model that is new to a store. A stored model keeps its own parts.
RECIPE = (("1/3", "class"), ("1/2", "mean"), ("1/2", "std"), ("2/3", "mean"), ("2/3", "std"))

# From a block's layer-normed tokens, and the position of the first patch. Stores record these
# names, so a pooling that changes needs a new one.
_POOLINGS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "class": lambda tokens, _: tokens[:, 0],
    "mean": lambda tokens, first: tokens[:, first:].mean(dim=1),
    "std": lambda tokens, first: _spread(tokens[:, first:]),
}


@dataclass(frozen=True)
class BlockForward:
    """The `image_forward` of a transformer. A back end that returns one gets layer features."""

    forward: Callable[[Tensor], Tensor]
    # The modules that `forward` calls in turn. Each gives batch × tokens × width, alone or first
    # in a tuple. The tokens are the class token if there is one, the registers, then the patches.
    blocks: Sequence[nn.Module]
    width: int
    has_class_token: bool
    registers: int = 0

    def __call__(self, images: Tensor) -> Tensor:
        return self.forward(images)

    def recipe_parts(self) -> LayerParts:
        """The last block is never used, as only its class token may have been computed."""
        count, instead = len(self.blocks), {} if self.has_class_token else {"class": "mean"}
        parts = (
            LayerPart(round(Fraction(depth) * count), instead.get(pooling, pooling), self.width)
            for depth, pooling in RECIPE
        )
        return tuple(part for part in dict.fromkeys(parts) if 0 < part.block < count)

    def count_tokens(self, image: Tensor) -> int:
        """Models state it in many ways, so this runs a batch of one image."""
        shapes = []
        with self.blocks[0].register_forward_hook(
            lambda _, __, output: shapes.append(_states(output).shape)
        ):
            self.forward(image)
        return int(shapes[0][1])

    def with_layers(self, images: Tensor, parts: LayerParts) -> list[Tensor]:
        """The result of `forward`, and then each part."""
        if unknown := {part.pooling for part in parts} - _POOLINGS.keys():
            raise LexiscopeError(
                f"this release cannot make the store's {min(unknown)!r} layer features; "
                "upgrade Lexiscope"
            )
        pooled: dict[LayerPart, Tensor] = {}
        first_patch = self.has_class_token + self.registers

        def pool(block: int, _module: nn.Module, _inputs: object, output: Tensor) -> None:
            states = _states(output)
            own = [part for part in parts if part.block == block]
            if all(part.pooling == "class" for part in own):
                states = states[:, :1]
            tokens = functional.layer_norm(states.float(), (self.width,))
            for part in own:
                pooled[part] = _POOLINGS[part.pooling](tokens, first_patch)

        with ExitStack() as hooks:
            for block in {part.block for part in parts}:
                hooks.enter_context(
                    self.blocks[block - 1].register_forward_hook(partial(pool, block))
                )
            return [self.forward(images), *(pooled[part] for part in parts)]


def _spread(tokens: Tensor) -> Tensor:
    """The standard deviation. On a CPU, `Tensor.std` takes over ten times as long."""
    return (tokens - tokens.mean(dim=1, keepdim=True)).square_().mean(dim=1).sqrt()


def _states(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    return output[0] if isinstance(output, tuple) else output
