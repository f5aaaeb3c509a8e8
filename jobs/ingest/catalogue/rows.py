"""The catalogue's rows as Python values, and as tasks for the decoding processes."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.images.loader import INPUT_COLUMNS, ImageInput
from lexiscope.jobs.images.pool import DecodeTask
from lexiscope.store.catalogue import read_images
from lexiscope.store.snapshot import Snapshot

Row = dict[str, Any]

ROWS_PER_BATCH = 8192


def iterate(rows: pa.Table, columns: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """The rows as tuples, without turning a whole catalogue into Python objects at once."""
    for batch in rows.select(columns).to_batches(ROWS_PER_BATCH):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def tasks_of(rows: pa.Table) -> Iterator[DecodeTask]:
    for input_hash, *fields in iterate(rows, ["input_hash", *INPUT_COLUMNS]):
        yield DecodeTask(ImageInput(*fields), input_hash)


def decode_tasks(snapshot: Snapshot, dataset: str, image_ids: Sequence[str]) -> list[DecodeTask]:
    """In the order of the ids. A task fails if its files have changed since `add`."""
    columns = ["image_id", "input_hash", *INPUT_COLUMNS]
    rows = read_images(snapshot, dataset, columns).filter(pc.field("image_id").isin(image_ids))
    tasks = dict(zip(rows["image_id"].to_pylist(), tasks_of(rows), strict=True))
    return [tasks[image_id] for image_id in image_ids]
