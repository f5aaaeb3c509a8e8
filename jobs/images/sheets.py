"""A sheet of captioned pictures, as a PNG file."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from lexiscope.store.common.files import replacing
from lexiscope.store.common.reporting import printable

_MIN_COLUMNS = 8
_MIN_SIDE = 160
GAP, LINE = 8, 16
_PAPER, _TOGETHER, _INK, _FAILED = "#e8e8e8", "#b9d3f0", "#111111", "#9c1c1c"

Shown = Image.Image | str  # a picture, or why it cannot be shown


class Tile(NamedTuple):
    shown: Shown
    caption: Sequence[str]  # its lines


def write_sheet(title: str, groups: Sequence[Sequence[Tile]], path: Path) -> None:
    """The tiles of a group stand side by side, on a coloured band."""
    import matplotlib  # for its font
    from PIL import ImageDraw, ImageFont

    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12)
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
                (left - 2, top - 2, left + width + band, top + down - GAP + 1), _TOGETHER
            )
        if isinstance(shown, str):
            draw.rectangle((left, top, left + width - 1, top + height - 1), _FAILED)
            reason = textwrap.wrap(printable(shown), width // 8, max_lines=height // LINE - 1)
            draw.multiline_text((left + GAP, top + GAP), "\n".join(reason), "white", font)
        else:
            sheet.paste(shown, (left, top))
        for line, text in enumerate(caption):
            draw.text((left, top + height + line * LINE), fitted(text), _INK, font)
    with replacing(path, binary=True) as stream:
        sheet.save(stream, "PNG")


def _places(groups: Sequence[Sequence[Tile]], columns: int) -> Iterator[tuple[int, int]]:
    """Each tile's place in reading order, and how far its band reaches to the right, if at all."""
    place = 0
    for group in groups:
        if place % columns + len(group) > columns:
            place += -place % columns
        bands = [GAP] * (len(group) - 1) + [int(len(group) > 1)]
        yield from enumerate(bands, start=place)
        place += len(group)
