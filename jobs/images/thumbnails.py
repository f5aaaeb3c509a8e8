"""Small pictures of what the model saw, decoded from the same bytes that it embedded."""

from collections.abc import Sequence
from contextlib import closing

from PIL import Image

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.framing import Framing, as_picture
from lexiscope.jobs.images.pool import decode_all, default_workers
from lexiscope.jobs.ingest.catalogue.rows import decode_tasks
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.models import ModelIdentity
from lexiscope.store.snapshot import Snapshot

_SIDE = 192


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
    image_ids = sorted(image_ids)  # an .npz file is slow to read backwards
    tasks = decode_tasks(snapshot, dataset, image_ids)
    pictures = {}
    framing = Framing.for_model(model.preprocessing)
    with (
        reporter.progress("Making thumbnails", len(tasks)) as advance,
        closing(decode_all(tasks, framing, default_workers())) as outcomes,
    ):
        for image_id, (_, pixels) in zip(image_ids, outcomes, strict=True):
            if not isinstance(pixels, ImageFault):
                pictures[image_id] = as_picture(pixels)
                pictures[image_id].thumbnail((_SIDE, _SIDE), Image.Resampling.LANCZOS)
            advance(1)
    return pictures
