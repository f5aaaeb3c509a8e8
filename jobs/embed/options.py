"""How `embed` is to work, checked before any work."""

import importlib.util
from dataclasses import dataclass

from lexiscope.jobs.models.encoder import EncoderOptions
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing

ENGINES = ("local", "ray")


@dataclass(frozen=True)
class EmbedOptions:
    encoder: EncoderOptions
    workers: int | None = None
    reindex: bool = False
    engine: str = "local"
    ray_address: str | None = None

    def __post_init__(self) -> None:
        for option, value in (("batch-size", self.encoder.batch_size), ("workers", self.workers)):
            if value is not None and value < 1:
                raise UsageError(f"--{option} must be 1 or more, not {value}")
        if self.engine not in ENGINES:
            raise UsageError(f"unknown engine {self.engine!r}; choose from: {listing(ENGINES)}")
        if self.ray_address and self.engine != "ray":
            raise UsageError("--ray-address needs --engine ray")
        if self.engine == "ray" and ":" in (self.encoder.device or ""):
            raise UsageError("Ray gives each actor its GPU; choose them with CUDA_VISIBLE_DEVICES")
        if "://" in (self.ray_address or ""):
            raise UsageError("--ray-address takes HOST:PORT or auto, on a node of the cluster")
        if self.engine == "ray" and importlib.util.find_spec("ray") is None:
            raise LexiscopeError(
                "Ray is not installed; in Lexiscope's folder: pip install '.[ray]'"
            )
