"""Dropping the vectors that a store of format 1 or 2 may hold of misread pictures.

Raising the decoder's version would embed every image again, although most were read correctly.
"""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.embed.masks import HAS_MASKS
from lexiscope.jobs.embed.plan import Unreadable
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.pool import decode_all
from lexiscope.jobs.images.tasks import TASK_COLUMNS, iterate, tasks_of
from lexiscope.jobs.images.worker import Request
from lexiscope.store import tables
from lexiscope.store.catalogue import read_headers, read_images, read_mask_features
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.models import stored_models
from lexiscope.store.runs import save_step_state, step_state
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.upkeep.migration import old_image_keys
from lexiscope.store.upkeep.purging import keep_vectors
from lexiscope.store.vectors import IMAGE_AXIS, imported_keys
from lexiscope.store.writer import Writer

_STEP = "unchecked image keys"
_MAY_BE_MISREAD = r"(?i)\.(tiff?|jp2)$"  # and DICOM


def drop_outdated(writer: Writer, unreadable: Unreadable, workers: int) -> None:
    """An image that cannot be read keeps its vector, and is checked once it can."""
    snapshot, reporter = writer.snapshot, writer.reporter
    waiting = step_state(snapshot, _STEP)
    if waiting is None:
        waiting = old_image_keys(snapshot)
    if not waiting:
        return
    waiting = np.intersect1d(waiting, IMAGE_AXIS.embedded_keys(snapshot))
    rows = read_images(snapshot, columns=["dataset", "image_id", "fingerprint", *TASK_COLUMNS])
    key = pc.field("image_key")
    has_file = pc.field("fingerprint") != tables.NO_FILE
    rows = unreadable.readable(rows.filter(key.isin(waiting) & has_file))
    outdated = _outdated(snapshot, rows, workers, reporter)
    with writer.transaction("embed") as transaction:
        unchecked = np.setdiff1d(waiting, rows["image_key"].to_numpy())
        save_step_state(transaction, _STEP, unchecked.tolist())
        if not outdated:
            return
        transaction.delete(tables.MASK_FEATURES, key.isin(outdated))
        dropped = np.setdiff1d(outdated, imported_keys(snapshot))
        for model in stored_models(snapshot):
            kept = np.setdiff1d(IMAGE_AXIS.embedded_keys(snapshot, model), dropped)
            keep_vectors(transaction, model, kept)
    reporter.note(
        f"To be embedded again, as an earlier release may have misread them: "
        f"{counted(len(dropped), 'image')}"
    )


def _outdated(snapshot: Snapshot, rows: pa.Table, workers: int, reporter: Reporter) -> list[int]:
    """The keys of files of a kind that is now read differently, or whose mask features differ."""
    dicom = read_headers(snapshot).filter(pc.field("is_dicom"))["path"].combine_chunks()
    path = pc.field("path")
    is_suspect = path.isin(dicom) | pc.match_substring_regex(path, _MAY_BE_MISREAD)
    outdated = set(rows.filter(is_suspect)["image_key"].to_pylist())
    masked = rows.filter(~is_suspect & HAS_MASKS)
    features = read_mask_features(snapshot)
    stored = {key: tuple(values) for key, *values in iterate(features, features.column_names)}
    with (
        reporter.progress("Checking masks", len(masked)) as advance,
        closing(decode_all(tasks_of(masked), Request("mask features"), workers)) as outcomes,
    ):
        for task, now in outcomes:
            if isinstance(now, ImageFault) or now.features[:4] != stored.get(task.image_key):
                outdated.add(task.image_key)
            advance(1)
    return sorted(outdated)
