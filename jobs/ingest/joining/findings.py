"""An image's findings, or categories, as a label or as concepts."""

from collections.abc import Iterable
from dataclasses import replace

from lexiscope.jobs.ingest.sources import Entry
from lexiscope.store.common.names import distinct


def labels_or_concepts(entries: Iterable[Entry]) -> list[Entry]:
    """Turn the `concepts` into labels if no image has several. Repeats count once."""
    entries = [
        replace(e, concepts=tuple(distinct(e.concepts))) if e.concepts else e for e in entries
    ]
    if any(len(entry.concepts or ()) > 1 for entry in entries):
        return entries
    return [
        e if e.concepts is None else replace(e, label="".join(e.concepts), concepts=None)
        for e in entries
    ]
