"""What a store holds, and how much of it each model has embedded."""

from dataclasses import dataclass
from typing import Annotated

import pyarrow as pa

from lexiscope.queries.data.records import embedding_status
from lexiscope.store.common.options import Option, Options
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class StatusOptions(Options):
    model: Annotated[str | None, Option("Show only this model.", "NAME")] = None


def status(snapshot: Snapshot, options: StatusOptions, reporter: Reporter) -> pa.Table:
    """Show how much of each dataset and descriptor set is embedded.

    Returns
    -------
    model, kind, name
        There is one row for each model and each dataset or set. An image-only model has no sets.
    total, embedded, pending, failed, truncated
        Counts of its images or descriptors.
    layers
        How many of its images have layer features.

    Examples
    --------
    >>> sum(store.status()["pending"].to_pylist())
    0
    """
    reporter.note(f"{snapshot.root}: snapshot {snapshot.number}, {snapshot.size() / 1e6:,.1f} MB")
    return embedding_status(snapshot, options.model)
