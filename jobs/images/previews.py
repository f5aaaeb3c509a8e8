"""Pictures of exactly what a model sees, for `add --preview` and reports. No model is loaded."""

import math
import textwrap
from collections.abc import Sequence
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from PIL import Image

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.framing import Framing
from lexiscope.jobs.images.pool import decode_all
from lexiscope.jobs.images.tasks import decode_tasks
from lexiscope.jobs.images.worker import Request
from lexiscope.jobs.io import paths
from lexiscope.store.catalogue import read_images
from lexiscope.store.common.files import replacing
from lexiscope.store.common.reporting import Advance, Reporter, printable
from lexiscope.store.models import USUAL_PREPROCESSING, ModelIdentity, stored_models
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import NO_FILE

_MIN_COLUMNS = 8
_MIN_SIDE = 160
GAP, LINE = 8, 16
_PAPER, _INK, _FAILED = "#e8e8e8", "#111111", "#9c1c1c"
_THUMBNAIL_SIDE = 192

_Row = dict[str, Any]
_Shown = Image.Image | str  # a picture, or why it cannot be shown


def thumbnails(
    snapshot: Snapshot,
    model: ModelIdentity,
    dataset: str,
    image_ids: Sequence[str],
    reporter: Reporter,
) -> dict[str, Image.Image]:
    """By id. A file that has gone or changed has none. Only pixels are kept, never metadata."""
    if not image_ids:
        return {}
    framing, pictures = Framing.for_model(model.preprocessing), {}
    with reporter.progress("Making thumbnails", len(image_ids)) as advance:
        for image_id, shown in _decode(snapshot, dataset, image_ids, framing, advance).items():
            if not isinstance(shown, str):
                shown.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.LANCZOS)
                pictures[image_id] = shown
    return pictures


def write_preview(
    snapshot: Snapshot, dataset: str, source: str, count: int, path: Path, reporter: Reporter
) -> None:
    """Draw images of one source, framed for the store's first model or else the default ones."""
    model = next(iter(stored_models(snapshot).values()), None)
    framing = Framing.for_model(model.preprocessing if model else USUAL_PREPROCESSING)
    columns = ["image_id", "source", "path", "split", "label", "frame", "fingerprint"]
    images = read_images(snapshot, dataset, [*columns, "volume", "slice"])
    rows = images.filter(pc.field("source") == source).to_pylist()
    chosen = {row["image_id"]: row for row in _varied(rows, count)}
    with reporter.progress("Drawing the preview", len(chosen)) as advance:
        pictures = _decode(snapshot, dataset, list(chosen), framing, advance)
    tiles = [
        (row, "only its vector was imported" if row["fingerprint"] == NO_FILE else pictures[name])
        for name, row in sorted(chosen.items(), key=lambda item: _reading_order(item[1]))
    ]
    model_name = model.model if model else "the default models"
    title = f"{dataset}: {len(tiles):,} of {len(rows):,} images, as given to {model_name}"
    _write_sheet(title, tiles, framing, path)


def _reading_order(row: _Row) -> tuple[str, str, int, str]:
    """By id, except that the slices of a volume follow in their order in space."""
    folder = row["image_id"].rpartition("/")[0]
    return folder, row["volume"] or row["image_id"], row["slice"] or 0, row["image_id"]


def _decode(
    snapshot: Snapshot, dataset: str, image_ids: Sequence[str], framing: Framing, advance: Advance
) -> dict[str, _Shown]:
    image_ids = sorted(image_ids)  # an .npz file is slow to read backwards
    tasks = decode_tasks(snapshot, dataset, image_ids)
    shown: dict[str, _Shown] = {}
    with closing(decode_all(tasks, Request("pixels", framing))) as outcomes:
        for image_id, (_, outcome) in zip(image_ids, outcomes, strict=True):
            if isinstance(outcome, ImageFault):
                shown[image_id] = outcome.reason
            else:
                planes = [Image.fromarray(plane) for plane in outcome.pixels]
                shown[image_id] = Image.merge("L" if len(planes) == 1 else "RGB", planes)
            advance(1)
    return shown


def _varied(rows: list[_Row], count: int) -> list[_Row]:
    """Take each split, label and file type in turn, and a file's further frames last."""
    kinds: dict[object, list[_Row]] = {}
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


def _write_sheet(
    title: str, tiles: list[tuple[_Row, _Shown]], framing: Framing, path: Path
) -> None:
    import matplotlib  # for its font
    from PIL import ImageDraw, ImageFont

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
        place = row["slice"] and f"slice {row['slice']}"
        about = " · ".join(filter(None, (row["split"], row["label"], place)))
        for line, text in enumerate((row["image_id"], about)):
            draw.text((left, top + height + line * LINE), fitted(text), _INK, font)
    with replacing(path, binary=True) as stream:
        sheet.save(stream, "PNG")
