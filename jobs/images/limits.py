"""What is refused from a file's header, before any decoding. docs/inputs.md states these."""

from lexiscope.jobs.images.inputs import ImageFault

MAX_PIXELS = 150_000_000
MAX_FRAMES = 20_000


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ImageFault(f"{width} × {height} is more than the limit of {MAX_PIXELS:,} pixels")


def frame_index(frame: int | None, frames: int, *, is_mask: bool) -> int:
    """Where a catalogued frame is in a file of `frames`. A mask of one frame serves them all."""
    if frames > MAX_FRAMES:
        raise ImageFault(f"has more than the limit of {MAX_FRAMES:,} frames")
    if frames == 1 and (frame is None or is_mask):
        return 0
    if frame is None:
        remedy = ", and its image has one" if is_mask else "; `add` lists them, by file ending"
        raise ImageFault(f"has {frames:,} frames{remedy}")
    if frame > frames:
        raise ImageFault(f"has no frame {frame:,}; its last is {frames:,}")
    return frame - 1
