"""The CNN's settings. The defaults are the paper's."""

from dataclasses import dataclass

from lexiscope.store.common.errors import UsageError

SMALLEST_SIZE, LARGEST_SIZE = 46, 2048  # four convolutions and poolings leave nothing of less


@dataclass(frozen=True)
class CnnSettings:
    size: int = 600
    epochs: int = 3
    seed: int = 0
    batch_size: int = 32
    threshold: float = 0.5
    most_concepts: int = 20

    def __post_init__(self) -> None:
        if not SMALLEST_SIZE <= self.size <= LARGEST_SIZE:
            raise UsageError(
                f"--input-size must be from {SMALLEST_SIZE} to {LARGEST_SIZE}, not {self.size}"
            )
        if self.epochs < 1:
            raise UsageError(f"--epochs must be 1 or more, not {self.epochs}")
