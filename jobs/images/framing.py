"""Resizing and cropping to a model's input, pixel for pixel as open_clip does, without torch."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lexiscope.jobs.images.faults import ImageFault

if TYPE_CHECKING:
    from lexiscope.store.models import Preprocessing

# Channels × height × width, with one channel for a grey picture and three for colour.
Pixels = NDArray[np.uint8]

# Resizing by the shorter side would blow a thin strip up to gigabytes.
MAX_ASPECT_RATIO = 100


class Framing(NamedTuple):
    height: int
    width: int
    resize_mode: str
    interpolation: str
    fill: int

    @classmethod
    def for_model(cls, steps: "Preprocessing") -> Self:
        return cls(steps.height, steps.width, steps.resize_mode, steps.interpolation, steps.fill)

    def apply(self, picture: Image.Image) -> Pixels:
        if max(picture.size) > MAX_ASPECT_RATIO * min(picture.size):
            raise ImageFault(
                f"{picture.width} × {picture.height} is too narrow; the sides may differ by at "
                f"most {MAX_ASPECT_RATIO} to 1"
            )
        bilinear = self.interpolation == "bilinear"
        method = Image.Resampling.BILINEAR if bilinear else Image.Resampling.BICUBIC
        resized = picture.resize(self._resized_size(*picture.size), method)
        fill = (self.fill,) * len(picture.getbands())
        frame = Image.new(picture.mode, (self.width, self.height), fill)
        corner = _offset(resized.width, self.width), _offset(resized.height, self.height)
        frame.paste(resized, corner)
        return np.ascontiguousarray(np.atleast_3d(np.asarray(frame)).transpose(2, 0, 1))

    def _resized_size(self, width: int, height: int) -> tuple[int, int]:
        if self.resize_mode == "squash":
            return self.width, self.height
        if self.resize_mode == "shortest" and self.width == self.height:
            longer = int(self.width * max(width, height) / min(width, height))
            return (self.width, longer) if width <= height else (longer, self.height)
        choose = max if self.resize_mode == "longest" else min
        ratio = choose(width / self.width, height / self.height)
        return max(1, round(width / ratio)), max(1, round(height / ratio))


def _offset(length: int, frame: int) -> int:
    """Where to paste to be centred; torchvision rounds a crop and a padding differently."""
    return (frame - length) // 2 if length < frame else -round((length - frame) / 2)
