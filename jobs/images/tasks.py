"""Between the store and the decoding pool: catalogue rows as tasks, and outcomes as new rows."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.loader import INPUT_COLUMNS, ImageInput
from lexiscope.jobs.images.pool import DecodeTask, Outcome
from lexiscope.jobs.images.worker import Decoded
from lexiscope.store.catalogue import read_images
from lexiscope.store.common.reporting import Advance
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import Table
from lexiscope.store.writer import Writer

TASK_COLUMNS = ("image_key", "input_hash", *INPUT_COLUMNS)
ROWS_PER_BATCH = 8192
_IMAGES_PER_COMMIT = 8192


def iterate(rows: pa.Table, columns: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """The rows as tuples, without turning a whole catalogue into Python objects at once."""
    for batch in rows.select(columns).to_batches(ROWS_PER_BATCH):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def tasks_of(rows: pa.Table) -> Iterator[DecodeTask]:
    for key, input_hash, *fields in iterate(rows, TASK_COLUMNS):
        yield DecodeTask(ImageInput(*fields), input_hash, key)


def decode_tasks(snapshot: Snapshot, dataset: str, image_ids: Sequence[str]) -> list[DecodeTask]:
    """In the order of the ids. A task fails if its files have changed since `add`."""
    columns = ["image_id", *TASK_COLUMNS]
    rows = read_images(snapshot, dataset, columns).filter(pc.field("image_id").isin(image_ids))
    tasks = dict(zip(rows["image_id"].to_pylist(), tasks_of(rows), strict=True))
    return [tasks[image_id] for image_id in image_ids]


def save_outcomes(
    writer: Writer,
    table: Table,
    outcomes: Generator[tuple[DecodeTask, Outcome], None, None],
    as_row: Callable[[DecodeTask, Decoded], dict[str, Any]],
    advance: Advance,
) -> list[str]:
    """Add a row for each image. Return the path and reason of each image that failed."""
    faults = []
    with closing(outcomes):
        for first in outcomes:
            rows = []
            for task, outcome in chain([first], islice(outcomes, _IMAGES_PER_COMMIT - 1)):
                if isinstance(outcome, ImageFault):
                    faults.append(f"{task.image_input.path} ({outcome.reason})")
                else:
                    rows.append({"image_key": task.image_key, **as_row(task, outcome)})
                advance(1)
            with writer.transaction("embed") as transaction:
                transaction.extend(table, table.from_rows(rows))
    return faults
