"""What a store holds, and how much of it each model has embedded."""

import pyarrow as pa

from lexiscope.store import views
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


def status(snapshot: Snapshot, model: str | None) -> pa.Table:
    """A row for each model and each dataset or descriptor set."""
    parts = []
    names: list[str | None] = [*views.shown_models(snapshot, model)]
    for name in names or [None]:
        with views.querying(snapshot, name) as connection:
            parts.append(connection.sql(_STATUS, params=[name]).to_arrow_table())
    return pa.concat_tables(parts)
