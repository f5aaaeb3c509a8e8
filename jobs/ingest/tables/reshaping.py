"""Tables of other shapes than a header over a row for each image: bare lists, and long tables."""

from collections.abc import Iterable
from dataclasses import replace

from lexiscope.jobs.images.formats import image_endings
from lexiscope.jobs.ingest.tables.cells import Line, column_key, whole
from lexiscope.jobs.ingest.tables.label_columns import LABEL_NAMES, NO, UNCERTAIN, YES
from lexiscope.jobs.ingest.tables.sheet import Sheet
from lexiscope.store.common.image_ids import without_ending
from lexiscope.store.common.names import are_splits

_PRESENCE_NAMES = ("present", "presence", "ispresent", "value", "label", "target", "y", "gt")


def names_a_file(cell: str) -> bool:
    return without_ending(cell, image_endings()) != cell


def with_header(sheet: Sheet) -> Sheet | None:
    """If what was taken for the header is a row, such as `a1.png 0` or `TRAIN,a1.png,benign`."""
    rows = [(sheet.lines[0] - 1 if sheet else 1, sheet.header), *sheet.rows()]
    if len(sheet.header) == 1:
        rows = _split_at_spaces(rows)
    first = rows[0][1]
    if len(first) < 2 or any(len(cells) != len(first) for _, cells in rows):
        return None
    bare = Sheet.of([f"column {n}" for n in range(1, len(first) + 1)], rows, sheet.name)
    files = [at for at, cell in enumerate(first) if names_a_file(cell)]
    if len(files) != 1 and not _are_pairs(bare):
        return None
    roles = {files[0] if len(files) == 1 else 0: "image"}
    others = [at for at in range(len(first)) if at not in roles]
    roles |= {at: "split" for at in others if are_splits(bare.values(at))}
    if len(left := [at for at in others if at not in roles]) == 1:
        roles[left[0]] = "label"
    return replace(bare, header=[roles.get(at, name) for at, name in enumerate(bare.header)])


def _split_at_spaces(rows: list[Line]) -> list[Line]:
    """Before a last word, the spaces may be those of a file's name."""
    words = rows[0][1][0].split()
    splits = -1 if any(map(names_a_file, words[:-2])) else 1
    return [(line, cells[0].rsplit(maxsplit=splits)) for line, cells in rows]


def _are_pairs(sheet: Sheet) -> bool:
    """Of an id and a label."""
    if len(sheet.header) != 2:
        return False
    name, label = sheet.row(0)
    is_value = label.isdecimal() or sheet.columns[1].count(label) > 1
    return ("/" in name or is_value) and len(sheet.values(0)) >= len(sheet.values(1))


def widened(sheet: Sheet) -> Sheet | None:
    """Rows such as `a1,edema,0`, for every image and finding, as a column for each finding."""
    keys = list(map(column_key, sheet.header))
    flags = [at for at, key in enumerate(keys) if key in _PRESENCE_NAMES and _has_flags(sheet, at)]
    names = [at for at, key in enumerate(keys) if key in LABEL_NAMES and at not in flags]
    if len(flags) != 1 or not names or _has_flags(sheet, names[0]):
        return None
    others = [at for at in range(len(keys)) if at not in (flags[0], names[0])]
    rows = ((n, tuple(c[at] for at in others), c[names[0]], c[flags[0]]) for n, c in sheet.rows())
    return _pivoted([sheet.header[at] for at in others], rows, sheet.name)


def widened_by_suffix(sheet: Sheet) -> Sheet | None:
    """The same for rows such as `a1_edema,0`. Only the images can tell it from `a1_left,0`."""
    if len(sheet.header) != 2 or not sheet.columns[0][0].rpartition("_")[2].isalpha():
        return None
    parts = ((line, *name.rpartition("_"), flag) for line, (name, flag) in sheet.rows())
    rows = ((line, (image,), finding, flag) for line, image, _, finding, flag in parts)
    return _pivoted(sheet.header[:1], rows, sheet.name) if _has_flags(sheet, 1) else None


def _has_flags(sheet: Sheet, at: int) -> bool:
    flags = (YES, NO, UNCERTAIN, "true", "false")
    return all(whole(cell).lower() in flags for cell in sheet.values(at))


def _pivoted(
    header: list[str], rows: Iterable[tuple[int, tuple[str, ...], str, str]], name: str | None
) -> Sheet | None:
    """Each row is its line, its other cells, a finding and its flag."""
    images: dict[tuple[str, ...], tuple[int, dict[str, str]]] = {}
    for line, cells, finding, flag in rows:
        if images.setdefault(cells, (line, {}))[1].setdefault(finding, flag) != flag:
            return None
    findings = dict.fromkeys(finding for _, flags in images.values() for finding in flags)
    # Where few images have a row for every finding, a row is a box or a reading.
    complete = sum(len(flags) == len(findings) for _, flags in images.values())
    if len(findings) < 2 or complete <= len(images) / 2:
        return None
    wide = [
        (line, [*cells, *(flags.get(finding, "") for finding in findings)])
        for cells, (line, flags) in images.items()
    ]
    return Sheet.of([*header, *findings], wide, name)
