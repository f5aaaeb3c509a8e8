"""The embed job's work on masks. It needs no model, and is done once for all of them."""

from contextlib import closing
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.descriptors.builtin_sets import add_shape_set
from lexiscope.jobs.embed.engine import TASK_COLUMNS, KeyedTask, keyed_tasks
from lexiscope.jobs.embed.plan import Unreadable
from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.pool import measure_all
from lexiscope.jobs.ingest.catalogue.rows import iterate
from lexiscope.store.common.errors import listing
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.runs import Run
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import IMAGES, MASK_FEATURES
from lexiscope.store.vectors import IMAGE_AXIS
from lexiscope.store.writer import Writer

_MASKS_PER_COMMIT = 8192
_HAS_MASKS = pc.list_value_length(pc.field("masks")) > 0
_COLUMNS = ["dataset", "image_id", *TASK_COLUMNS]


def ensure_shape_set(writer: Writer) -> None:
    if len(writer.snapshot.read(IMAGES, columns=["masks"]).filter(_HAS_MASKS)):
        with writer.transaction("embed") as transaction:
            add_shape_set(transaction)


def measure_masks(
    writer: Writer, model: str, unreadable: Unreadable, workers: int, run: Run, reporter: Reporter
) -> None:
    """Store the features of the model's embedded images that have masks and no features yet."""
    tasks = _unmeasured(writer.snapshot, model, unreadable)
    if not tasks:
        return
    faults, inverted = [], []
    with (
        run.stage("masks"),
        reporter.progress("Measuring masks", len(tasks)) as advance,
        closing(measure_all(tasks, workers)) as outcomes,
    ):
        for _ in range(0, len(tasks), _MASKS_PER_COMMIT):
            rows = []
            for task, outcome in islice(outcomes, _MASKS_PER_COMMIT):
                if isinstance(outcome, ImageFault):
                    faults.append(f"{task.image_input.path} ({outcome.reason})")
                else:
                    rows.append({"image_key": task.image_key, **outcome._asdict()})
                    if outcome.is_inverted:
                        inverted.append(task.image_input.path)
                advance(1)
            with writer.transaction("embed") as transaction:
                transaction.extend(MASK_FEATURES, MASK_FEATURES.from_rows(rows))
            run.counts["masks"] += len(rows)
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


def _unmeasured(snapshot: Snapshot, model: str, unreadable: Unreadable) -> list[KeyedTask]:
    embedded = pa.array(IMAGE_AXIS.embedded_keys(snapshot, model))
    measured = snapshot.read(MASK_FEATURES, columns=["image_key"])["image_key"].combine_chunks()
    key = pc.field("image_key")
    rows = snapshot.read(IMAGES, columns=_COLUMNS).filter(
        _HAS_MASKS & key.isin(embedded) & ~key.isin(measured)
    )
    ids = iterate(rows, ["dataset", "image_id"])
    tasks = {
        task.image_key: task
        for task, image in zip(keyed_tasks(rows), ids, strict=True)
        if image not in unreadable.images
    }
    return [tasks[image_key] for image_key in sorted(tasks)]
