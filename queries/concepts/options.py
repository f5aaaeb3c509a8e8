"""The options that `concepts evaluate` and `concepts predict` share."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated

from lexiscope.queries.classify.options import TestSplit, TrainSplit
from lexiscope.queries.concepts.score import MAX_CONCEPTS
from lexiscope.store.common.errors import UsageError, listing
from lexiscope.store.common.options import (
    DEVICE,
    Dataset,
    Model,
    Names,
    Option,
    Options,
    PathLike,
    Seed,
    words,
)
from lexiscope.store.predictions import CnnSettings

CNN = "cnn"
FEATURE_METHODS = ("knn", "ridge")
VECTOR_METHODS = ("frequent", *FEATURE_METHODS)
METHODS = (*VECTOR_METHODS, CNN)
# Above the sizes of ImageCLEF and ChestX-ray14. The time of knn grows with their product.
MAX_TRAINED, MAX_SCORED = 100_000, 30_000
_METHODS_OF = {
    "threshold": VECTOR_METHODS,
    "top": VECTOR_METHODS,
    "layers": FEATURE_METHODS,
    "neighbours": ["knn"],
    "unweighted": ["knn"],
    "input_size": [CNN],
    "epochs": [CNN],
    "device": ["knn", CNN],
    "feature_maps": [CNN],
}


@dataclass(frozen=True)
class Choices:
    """What the user has fixed for a vector method. Its repr is hashed, and the hash is stored."""

    seed: int
    threshold: float | None
    top: int | None
    neighbours: int | None
    unweighted: bool


@dataclass(frozen=True)
class ConceptOptions(Options):
    dataset: Dataset
    _: KW_ONLY
    method: Annotated[
        Names, Option(f"One of {', '.join(METHODS)}; or several, with commas.", "NAME", parse=words)
    ] = VECTOR_METHODS
    by_modality: Annotated[
        bool | None,
        Option(
            "Fit a model for each modality, or one for all. By default only cnn has one for each.",
            flag="--by-modality/--pooled",
        ),
    ] = None
    train_split: TrainSplit = "train"
    test_split: TestSplit = "test"
    seed: Seed = 0
    model: Model = None
    threshold: Annotated[
        float | None,
        Option(
            "Predict the concepts with this score or more. By default it is tuned.",
            above=0,
            maximum=1,
        ),
    ] = None
    top: Annotated[
        int | None,
        Option("Predict this many concepts for each image.", minimum=1, maximum=MAX_CONCEPTS),
    ] = None
    layers: Annotated[
        bool,
        Option(
            "For knn and ridge: use the layer features beside the vector, if the model has them.",
            flag="--layers/--no-layers",
        ),
    ] = True
    neighbours: Annotated[
        int | None,
        Option(
            "For knn: how many neighbours vote, found by the vector alone. By default it is tuned.",
            minimum=1,
            maximum=1000,
        ),
    ] = None
    unweighted: Annotated[bool, Option("For knn: give each neighbour an equal vote.")] = False
    all_images: Annotated[
        bool,
        Option(
            f"Use every image of a large dataset. By default a sample of {MAX_TRAINED:,} is "
            f"trained on, and `concepts evaluate` scores a sample of {MAX_SCORED:,}."
        ),
    ] = False
    input_size: Annotated[
        int | None,
        # Four convolutions and poolings leave nothing of a smaller picture.
        Option(
            f"For cnn: the picture's width and height in pixels; by default {CnnSettings.size}.",
            minimum=46,
            maximum=2048,
        ),
    ] = None
    epochs: Annotated[
        int | None,
        Option(f"For cnn: how many epochs to train; by default {CnnSettings.epochs}.", minimum=1),
    ] = None
    device: Annotated[str | None, replace(DEVICE, help=f"For knn and cnn: {DEVICE.help}")] = None
    feature_maps: Annotated[
        PathLike | None,
        Option("For cnn: save pictures of each layer's maps in this folder.", "DIR"),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.method or [""]:
            if name not in METHODS:
                raise UsageError(f"unknown method {name!r}; choose from: {listing(METHODS)}")
        self.refuse_unused("", _METHODS_OF, self.method)

    @property
    def cnn_settings(self) -> CnnSettings:
        size, epochs = self.input_size or CnnSettings.size, self.epochs or CnnSettings.epochs
        return CnnSettings(size, epochs, self.seed)

    @property
    def choices(self) -> Choices:
        return Choices(self.seed, self.threshold, self.top, self.neighbours, self.unweighted)

    def wants_layers(self, method: str) -> bool:
        """A fixed number of neighbours are the ones that the command `neighbours` lists."""
        return self.layers and (method == "ridge" or (method == "knn" and not self.neighbours))

    def is_by_modality(self, method: str) -> bool:
        """By default only the CNN does, as in its paper."""
        return method == CNN if self.by_modality is None else self.by_modality
