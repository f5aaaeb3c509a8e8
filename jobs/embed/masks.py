"""Measuring the masks of embedded images. This needs no model, and serves every model."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.descriptors.builtin_sets import add_shape_set
from lexiscope.jobs.embed.plan import Unreadable
from lexiscope.jobs.images.pool import DecodeTask, decode_all
from lexiscope.jobs.images.tasks import TASK_COLUMNS, save_outcomes, tasks_of
from lexiscope.jobs.images.worker import Decoded, Request
from lexiscope.store.catalogue import keys_with_mask_features, read_images
from lexiscope.store.common.errors import listing
from lexiscope.store.common.reporting import counted
from lexiscope.store.runs import Run
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import MASK_FEATURES
from lexiscope.store.vectors import IMAGE_AXIS
from lexiscope.store.writer import Writer

HAS_MASKS = pc.list_value_length(pc.field("masks")) > 0
_COLUMNS = ["dataset", "image_id", *TASK_COLUMNS]


def ensure_shape_set(writer: Writer) -> None:
    if len(read_images(writer.snapshot, columns=["masks"]).filter(HAS_MASKS)):
        with writer.transaction("embed") as transaction:
            add_shape_set(transaction)


def measure_masks(
    writer: Writer, model: str, unreadable: Unreadable, workers: int, run: Run
) -> None:
    """Store the features of the model's embedded images that have masks and no features yet."""
    tasks = _unmeasured(writer.snapshot, model, unreadable)
    if not tasks:
        return
    reporter, inverted = writer.reporter, []

    def as_row(task: DecodeTask, decoded: Decoded) -> dict[str, Any]:
        if decoded.features.is_inverted:
            inverted.append(task.image_input.path)
        return decoded.features._asdict()

    with run.stage("masks"), reporter.progress("Measuring masks", len(tasks)) as advance:
        outcomes = decode_all(tasks, Request("mask features"), workers)
        faults = save_outcomes(writer, MASK_FEATURES, outcomes, as_row, advance)
    run.counts["masks"] += len(tasks) - len(faults)
    if inverted:
        reporter.note(
            f"Warning: the masks of {counted(len(inverted), 'image')} cover their whole border, "
            "so the colour there was taken as the background and any other as the region: "
            f"{listing(inverted)}. Check them with `add --preview`"
        )
    if faults:
        reporter.note(
            f"The masks of {counted(len(faults), 'image')} could not be measured, such as "
            f"{faults[0]}; the next run tries again"
        )


def _unmeasured(snapshot: Snapshot, model: str, unreadable: Unreadable) -> list[DecodeTask]:
    embedded = pa.array(IMAGE_AXIS.embedded_keys(snapshot, model))
    measured = keys_with_mask_features(snapshot)
    key = pc.field("image_key")
    rows = read_images(snapshot, columns=_COLUMNS).filter(
        HAS_MASKS & key.isin(embedded) & ~key.isin(measured)
    )
    tasks = {task.image_key: task for task in tasks_of(unreadable.readable(rows))}
    return [tasks[image_key] for image_key in sorted(tasks)]
