"""A sample of a dataset exactly as a model will see it. No model is loaded."""

from contextlib import closing
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from PIL.Image import Image

from lexiscope.jobs.images.framing import Framing, as_picture
from lexiscope.jobs.images.inputs import ImageFault
from lexiscope.jobs.images.pool import decode_all, default_workers
from lexiscope.jobs.ingest.catalogue import decode_tasks
from lexiscope.jobs.ingest.listing import Row
from lexiscope.jobs.io import paths
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.models import USUAL_PREPROCESSING, stored_models
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import IMAGES, NO_FILE


class Tile(NamedTuple):
    image_id: str
    split: str | None
    label: str | None
    shown: Image | str  # or why it cannot be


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
