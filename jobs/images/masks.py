"""Finding the region that a mask marks, and measuring it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lexiscope.jobs.images.bit_depth import DEEP_GREY_MODES, check_finite
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.formats import Frame

Inside = NDArray[np.bool_]
_Values = NDArray[Any]

# As a share of the brightest value. Anything fainter in a JPEG or soft mask is an artefact.
_FAINTEST_LABEL = 1 / 8
_JPEG_BLOCK = 8
_MAX_LABELS = 32
_LUMA = (0.299, 0.587, 0.114)


class MaskFeatures(NamedTuple):
    area: int = 0
    perimeter: float = 0.0
    box_width: int = 0
    box_height: int = 0
    is_inverted: bool = False  # for a warning; it is not stored


def measure_mask(inside: NDArray[np.bool_]) -> MaskFeatures:
    if not inside.any():
        return MaskFeatures()
    left, top, right, bottom = bounding_box(inside, margin=0)
    box = inside[top:bottom, left:right]
    return MaskFeatures(int(box.sum()), _crofton_perimeter(box), right - left, bottom - top)


def _crofton_perimeter(inside: NDArray[np.bool_]) -> float:
    """From how often the lines of four directions cross the outline. Diagonals lie closer."""
    grid = np.pad(inside, 1)
    straight = (grid[1:] != grid[:-1]).sum() + (grid[:, 1:] != grid[:, :-1]).sum()
    diagonal = (grid[1:, 1:] != grid[:-1, :-1]).sum() + (grid[1:, :-1] != grid[:-1, 1:]).sum()
    return math.pi / 8 * float(straight + diagonal / math.sqrt(2))


class Region(NamedTuple):
    inside: Inside
    # The mask covers its whole border, so the colour there was taken as the background.
    is_inverted: bool = False


def mask_image(values: _Values) -> Image.Image:
    """Stored values as an image, unscaled: a label of 1 must not be rounded away."""
    if values.dtype == np.uint8:
        return Image.fromarray(values)
    colours = np.atleast_3d(values)[..., : 3 if values.shape[2:] >= (3,) else 1]
    return Image.fromarray(np.abs(colours.astype(np.float32)).max(axis=2))


def find_region(mask: Frame) -> Region:
    if mask.is_segmentation:
        return Region(np.asarray(mask.image))
    planes = _planes(mask.image)
    inside = _drawn(planes, mask.is_jpeg)
    if not _surrounds(inside):
        return Region(inside)
    # The background is not black, as with a dark mask on white, so it is what the border shows.
    distances = [np.abs(p.astype(np.float32) - float(np.median(_border(p)))) for p in planes]
    inside = _drawn(distances, mask.is_jpeg)
    # With a line drawn round the picture, the inverse would be the background.
    down, across = (side // 20 for side in inside.shape)
    within_line = inside[down : -down or None, across : -across or None]
    if _surrounds(inside) or _surrounds(within_line):
        raise ImageFault(
            "the mask covers the whole border, so its background is unclear; "
            "draw the region in white on black"
        )
    return Region(inside, is_inverted=True)


def looks_like_mask(picture: Image.Image) -> bool:
    """A mask has a few labels, or is only dark and bright except at its edges.

    Much black proves nothing: a slice of a head has as much, but little that is bright.
    """
    clearest = max(map(np.asarray, picture.split()), key=np.std)
    counts = np.trim_zeros(np.bincount(clearest.ravel()))
    if np.count_nonzero(counts) <= _MAX_LABELS:
        return True
    end = len(counts) // 8
    dark, grey, bright = (part.sum() for part in np.split(counts, [end, -2 * end]))
    return bool(grey <= min(dark, bright) and grey <= 0.15 * counts.sum())


def _planes(mask: Image.Image) -> list[_Values]:
    """A plane for each colour, with zero for the presumed background."""
    if mask.mode in ("L", *DEEP_GREY_MODES):
        check_finite(values := np.asarray(mask))
        return [np.abs(values)]
    if mask.mode == "P":
        return [_from_palette(mask)]
    mask.info.pop("transparency", None)
    colours = mask.convert("L" if mask.mode in ("1", "LA") else "RGB")
    planes: list[_Values] = [np.asarray(plane) for plane in colours.split()]
    if mask.mode in ("LA", "RGBA"):
        alpha = np.asarray(mask.getchannel("A"))
        if not alpha.all() and alpha.any():
            # Unless there is a shape in what can be seen, the transparency is the mask.
            seen = np.maximum.reduce(planes)[alpha > 0]
            if seen.all() or not seen.any():
                return [alpha]
    return planes


def _from_palette(mask: Image.Image) -> _Values:
    """How far each pixel's colour is from the background's; at least 1 for any other index."""
    indexes, colours = np.asarray(mask), np.zeros((256, 3), np.int16)
    palette = np.reshape(mask.getpalette() or [], (-1, 3))
    colours[: len(palette)] = palette
    # A program that only saves space orders the colours as it likes, and may put white first.
    commonest = np.bincount(_border(indexes)).argmax()
    background = commonest if colours[0].any() and not colours[commonest].any() else 0
    distances = np.abs(colours - colours[background]).max(axis=1).clip(1).astype(np.uint8)
    distances[background] = 0
    return np.asarray(distances[indexes])


def _drawn(planes: list[_Values], is_jpeg: bool) -> Inside:
    values = planes[0] if len(planes) == 1 else np.maximum.reduce(planes)
    inside: Inside = values > 0
    if not inside.any() or np.count_nonzero(values == values.max()) == np.count_nonzero(inside):
        return inside
    left, top, right, bottom = bounding_box(inside, _JPEG_BLOCK)
    box = np.s_[top:bottom, left:right]
    if not (is_jpeg or _has_ringing(values[box]) or _has_soft_edges(values[box])):
        return inside
    inside[box] = _to_half_height(values[box])
    if is_jpeg and len(planes) == 3:
        # JPEG keeps brightness in finer detail than colour, but a dark label may be lost in it.
        by_brightness = _to_half_height(np.dstack([plane[box] for plane in planes]) @ _LUMA)
        if np.count_nonzero(by_brightness != inside[box]) < np.count_nonzero(inside) / 5:
            inside[box] = by_brightness
    return inside


def _has_ringing(values: _Values) -> bool:
    """A mask that was once a JPEG has specks just above black, and just under white."""
    peak, is_speck = values.max(), values != np.roll(values, (1, 1), (0, 1))
    faint = (values > 0) & (values < _FAINTEST_LABEL * peak)
    dented = (values < peak) & (values > (1 - _FAINTEST_LABEL) * peak)
    return all(part.any() and is_speck[part].mean() > 0.5 for part in (faint, dented))


def _has_soft_edges(values: _Values) -> bool:
    """Labels meet in steps. A soft edge has pixels that lie between their two neighbours."""
    values = values.astype(np.float32)
    levels = np.unique(values[values > 0])
    if len(levels) <= 2 or (levels[-1] <= _MAX_LABELS and not (levels % 1).any()):
        return False
    between = outline = 0
    for grid in (values, values.T):
        steps = np.sign(np.diff(grid))
        between += int((steps[:, 1:] * steps[:, :-1] > 0).sum())
        outline += int(np.diff(grid > 0).sum())
    return between > outline / 5


def _to_half_height(values: _Values) -> Inside:
    """Blur and ringing leave an edge where it crosses half of its label's value."""
    from scipy import ndimage

    values = values.astype(np.float32)
    peak = values.max()
    inside: Inside = values >= peak / 2
    is_flat = ndimage.morphological_gradient(values, 5) <= values / 8
    fainter = is_flat & (values >= _FAINTEST_LABEL * peak) & (values < 0.6 * peak)
    if fainter.any():
        label = ndimage.maximum_filter(values * fainter, 4 * _JPEG_BLOCK + 1)
        inside |= ndimage.binary_opening((label > 0) & (values >= label / 2))
    return inside


def _border(values: _Values) -> _Values:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def _surrounds(inside: Inside) -> bool:
    """Most of the border is enough, as a dark region on white may touch it."""
    return bool(inside[[0, 0, -1, -1], [0, -1, 0, -1]].all() and _border(inside).mean() > 0.75)


def bounding_box(inside: Inside, margin: int) -> tuple[int, int, int, int]:
    """Left, top, right and bottom; the last two are one past the end."""
    rows, columns = np.flatnonzero(inside.any(axis=1)), np.flatnonzero(inside.any(axis=0))
    height, width = inside.shape
    return (
        max(int(columns[0]) - margin, 0),
        max(int(rows[0]) - margin, 0),
        min(int(columns[-1]) + 1 + margin, width),
        min(int(rows[-1]) + 1 + margin, height),
    )
