"""The options of concept detection, checked before any work."""

from dataclasses import dataclass
from pathlib import Path

from lexiscope.arguments import PathLike
from lexiscope.jobs.concepts.settings import CnnSettings
from lexiscope.jobs.models.encoder import EncoderOptions
from lexiscope.queries.concepts.predicting import STORE_METHODS, Choices
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.knn import check_device

CNN = "cnn"
_METHODS_OF = {
    "threshold": (*STORE_METHODS,),
    "top": (*STORE_METHODS,),
    "neighbours": ("knn",),
    "unweighted": ("knn",),
    "input_size": (CNN,),
    "epochs": (CNN,),
    "device": ("knn", CNN),
    "feature_maps": (CNN,),
}


@dataclass(frozen=True)
class ConceptOptions:
    """Named as on the command line."""

    by_modality: bool | None = None
    train_split: str = "train"
    test_split: str = "test"
    seed: int = 0
    model: str | None = None
    threshold: float | None = None
    top: int | None = None
    neighbours: int | None = None
    unweighted: bool = False
    input_size: int | None = None
    epochs: int | None = None
    device: str | None = None
    feature_maps: PathLike | None = None

    def check(self, methods: list[str]) -> None:
        for name in methods or [""]:
            if name not in (*STORE_METHODS, CNN):
                choices = listing([*STORE_METHODS, CNN])
                raise UsageError(f"unknown method {name!r}; choose from: {choices}")
        for option, users in _METHODS_OF.items():
            if getattr(self, option) and not set(users) & set(methods):
                raise UsageError(f"--{option.replace('_', '-')} is for {' or '.join(users)}")
        self.choices(), self.cnn_settings(), EncoderOptions(self.device)
        if CNN not in methods:  # beside a CNN that uses the card, knn may make do with the CPU
            check_device(self.device)
        if self.feature_maps and Path(self.feature_maps).expanduser().is_file():
            raise LexiscopeError(
                f"--feature-maps takes a folder, and {self.feature_maps} is a file"
            )

    def choices(self) -> Choices:
        return Choices(
            self.seed, self.threshold, self.top, self.neighbours, self.unweighted, self.device
        )

    def cnn_settings(self) -> CnnSettings:
        given = {"size": self.input_size, "epochs": self.epochs, "seed": self.seed}
        return CnnSettings(**{name: value for name, value in given.items() if value is not None})

    def splits_modalities(self, method: str) -> bool:
        """By default only the CNN does, as in its paper."""
        return method == CNN if self.by_modality is None else self.by_modality
