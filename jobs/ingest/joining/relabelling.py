"""--relabel and --ignore-label, which apply to labels and to the findings that became concepts."""

from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.tables.cells import label_key
from lexiscope.jobs.ingest.tables.label_columns import NO, UNCERTAIN, YES, from_names
from lexiscope.store.common.errors import unknown
from lexiscope.store.common.names import distinct
from lexiscope.store.common.reporting import Reporter, counted

ORIGINAL_LABEL = "original_label"


def choose_labels(
    rows: list[Entry], options: SourceOptions, previous: SourceOptions, reporter: Reporter
) -> tuple[list[Entry], set[str]]:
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
        left_out = {row.image_id for row in rows if not unwanted.isdisjoint(_classes(row))}
        rows = [row for row in rows if row.image_id not in left_out]
        for row in rows if renamed else ():
            _rename(row, new)
    if left_out:
        reporter.note(f"Left out by label: {counted(len(left_out), 'image')}")
    _report(rows, reporter)
    for row in rows:
        row.label = row.label or None
    return rows, left_out


def _classes(row: Entry) -> tuple[str, ...]:
    """A label that is a whole cell, such as `Mass|Hernia`, is not left out with `Hernia`."""
    return (row.label,) if row.label else _names(row)


def _names(row: Entry) -> tuple[str, ...]:
    if row.concepts is None:
        return () if row.label is None else (row.label,)
    return (*(row.concepts or [""]), *filter(None, [row.label]))


def _check_known(
    names: set[str], rows: list[Entry], options: SourceOptions, previous: SourceOptions
) -> None:
    """A class may vanish from a source in time, but a new option that names none is a mistake."""
    known = {"", *map(label_key, [*names, *previous.new_labels, *(previous.ignore_labels or ())])}
    renamed = options.new_labels
    if renamed.get(UNCERTAIN) == YES and any(row.concepts is not None for row in rows):
        renamed.pop(UNCERTAIN)  # the columns of findings were read with it
    ignored = set(map(label_key, options.ignore_labels or ()))
    for name in [*renamed.keys() - known, *ignored - known - set(map(label_key, renamed.values()))]:
        raise unknown("label", name, filter(None, names))


def _rename(row: Entry, new: dict[str, str]) -> None:
    old, concepts = row.label, row.concepts
    if concepts is not None:
        names = [new[name] for name in concepts or [""]]
        # `--relabel =normal` names the lack of findings, but `=0` only says that they are absent.
        is_absent = names == [NO] and not concepts and old is None
        row.concepts = () if is_absent else tuple(distinct(names))
    if concepts is None or old is not None:
        row.metadata = row.metadata | {ORIGINAL_LABEL: old or None}
        # Several findings may have been merged into one.
        if concepts and not old:
            row.label = from_names(row.concepts or ()).label
        elif old is not None:
            row.label = new.get(old)


def _report(rows: list[Entry], reporter: Reporter) -> None:
    unlabelled = [row for row in rows if row.label == ""]
    several = sum(bool(row.concepts) for row in unlabelled)
    if (blanks := len(unlabelled) - several) and any(row.label for row in rows):
        reporter.note(
            f"A blank leaves {counted(blanks, 'image')} unlabelled; to make them a class, give "
            "--relabel =NAME, such as --relabel =0"
        )
    if several:
        reporter.note(
            f"Several findings leave {counted(several, 'image')} unlabelled; the findings of every "
            "image are also its concepts"
        )
    if any(row.concepts and row.label is None for row in rows):
        reporter.note(
            "The columns of findings give concepts and no labels; to take the labels from one of "
            "them, give --label-column"
        )
