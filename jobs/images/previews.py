"""Pictures of exactly what a model sees, for people to look at. No model is loaded."""

import io
from collections.abc import Sequence
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.framing import Framing
from lexiscope.jobs.images.pool import Decoders, Outcome, decode_all, default_workers
from lexiscope.jobs.images.sheets import Shown, Tile, notice, write_sheet
from lexiscope.jobs.images.tasks import TASK_COLUMNS, tasks_of
from lexiscope.jobs.images.worker import Request
from lexiscope.jobs.io import paths
from lexiscope.store.catalogue import read_images
from lexiscope.store.common.reporting import Advance, Reporter
from lexiscope.store.models import USUAL_PREPROCESSING, ModelIdentity, stored_models
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import NO_FILE

_THUMBNAIL_SIDE = 192
_DECODERS_ON_DEMAND = 4
_PICTURE_COLUMNS = (*TASK_COLUMNS, "fingerprint")
_HAS_FILE = (pc.field("fingerprint") != NO_FILE) | pc.field("fingerprint").is_null()
_NO_FILE = "only its vector was imported"

_Row = dict[str, Any]


def thumbnails(
    snapshot: Snapshot,
    model: ModelIdentity,
    dataset: str,
    image_ids: Sequence[str],
    reporter: Reporter,
) -> dict[str, Image.Image]:
    """By id. A file that has gone or changed has none. Only pixels are kept, never metadata."""
    framing, small = Framing.for_model(model.preprocessing), {}
    with reporter.progress("Making thumbnails", len(image_ids)) as advance:
        for image_id, shown in pictures(snapshot, dataset, image_ids, framing, advance).items():
            if not isinstance(shown, str):
                shown.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.LANCZOS)
                small[image_id] = shown
    return small


def write_preview(
    snapshot: Snapshot, dataset: str, source: str, count: int, path: Path, reporter: Reporter
) -> None:
    """Draw images of one source, framed for the store's first model or else the default ones."""
    model = next(iter(stored_models(snapshot).values()), None)
    framing = Framing.for_model(model.preprocessing if model else USUAL_PREPROCESSING)
    columns = ["image_id", "source", "path", "split", "label", "frame", "volume", "slice"]
    images = read_images(snapshot, dataset, columns)
    rows = images.filter(pc.field("source") == source).to_pylist()
    chosen = sorted(_varied(rows, count), key=_reading_order)
    with reporter.progress("Drawing the preview", len(chosen)) as advance:
        shown = pictures(snapshot, dataset, [row["image_id"] for row in chosen], framing, advance)
    tiles = [[Tile(shown[row["image_id"]], caption(row))] for row in chosen]
    model_name = model.model if model else "the default models"
    title = f"{dataset}: {len(tiles):,} of {len(rows):,} images, as given to {model_name}"
    write_sheet(title, tiles, path)


def caption(row: _Row) -> list[str]:
    place = row.get("slice") and f"slice {row['slice']}"
    return [row["image_id"], " · ".join(filter(None, (row.get("split"), row.get("label"), place)))]


def _reading_order(row: _Row) -> tuple[str, str, int, str]:
    """By id, except that the slices of a volume follow in their order in space."""
    folder = row["image_id"].rpartition("/")[0]
    return folder, row["volume"] or row["image_id"], row["slice"] or 0, row["image_id"]


def pictures(
    snapshot: Snapshot, dataset: str, image_ids: Sequence[str], framing: Framing, advance: Advance
) -> dict[str, Shown]:
    """By id."""
    rows = read_images(snapshot, dataset, ["image_id", *_PICTURE_COLUMNS])
    rows = rows.filter(pc.field("image_id").isin(pa.array(image_ids, pa.string())))
    rows = rows.sort_by("image_id")  # an .npz file is slow to read backwards
    shown: dict[str, Shown] = dict.fromkeys(image_ids, _NO_FILE)
    rows = rows.filter(_HAS_FILE)
    advance(len(shown) - len(rows))
    with closing(decode_all(tasks_of(rows), Request("pixels", framing))) as outcomes:
        for image_id, (_, outcome) in zip(rows["image_id"].to_pylist(), outcomes, strict=True):
            shown[image_id] = _as_picture(outcome)
            advance(1)
    return shown


class PictureSource:
    """One picture at a time, on demand, by its place among `image_ids`."""

    def __init__(
        self, snapshot: Snapshot, model: ModelIdentity, dataset: str, image_ids: pa.ChunkedArray
    ) -> None:
        rows = read_images(snapshot, dataset, ["image_id", *_PICTURE_COLUMNS])
        self._rows = rows.take(pc.index_in(image_ids, rows["image_id"].combine_chunks()))
        request = Request("pixels", Framing.for_model(model.preprocessing))
        self._decoders = Decoders(request, min(default_workers(), _DECODERS_ON_DEMAND))

    def png(self, number: int) -> bytes:
        if number >= len(self._rows):
            raise IndexError(number)
        decoded = self._decoders.decode(
            list(tasks_of(self._rows.slice(number, 1).filter(_HAS_FILE)))
        )
        shown = _as_picture(decoded[0][1]) if decoded else _NO_FILE
        stream = io.BytesIO()
        (notice(shown) if isinstance(shown, str) else shown).save(stream, "PNG", compress_level=1)
        return stream.getvalue()

    def close(self) -> None:
        self._decoders.close()


def _as_picture(outcome: Outcome) -> Shown:
    if isinstance(outcome, ImageFault):
        return outcome.reason
    planes = [Image.fromarray(plane) for plane in outcome.pixels]
    return Image.merge("L" if len(planes) == 1 else "RGB", planes)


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
