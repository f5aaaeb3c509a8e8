"""What the reader of any format returns."""

from typing import NamedTuple

from PIL import Image


class Opened(NamedTuple):
    image: Image.Image
    frames: int  # of the whole file
    orientation: int | None = None
    pixel_aspect: float = 1.0  # a pixel's height over its width
    is_jpeg: bool = False
    is_segmentation: bool = False  # then the image is true exactly where it is inside
