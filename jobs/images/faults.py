"""Why an image cannot be used, and the size limits, which docs/reference/inputs.md states."""

MAX_PIXELS = 150_000_000
MAX_FRAMES = 20_000

NOT_FOUND, BROKEN_LINK, CANNOT_READ = "file not found", "broken link", "cannot be read"


class ImageFault(Exception):
    """One image cannot be used. A transient fault may be gone by the next run."""

    def __init__(self, reason: str, *, transient: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.transient = transient

    @property
    def is_unreadable(self) -> bool:
        signs = NOT_FOUND, BROKEN_LINK, CANNOT_READ
        return self.transient and any(sign in self.reason for sign in signs)

    def without_traceback(self) -> "ImageFault":
        """A copy that is light enough to keep for each of a million files."""
        return ImageFault(self.reason, transient=self.transient)


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ImageFault(f"{width} × {height} is more than the limit of {MAX_PIXELS:,} pixels")


def frame_index(frame: int | None, frames: int, *, is_mask: bool) -> int:
    """The index of a frame that is counted from 1. A mask of one frame serves all frames."""
    if frames > MAX_FRAMES:
        raise ImageFault(f"has more than the limit of {MAX_FRAMES:,} frames")
    if frames == 1 and (frame is None or is_mask):
        return 0
    if frame is None:
        remedy = ", and its image has one" if is_mask else "; check its ending and run `add` again"
        raise ImageFault(f"has {frames:,} frames{remedy}")
    if frame > frames:
        raise ImageFault(f"has no frame {frame:,}; its last is {frames:,}")
    return frame - 1
