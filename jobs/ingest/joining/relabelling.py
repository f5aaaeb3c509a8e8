"""--relabel and --ignore-label, which apply to labels and to the findings that became concepts."""

from lexiscope.jobs.ingest.catalogue import Row
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.tables.cells import label_key
from lexiscope.jobs.ingest.tables.label_columns import NO, UNCERTAIN, YES
from lexiscope.store.common.errors import unknown
from lexiscope.store.common.names import distinct
from lexiscope.store.common.reporting import Reporter, counted

ORIGINAL_LABEL = "original_label"


def choose_labels(
    rows: list[Row], options: SourceOptions, previous: SourceOptions, reporter: Reporter
) -> tuple[list[Row], set[str]]:
    """Return the rows that stay, and the ids of the others.

    A label is "" where a row's cell is blank, and None where an image has no row. Only the former
    can be renamed.
    """
    renamed, ignored = options.new_labels, set(map(label_key, options.ignore_labels or ()))
    left_out = set()
    if renamed or ignored:
        names = {name for row in rows for name in _names(row)}
        _check_known(names, rows, options, previous)
        new = {name: renamed.get(label_key(name), name) for name in names}
        unwanted = {name for name in names if ignored & {label_key(name), label_key(new[name])}}
        left_out = {row["image_id"] for row in rows if not unwanted.isdisjoint(_names(row))}
        rows = [row for row in rows if row["image_id"] not in left_out]
        for row in rows if renamed else ():
            _rename(row, new)
    if left_out:
        reporter.note(f"Left out by label: {counted(len(left_out), 'image')}")
    _report(rows, reporter)
    for row in rows:
        row["label"] = row["label"] or None
    return rows, left_out


def _names(row: Row) -> tuple[str, ...]:
    if row["concepts"] is None:
        return () if row["label"] is None else (row["label"],)
    return (*(row["concepts"] or [""]), *filter(None, [row["label"]]))


def _check_known(
    names: set[str], rows: list[Row], options: SourceOptions, previous: SourceOptions
) -> None:
    """A class may vanish from a source in time, but a new option that names none is a mistake."""
    known = {"", *map(label_key, [*names, *previous.new_labels, *(previous.ignore_labels or ())])}
    renamed = options.new_labels
    if renamed.get(UNCERTAIN) == YES and any(row["concepts"] is not None for row in rows):
        renamed.pop(UNCERTAIN)  # the columns of findings were read with it
    ignored = set(map(label_key, options.ignore_labels or ()))
    for name in [*renamed.keys() - known, *ignored - known - set(map(label_key, renamed.values()))]:
        raise unknown("label", name, filter(None, names))


def _rename(row: Row, new: dict[str, str]) -> None:
    if row["concepts"] is not None:
        names = [new[name] for name in row["concepts"] or [""]]
        # `--relabel =normal` names the lack of findings, but `=0` only says that they are absent.
        is_absent = names == [NO] and not row["concepts"] and row["label"] is None
        row["concepts"] = () if is_absent else tuple(distinct(names))
    if row["concepts"] is None or row["label"] is not None:
        old = row["label"]
        row["metadata"] = list((dict(row["metadata"]) | {ORIGINAL_LABEL: old or None}).items())
        row["label"] = new.get(old)


def _report(rows: list[Row], reporter: Reporter) -> None:
    if any(row["label"] for row in rows):
        if blanks := sum(row["label"] == "" for row in rows):
            reporter.note(
                f"A blank leaves {counted(blanks, 'image')} unlabelled; to make them a class, give "
                "--relabel =NAME, such as --relabel =0"
            )
        if several := sum(row["label"] is None and bool(row["concepts"]) for row in rows):
            reporter.note(
                f"The rows of {counted(several, 'image')} differ, so they get only concepts"
            )
    elif any(row["concepts"] for row in rows):
        reporter.note("An image may have several findings, so they are concepts and not labels")
