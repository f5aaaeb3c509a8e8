"""Resizing and cropping to a model's input, as its library does, without torch."""

from collections.abc import Sequence
from contextlib import suppress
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
# A smaller picture gets exactly Pillow's pixels, as the models' libraries give them.
_LARGE_PIXELS = 1_000_000


class Framing(NamedTuple):
    height: int
    width: int
    resize_mode: str
    interpolation: str
    fill: int
    resized: Sequence[int] | None = None  # as in `Preprocessing`

    @classmethod
    def for_model(cls, steps: "Preprocessing") -> Self:
        return cls(*(getattr(steps, field) for field in cls._fields))

    def padded(self) -> Self:
        """All of the picture, with nothing cropped."""
        return self._replace(resize_mode="longest", resized=None)

    def apply(self, picture: Image.Image) -> Pixels:
        if max(picture.size) > MAX_ASPECT_RATIO * min(picture.size):
            raise ImageFault(
                f"{picture.width} × {picture.height} is too narrow; the sides may differ by at "
                f"most {MAX_ASPECT_RATIO} to 1"
            )
        size = self._resized_size(*picture.size)
        resized = _resized(picture, size, is_bilinear=self.interpolation == "bilinear")
        fill = (self.fill,) * len(picture.getbands())
        frame = Image.new(picture.mode, (self.width, self.height), fill)
        corner = self._offset(resized.width, self.width), self._offset(resized.height, self.height)
        frame.paste(resized, corner)
        return np.ascontiguousarray(np.atleast_3d(np.asarray(frame)).transpose(2, 0, 1))

    def _resized_size(self, width: int, height: int) -> tuple[int, int]:
        to_height, to_width = self.resized or (self.height, self.width)
        if self.resize_mode == "squash":
            return to_width, to_height
        if self.resize_mode == "shortest" and to_width == to_height:
            longer = int(to_width * max(width, height) / min(width, height))
            return (to_width, longer) if width <= height else (longer, to_height)
        choose = max if self.resize_mode == "longest" else min
        ratio = choose(width / to_width, height / to_height)
        return max(1, round(width / ratio)), max(1, round(height / ratio))

    def _offset(self, length: int, frame: int) -> int:
        """Where to paste to be centred. Each library rounds a crop and a padding in its own way."""
        if self.resized:
            return -((length - frame) // 2)
        return (frame - length) // 2 if length < frame else -round((length - frame) / 2)


def _resized(picture: Image.Image, size: tuple[int, int], *, is_bilinear: bool) -> Image.Image:
    """A large picture is resized with SIMD instructions, by the same filter with shorter weights.

    That is six times as fast, and changes a few pixels in a thousand by one grey level.
    """
    if picture.width * picture.height >= _LARGE_PIXELS:
        with suppress(ModuleNotFoundError):  # it has no wheel for Linux on ARM
            from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions, Resizer

            kind = FilterType.bilinear if is_bilinear else FilterType.catmull_rom
            options = ResizeOptions(ResizeAlg.convolution(kind))
            # Rows first, as in Pillow. The other order rounds a tenth of the pixels differently,
            # which takes an X-ray's vector to a cosine of 0.999.
            for step in ((size[0], picture.height), size):
                source, picture = picture, Image.new(picture.mode, step)
                Resizer().resize_pil(source, picture, options)
            return picture
    return picture.resize(
        size, Image.Resampling.BILINEAR if is_bilinear else Image.Resampling.BICUBIC
    )
