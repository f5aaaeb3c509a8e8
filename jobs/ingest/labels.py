"""Renaming and merging classes, and leaving some out."""

from lexiscope.jobs.ingest.catalogue.rows import Row
from lexiscope.jobs.ingest.options import SourceOptions, renamings
from lexiscope.store.common.errors import unknown
from lexiscope.store.common.names import fold, tidy
from lexiscope.store.common.reporting import Reporter, counted

ORIGINAL_LABEL = "original_label"


def choose_labels(
    rows: list[Row], options: SourceOptions, earlier: SourceOptions, reporter: Reporter
) -> tuple[list[Row], set[str]]:
    """The rows that stay, relabelled, and the ids of those left out."""
    if not options.relabel and not options.ignore_labels:
        return rows, set()
    renamed = {fold(old): tidy(new) for old, new in renamings(options.relabel or {}).items()}
    ignored = set(map(fold, options.ignore_labels or ()))
    labels = {row["label"] for row in rows} - {None}
    # A class may die out in time, but a new option that names none is a slip.
    excused = set(map(fold, [*labels, *(earlier.relabel or ()), *(earlier.ignore_labels or ())]))
    for name in renamed.keys() - excused:
        raise unknown("label", name, labels)
    for name in ignored - excused - set(map(fold, renamed.values())):
        raise unknown("label", name, labels)

    kept, left_out = [], set()
    for row in rows:
        old = row["label"] or ""
        new = renamed.get(fold(old), old)
        if ignored & {fold(old), fold(new)}:
            left_out.add(row["image_id"])
            continue
        if renamed:
            row["metadata"] = list((dict(row["metadata"]) | {ORIGINAL_LABEL: old or None}).items())
            row["label"] = new or None
        kept.append(row)
    if left_out:
        reporter.note(f"Left out by label: {counted(len(left_out), 'image')}")
    return kept, left_out
