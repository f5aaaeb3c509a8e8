"""A sheet of captioned pictures, as a PNG file."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from lexiscope.store.common.files import replacing
from lexiscope.store.common.reporting import printable

_MIN_COLUMNS = 8
_MIN_SIDE = 160
GAP, LINE = 8, 16
_PAPER, _INK, _FAILED = "#e8e8e8", "#111111", "#9c1c1c"
_BANDS = ("#b9d3f0", "#f3dca6")

Shown = Image.Image | str  # a picture, or why it cannot be shown


class Tile(NamedTuple):
    shown: Shown
    caption: Sequence[str]  # its lines


def write_sheet(title: str, groups: Sequence[Sequence[Tile]], path: Path) -> None:
    """The tiles of a group stand side by side, on a coloured band."""
    font = _font()
    tiles = [tile for group in groups for tile in group]
    sizes = [tile.shown.size for tile in tiles if not isinstance(tile.shown, str)]
    width, height = map(max, zip((_MIN_SIDE, _MIN_SIDE), *sizes, strict=True))
    lines = max((len(tile.caption) for tile in tiles), default=0)
    across, down = width + GAP, height + lines * LINE + GAP
    columns = max(_MIN_COLUMNS, math.isqrt(len(tiles)))
    places = list(_places(groups, columns))
    rows = places[-1][0] // columns + 1 if places else 0
    sheet = Image.new("RGB", (GAP + columns * across, 2 * LINE + rows * down), _PAPER)
    draw = ImageDraw.Draw(sheet)
    draw.text((GAP, GAP), printable(title), _INK, font)

    def fitted(text: str) -> str:
        """Keep the end, which is where ids differ."""
        text = printable(text)[-200:]
        while font.getlength(text) > width:
            text = "…" + text[2:]
        return text

    for (place, band), (shown, caption) in zip(places, tiles, strict=True):
        left, top = GAP + place % columns * across, 2 * LINE + place // columns * down
        if band:
            draw.rectangle(
                (left - GAP // 2, top - 2, left + across - GAP // 2, top + down - GAP), band
            )
        sheet.paste(notice(shown, width, height) if isinstance(shown, str) else shown, (left, top))
        for line, text in enumerate(caption):
            draw.text((left, top + height + line * LINE), fitted(text), _INK, font)
    with replacing(path, binary=True) as stream:
        sheet.save(stream, "PNG")


def notice(reason: str, width: int = _MIN_SIDE, height: int = _MIN_SIDE) -> Image.Image:
    """It stands in for a picture that cannot be shown."""
    tile = Image.new("RGB", (width, height), _FAILED)
    lines = textwrap.wrap(printable(reason), width // 8, max_lines=height // LINE - 1)
    ImageDraw.Draw(tile).multiline_text((GAP, GAP), "\n".join(lines), "white", _font())
    return tile


def _font() -> ImageFont.FreeTypeFont:
    import matplotlib  # slow to import, and needed only for its font

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12)


def _places(groups: Sequence[Sequence[Tile]], columns: int) -> Iterator[tuple[int, str | None]]:
    """Each tile's place in reading order, and the colour of its band if it has one."""
    place, bands = 0, cycle(_BANDS)
    for group in groups:
        if place % columns + len(group) > columns:
            place += -place % columns
        band = next(bands) if len(group) > 1 else None
        yield from enumerate([band] * len(group), start=place)
        place += len(group)
