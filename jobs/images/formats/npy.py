"""An item of an `.npz` file: height × width, height × width × colours, or a stack of frames."""

import io

import numpy as np
from PIL import Image

from lexiscope.jobs.images.bit_depth import stretched
from lexiscope.jobs.images.faults import ImageFault, check_pixels, frame_index
from lexiscope.jobs.images.formats import Format, Frame
from lexiscope.jobs.images.masks import mask_image

_MAX_CHANNELS = 4


def count_frames(shape: tuple[int, ...]) -> int:
    """Refuse a shape that is not clearly one picture or a stack of pictures."""
    if len(shape) == 2 or (len(shape) == 3 and shape[2] <= _MAX_CHANNELS):
        return 1
    if len(shape) == 3 and shape[0] > _MAX_CHANNELS:
        return shape[0]
    raise ImageFault(
        f"an array of shape {shape} is not height × width, height × width × colours, or "
        "frames × height × width"
    )


def _read_frame(content: bytes, frame: int | None, is_mask: bool) -> Frame:
    values = np.load(io.BytesIO(content), allow_pickle=False)
    frames = count_frames(values.shape)
    index = frame_index(frame, frames, is_mask=is_mask)
    values = values[index] if frames > 1 else values
    check_pixels(values.shape[1], values.shape[0])
    channels = np.atleast_3d(values)
    values = channels[..., 0] if channels.shape[2] < 3 else channels[..., :3]
    if is_mask:
        # An array's second channel is another label, and never transparency.
        return Frame(mask_image(channels[..., :3].max(axis=2)), frames)
    if values.dtype == np.uint8:
        return Frame(Image.fromarray(values), frames)
    if values.ndim == 3 or values.dtype.kind not in "biuf":
        raise ImageFault(
            f"an array of {values.dtype}; save a colour image as uint8, and a grey one as numbers"
        )
    return Frame(stretched(values), frames)


# These files exist only inside an .npz source, so `add` does not look for them by name or ending.
FORMAT = Format([], [], lambda start: start.startswith(b"\x93NUMPY"), _read_frame)
