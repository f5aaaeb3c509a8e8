"""The sizes of pictures, for `audit`. A store does not record them, so the files are decoded."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.pool import decode_all
from lexiscope.jobs.images.tasks import decode_tasks
from lexiscope.jobs.images.worker import Request
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot


def picture_sizes(
    snapshot: Snapshot, dataset: str, image_ids: Sequence[str], reporter: Reporter
) -> list[list[int]]:
    """Each whole picture's width and height. They are 0 if its file has gone or changed."""
    sizes = []
    tasks = decode_tasks(snapshot, dataset, image_ids)
    with (
        reporter.progress("Reading the sizes of pictures", len(tasks)) as advance,
        closing(decode_all(tasks, Request("size"))) as outcomes,
    ):
        for _, outcome in outcomes:
            sizes.append(
                [0, 0]
                if isinstance(outcome, ImageFault)
                else outcome.pixels.view(np.int64).tolist()
            )
            advance(1)
    return sizes
