"""What a store holds, and how much of it each model has embedded."""

from dataclasses import dataclass
from typing import Annotated

import pyarrow as pa

from lexiscope.store import views
from lexiscope.store.common.options import Option, Options
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot

_STATUS = """
    WITH items AS (
        SELECT 'dataset' AS kind, dataset AS name, status, false AS truncated FROM images
        UNION ALL SELECT 'set', set_name, status, truncated FROM descriptors
    )
    SELECT ?::VARCHAR AS model, kind, name, count(*) AS total,
        count(*) FILTER (status = 'embedded') AS embedded,
        count(*) FILTER (status = 'pending') AS pending,
        count(*) FILTER (status = 'failed') AS failed,
        count(*) FILTER (truncated) AS truncated
    FROM items GROUP BY kind, name ORDER BY kind, name
"""


@dataclass(frozen=True, kw_only=True)
class StatusOptions(Options):
    model: Annotated[str | None, Option("Show only this model.", "NAME")] = None


def status(snapshot: Snapshot, options: StatusOptions, reporter: Reporter) -> pa.Table:
    """Show how much of each dataset and descriptor set is embedded.

    Returns
    -------
    model, kind, name
        There is one row for each model and each dataset or set.
    total, embedded, pending, failed, truncated
        Counts of its images or descriptors.

    Examples
    --------
    >>> sum(store.status()["pending"].to_pylist())
    0
    """
    megabytes = sum(file.size for file in snapshot.files) / 1e6
    reporter.note(f"{snapshot.root}: snapshot {snapshot.number}, {megabytes:,.1f} MB")
    parts = []
    names: list[str | None] = [*views.shown_models(snapshot, options.model)]
    for name in names or [None]:
        with views.querying(snapshot, name) as connection:
            parts.append(connection.sql(_STATUS, params=[name]).to_arrow_table())
    return pa.concat_tables(parts)
