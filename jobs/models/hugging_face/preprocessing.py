"""A checkpoint's image processor as our own steps, which run without transformers."""

from typing import Any

import numpy as np
from PIL import Image

from lexiscope.jobs.images.framing import Framing
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.models import Preprocessing

_INTERPOLATIONS = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "bicubic"}
# From this size on, ConvNeXt's processor squashes instead of cropping.
_CONVNEXT_SQUASHES_FROM = 384
# Wide, tall and square. Their crops round in both directions.
_TRIAL_SHAPES = ((301, 411), (97, 61), (263, 257), (64, 64))


def preprocessing_of(processor: Any) -> Preprocessing:
    """Processors have many steps of their own, so ours are tried against the real one."""
    steps = _stated_steps(processor)
    if steps is None or not all(_agree(processor, steps, shape) for shape in _TRIAL_SHAPES):
        raise LexiscopeError(
            f"Lexiscope cannot repeat its preprocessing ({type(processor).__name__}), which must "
            "be a bilinear or bicubic resize to a fixed input, with at most a centre crop; choose "
            "another model"
        )
    return steps


def _stated_steps(processor: Any) -> Preprocessing | None:
    settings = processor.to_dict()
    size, crop = (
        settings.get("size") or {},
        settings.get("do_center_crop") and settings["crop_size"],
    )
    edge = size.get("shortest_edge")
    resized: list[Any] = [edge or size.get("height"), edge or size.get("width")]
    frame, mode = (
        [crop["height"], crop["width"]] if crop else resized,
        "shortest" if edge else "squash",
    )
    if edge and (share := settings.get("crop_pct")):
        if edge < _CONVNEXT_SQUASHES_FROM:
            resized = [int(edge / share)] * 2
        else:
            mode = "squash"
    interpolation = _INTERPOLATIONS.get(settings.get("resample"))
    if not interpolation or not all(resized):
        return None
    mean, std = np.zeros(3), np.ones(3)
    if settings.get("do_normalize"):
        mean, std = mean + settings["image_mean"], std * settings["image_std"]
    # Our mean and std are those of pixels that were divided by 255.
    scale = round(255 * (settings["rescale_factor"] if settings.get("do_rescale") else 1), 9)
    height, width = frame
    return Preprocessing(
        height,
        width,
        mode,
        interpolation,
        0,
        (mean / scale).tolist(),
        (std / scale).tolist(),
        resized,
    )


def _agree(processor: Any, steps: Preprocessing, shape: tuple[int, int]) -> bool:
    picture = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    )
    theirs = processor(images=picture, return_tensors="np")
    mean, std = (np.reshape(values, (3, 1, 1)) for values in (steps.mean, steps.std))
    ours = Framing.for_model(steps).apply(picture)[None]
    return (
        list(theirs) == ["pixel_values"]
        and theirs["pixel_values"].shape == ours.shape
        and np.allclose((theirs["pixel_values"] * std + mean) * 255, ours, atol=0.01)
    )
