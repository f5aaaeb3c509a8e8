"""Drawing a preview as one picture. Each tile has the model's own pixels, unscaled."""

import math
import textwrap
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont

from lexiscope.console import printable
from lexiscope.jobs.ingest.preview import Preview
from lexiscope.store.common.errors import UsageError
from lexiscope.store.common.files import check_target, replacing

MAX_TILES = 1000
_MIN_COLUMNS = 8
_MIN_SIDE = 160
GAP, LINE = 8, 16
_PAPER, _INK, _FAILED = "#e8e8e8", "#111111", "#9c1c1c"


def check_sheet(path: Path, count: int, source: str) -> None:
    if path.suffix.lower() != ".png":
        raise UsageError(f"--preview takes a .png file, not {path}")
    if not 1 <= count <= MAX_TILES:
        raise UsageError(f"--preview-count must be from 1 to {MAX_TILES:,}, not {count}")
    if path.resolve().is_relative_to(Path(source).expanduser().resolve()):
        raise UsageError(
            f"{path} is inside the source, and the next `add` would take it for a scan"
        )
    check_target(path)


def write_sheet(preview: Preview, path: Path) -> None:
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12)
    width, height = (max(side, _MIN_SIDE) for side in preview.size)
    columns = max(_MIN_COLUMNS, math.isqrt(len(preview.tiles)))
    across, down = width + GAP, height + 2 * LINE + GAP
    rows = math.ceil(len(preview.tiles) / columns)
    sheet = Image.new("RGB", (GAP + columns * across, 2 * LINE + rows * down), _PAPER)
    draw = ImageDraw.Draw(sheet)
    draw.text((GAP, GAP), printable(preview.title), _INK, font)

    def fitted(text: str) -> str:
        """The end of an id tells the most."""
        text = printable(text)[-200:]
        while font.getlength(text) > width:
            text = "…" + text[2:]
        return text

    for number, tile in enumerate(preview.tiles):
        left, top = GAP + number % columns * across, 2 * LINE + number // columns * down
        if isinstance(tile.shown, str):
            draw.rectangle((left, top, left + width - 1, top + height - 1), _FAILED)
            lines = textwrap.wrap(printable(tile.shown), width // 8, max_lines=height // LINE - 1)
            draw.multiline_text((left + GAP, top + GAP), "\n".join(lines), "white", font)
        else:
            sheet.paste(tile.shown, (left, top))
        about = " · ".join(filter(None, (tile.split, tile.label)))
        for line, text in enumerate((tile.image_id, about)):
            draw.text((left, top + height + line * LINE), fitted(text), _INK, font)
    with replacing(path, binary=True) as stream:
        sheet.save(stream, "PNG")
