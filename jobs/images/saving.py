"""Storing what the decoding pool computes for each image, with a commit for each batch."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, TypeVar

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.pool import DecodeTask
from lexiscope.store.common.reporting import Advance
from lexiscope.store.tables import Table
from lexiscope.store.writer import Writer

_IMAGES_PER_COMMIT = 8192
_Result = TypeVar("_Result")


def save_outcomes(
    writer: Writer,
    table: Table,
    keys: Sequence[int],
    outcomes: Generator[tuple[DecodeTask, _Result | ImageFault], None, None],
    as_row: Callable[[DecodeTask, _Result], dict[str, Any]],
    advance: Advance,
) -> list[str]:
    """Add a row for each image key. Return the path and reason of each image that failed."""
    faults, keyed = [], zip(keys, outcomes, strict=True)
    with closing(outcomes):
        for _ in range(0, len(keys), _IMAGES_PER_COMMIT):
            rows = []
            for key, (task, outcome) in islice(keyed, _IMAGES_PER_COMMIT):
                if isinstance(outcome, ImageFault):
                    faults.append(f"{task.image_input.path} ({outcome.reason})")
                else:
                    rows.append({"image_key": key, **as_row(task, outcome)})
                advance(1)
            with writer.transaction("embed") as transaction:
                transaction.extend(table, table.from_rows(rows))
    return faults
