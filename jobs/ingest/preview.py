"""A sample of a dataset exactly as a model will see it. No model is loaded."""

import math
import textwrap
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
import pyarrow.compute as pc
from PIL import Image, ImageDraw, ImageFont

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.framing import Framing, as_picture
from lexiscope.jobs.images.pool import decode_all, default_workers
from lexiscope.jobs.ingest.catalogue.rows import Row, decode_tasks
from lexiscope.jobs.io import paths
from lexiscope.store.common.files import replacing
from lexiscope.store.common.reporting import Reporter, printable
from lexiscope.store.models import USUAL_PREPROCESSING, stored_models
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import IMAGES, NO_FILE

_MIN_COLUMNS = 8
_MIN_SIDE = 160
GAP, LINE = 8, 16
_PAPER, _INK, _FAILED = "#e8e8e8", "#111111", "#9c1c1c"


class Tile(NamedTuple):
    image_id: str
    split: str | None
    label: str | None
    shown: Image.Image | str  # or why it cannot be


class Preview(NamedTuple):
    title: str
    size: tuple[int, int]
    tiles: list[Tile]


def make_preview(
    snapshot: Snapshot, dataset: str, source: str, count: int, reporter: Reporter
) -> Preview:
    """Of one source, for the store's first model or else for the default ones."""
    model = next(iter(stored_models(snapshot).values()), None)
    framing = Framing.for_model(model.preprocessing if model else USUAL_PREPROCESSING)
    columns = ["image_id", "source", "path", "split", "label", "frame", "fingerprint"]
    rows = (
        snapshot.read(IMAGES, dataset, columns)
        .filter(pc.field("source") == paths.absolute(source))
        .to_pylist()
    )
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
            tiles.append(Tile(row["image_id"], row["split"], row["label"], shown))
            advance(1)
    seer = model.model if model else "the default models"
    title = f"{dataset}: {len(tiles):,} of {len(rows):,} images, as given to {seer}"
    return Preview(title, (framing.width, framing.height), tiles)


def _varied(rows: list[Row], count: int) -> list[Row]:
    """Each split, label and file type in turn, and every file before any file's second frame."""
    kinds: dict[object, list[Row]] = {}
    files: set[str] = set()
    later = []
    for place in np.random.default_rng(0).permutation(len(rows)):
        row = rows[place]
        if row["frame"] and row["path"] in files:
            later.append(row)
            continue
        files.add(row["path"])
        ending = paths.ending(row["path"])
        kind = (row["split"], row["label"], ending if ending[1:].isalpha() else "")
        kinds.setdefault(kind, []).append(row)
    turns = zip_longest(*(own[:count] for own in kinds.values()))
    return ([row for turn in turns for row in turn if row] + later)[:count]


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
