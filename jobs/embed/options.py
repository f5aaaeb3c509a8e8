"""The options of `embed`, which its pipeline and engines share."""

import importlib.util
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from lexiscope.jobs.models.encoder import EncoderOptions
from lexiscope.store.common.errors import LexiscopeError, UsageError
from lexiscope.store.common.options import DEVICE, Option, Options


@dataclass(frozen=True)
class EmbedOptions(Options):
    model: Annotated[
        str | None,
        Option(
            "The model to add or update: ARCH/WEIGHTS, ARCH/FILE, hf-hub:REPO, local-dir:DIR, "
            "transformers:ORG/REPO or transformers:DIR. By default it is every model in the store.",
            "NAME",
        ),
    ] = None
    _: KW_ONLY
    device: Annotated[str | None, DEVICE] = None
    batch_size: Annotated[
        int | None,
        Option("The images in a batch. By default up to 32, or up to 256 on a GPU.", minimum=1),
    ] = None
    workers: Annotated[
        int | None,
        Option(
            "The processes that decode images; by default one a core, if memory allows.", minimum=1
        ),
    ] = None
    fp32: Annotated[
        bool, Option("Use full precision on a GPU too, and on a CPU that has bf16.")
    ] = False
    layers: Annotated[
        bool,
        Option(
            "Add layer features to the images that lack them, which runs the model on them again. "
            "A model that is new to the store keeps them anyway."
        ),
    ] = False
    reindex: Annotated[bool, Option("Build the approximate index again.")] = False
    engine: Annotated[Literal["local", "ray"], Option("Use ray for several GPUs or machines.")] = (
        "local"
    )
    ray_address: Annotated[
        str | None,
        Option("The head of a Ray cluster. By default one is started here.", "HOST:PORT"),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ray_address and self.engine != "ray":
            raise UsageError("--ray-address needs --engine ray")
        if self.engine == "ray" and ":" in (self.device or ""):
            raise UsageError("Ray gives each actor its GPU; choose them with CUDA_VISIBLE_DEVICES")
        if "://" in (self.ray_address or ""):
            raise UsageError("--ray-address takes HOST:PORT or auto, on a node of the cluster")
        if self.engine == "ray" and importlib.util.find_spec("ray") is None:
            raise LexiscopeError(
                "Ray is not installed; in Lexiscope's folder: pip install '.[ray]'"
            )

    @property
    def encoder(self) -> EncoderOptions:
        return EncoderOptions(self.device, self.batch_size, self.fp32)
