"""A sample of a dataset exactly as a model will see it. No model is loaded."""

import math
import textwrap
from contextlib import closing
from itertools import zip_longest
from pathlib import Path

import matplotlib
import numpy as np
import pyarrow.compute as pc
from PIL import Image, ImageDraw, ImageFont

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.framing import Framing, as_picture
from lexiscope.jobs.images.pool import decode_all, default_workers
from lexiscope.jobs.ingest.catalogue.rows import Row, decode_tasks
from lexiscope.jobs.io import paths
from lexiscope.store.catalogue import read_images
from lexiscope.store.common.files import replacing
from lexiscope.store.common.reporting import Reporter, printable
from lexiscope.store.models import USUAL_PREPROCESSING, stored_models
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import NO_FILE

_MIN_COLUMNS = 8
_MIN_SIDE = 160
GAP, LINE = 8, 16
_PAPER, _INK, _FAILED = "#e8e8e8", "#111111", "#9c1c1c"

Tile = tuple[Row, Image.Image | str]  # with its picture, or why that cannot be shown


def write_preview(
    snapshot: Snapshot, dataset: str, source: str, count: int, path: Path, reporter: Reporter
) -> None:
    """Draw images of one source, framed for the store's first model or else the default ones."""
    model = next(iter(stored_models(snapshot).values()), None)
    framing = Framing.for_model(model.preprocessing if model else USUAL_PREPROCESSING)
    columns = ["image_id", "source", "path", "split", "label", "frame", "fingerprint"]
    images = read_images(snapshot, dataset, columns)
    rows = images.filter(pc.field("source") == paths.absolute(source)).to_pylist()
    chosen = sorted(_varied(rows, count), key=lambda row: row["image_id"])
    tasks = decode_tasks(snapshot, dataset, [row["image_id"] for row in chosen])
    tiles = []
    with (
        reporter.progress("Drawing the preview", len(tasks)) as advance,
        closing(decode_all(tasks, framing, default_workers())) as outcomes,
    ):
        for row, (_, outcome) in zip(chosen, outcomes, strict=True):
            if row["fingerprint"] == NO_FILE:
                outcome = ImageFault("only its vector was imported")
            shown = outcome.reason if isinstance(outcome, ImageFault) else as_picture(outcome)
            tiles.append((row, shown))
            advance(1)
    model_name = model.model if model else "the default models"
    title = f"{dataset}: {len(tiles):,} of {len(rows):,} images, as given to {model_name}"
    _write_sheet(title, tiles, framing, path)


def _varied(rows: list[Row], count: int) -> list[Row]:
    """Take each split, label and file type in turn, and a file's further frames last."""
    kinds: dict[object, list[Row]] = {}
    files: set[str] = set()
    later = []
    for position in np.random.default_rng(0).permutation(len(rows)):
        row = rows[position]
        if row["frame"] and row["path"] in files:
            later.append(row)
            continue
        files.add(row["path"])
        ending = paths.ending(row["path"])
        kind = (row["split"], row["label"], ending if ending[1:].isalpha() else "")
        kinds.setdefault(kind, []).append(row)
    turns = zip_longest(*(alike[:count] for alike in kinds.values()))
    return ([row for turn in turns for row in turn if row] + later)[:count]


def _write_sheet(title: str, tiles: list[Tile], framing: Framing, path: Path) -> None:
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12)
    width, height = max(framing.width, _MIN_SIDE), max(framing.height, _MIN_SIDE)
    columns = max(_MIN_COLUMNS, math.isqrt(len(tiles)))
    across, down = width + GAP, height + 2 * LINE + GAP
    rows = math.ceil(len(tiles) / columns)
    sheet = Image.new("RGB", (GAP + columns * across, 2 * LINE + rows * down), _PAPER)
    draw = ImageDraw.Draw(sheet)
    draw.text((GAP, GAP), printable(title), _INK, font)

    def fitted(text: str) -> str:
        """Keep the end, which is where ids differ."""
        text = printable(text)[-200:]
        while font.getlength(text) > width:
            text = "…" + text[2:]
        return text

    for number, (row, shown) in enumerate(tiles):
        left, top = GAP + number % columns * across, 2 * LINE + number // columns * down
        if isinstance(shown, str):
            draw.rectangle((left, top, left + width - 1, top + height - 1), _FAILED)
            lines = textwrap.wrap(printable(shown), width // 8, max_lines=height // LINE - 1)
            draw.multiline_text((left + GAP, top + GAP), "\n".join(lines), "white", font)
        else:
            sheet.paste(shown, (left, top))
        about = " · ".join(filter(None, (row["split"], row["label"])))
        for line, text in enumerate((row["image_id"], about)):
            draw.text((left, top + height + line * LINE), fitted(text), _INK, font)
    with replacing(path, binary=True) as stream:
        sheet.save(stream, "PNG")
