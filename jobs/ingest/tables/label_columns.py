"""The columns that hold a table's labels: one of names, or one of 0 and 1 for each class."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import mean
from typing import NamedTuple

from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.tables.cells import column_key, whole
from lexiscope.jobs.ingest.tables.columns import USUAL_COLUMNS, columns_named, is_id_column
from lexiscope.jobs.ingest.tables.concept_files import LIST, listed_names
from lexiscope.jobs.ingest.tables.sheet import Sheet
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import USUAL_SPLITS, distinct, fold, split_name, tidy

# Tried after the usual names, the preferred first. In a manifest, such a column is metadata too.
_FURTHER_NAMES = (
    *("labels", "dx", "classname", "labelname", "categoryname", "findinglabels", "findings"),
    *("finding", "pathology", "target", "diagnostic", "disease", "benignmalignant", "groundtruth"),
    *("classes", "classid", "grade", "drgrade", "retinopathygrade", "klgrade", "isupgrade"),
)
LABEL_NAMES = (*USUAL_COLUMNS["label"], *_FURTHER_NAMES)
# These may mean anything, so they count only beside a key and nothing else.
_VAGUE_NAMES = ("level", "type", "outcome", "result", "status", "gt", "y")
_MAX_MEAN_WORDS = 6  # with more, the column `findings` is a report
_FRACTION = re.compile(r"-?\d*[.,]\d+")
_PLAIN_NAME = re.compile(r"(\w[\w ,.:'/()+%-]*)?")

YES, NO, UNCERTAIN = "1", "0", "-1"
_MEANINGS = {1.0: YES, 0.0: NO, -1.0: UNCERTAIN}
_WORDS = {"true": YES, "false": NO} | dict.fromkeys(("", "nan", "na", "n/a", "null"), "")
# Columns of these are as often a patient's history, so they count only if the user names them.
_ANSWERS = {"yes": YES, "y": YES, "x": YES, "no": NO, "n": NO}
_NAMES_NO_FINDING = re.compile(
    r"(patient|is|has)?(sex|gender|(fe)?male|smok(er|ing)|age|left|right|side|laterality|view"
    r"|frontal|lateral|mask|index|fold|split|followup|unnamed:\d+|[xy](min|max)?|width|height|site"
    r"|cent(er|re)|scanner|reader|rad|patient|subject|case|study|visit|series|image|slice|frame)"
    r"(id|no|num|number|#)?"
)
# As pandas names the columns for the values of `sex` or `scanner`.
_IS_A_DUMMY = re.compile(
    r"(sex|gender|race|ethnicity|smoking|site|cent(er|re)|hospital|scanner|manufacturer|vendor"
    r"|view|side|laterality|fold|split)[\s_=.:-]",
    re.IGNORECASE,
)
_MANY_COLUMNS = 4
_MAX_SLIPS = 3


class Findings(NamedTuple):
    """As an `Entry` has them."""

    label: str | None
    concepts: tuple[str, ...] | None = None


def from_names(names: Iterable[str], *, label_of_several: str = "") -> Findings:
    """One finding is a label, none is a blank, and several are concepts. Repeats count once."""
    own = tuple(distinct(names))
    return Findings(label_of_several, own) if own[1:] else Findings("".join(own))


@dataclass(frozen=True)
class LabelColumns:
    positions: list[int]
    findings: Callable[[Sequence[str]], Findings]  # of a row's cells
    description: str
    role: str = "label"  # or "concepts", if they give no label
    remarks: Sequence[str] = ()


def label_columns(
    path: str, sheet: Sheet, columns: dict[str, int], options: SourceOptions, is_of_labels: bool
) -> LabelColumns | None:
    """`columns` are those that have a role, among which may be the label."""
    if options.label_column is not None:
        if "label" in columns:
            return _names(path, sheet, columns["label"], is_named=True)
        named = columns_named(sheet.header, options.label_column)
        return _flags(path, sheet, named, options) if named else None
    free = [at for at, name in enumerate(sheet.header) if name and at not in columns.values()]
    is_alone = len(free) + bool(columns.keys() & {"path", "id"}) <= 2
    found = [columns["label"]] if "label" in columns else []
    found += _of_classes(sheet, free, LABEL_NAMES + (_VAGUE_NAMES if is_alone else ()))
    if found:
        return _names(path, sheet, *found)
    flags = [at for at in free if _may_be_finding(sheet, at)]
    filled = sum(bool(sheet.values(at)) for at in flags)
    if filled < (1 if len(flags) >= _MANY_COLUMNS else 2):
        return None
    is_meant = is_of_labels or "path" not in columns or "" in options.new_labels
    if is_meant or _are_one_hot(sheet, flags):
        return _flags(path, sheet, flags, options)
    # A manifest need have no labels, and may have `pacemaker` and `portable` as metadata.
    is_clean = all(_meaning(cell) is not None for at in flags for cell in sheet.values(at))
    if is_clean and len(flags) >= _MANY_COLUMNS:
        return _flags(path, sheet, flags, options, may_label=False)
    return None


def labels_by_name(
    path: str, sheet: Sheet, name: str | None, *, is_named: bool = False
) -> LabelColumns | None:
    """From the column of that name, or else of a usual one. Never from columns of 0 and 1."""
    if name is None:
        found = _of_classes(sheet, range(len(sheet.header)), LABEL_NAMES)
    else:
        found = columns_named(sheet.header, name)
    return _names(path, sheet, *found, is_named=is_named) if found else None


def _of_classes(sheet: Sheet, positions: Iterable[int], names: Iterable[str]) -> list[int]:
    """The columns that have one of the names, in the order of those."""
    free = {column_key(sheet.header[at]): at for at in positions}
    return [free[n] for n in names if n in free and _holds_classes(sheet.values(free[n]))]


def _holds_classes(values: list[str]) -> bool:
    names = [name for value in values[:1000] for name in re.split(r"[;|]|', '", value)]
    is_measured = len(values) > 10 and any(_FRACTION.fullmatch(whole(name)) for name in names)
    return bool(names) and not is_measured and mean(len(n.split()) for n in names) < _MAX_MEAN_WORDS


def _names(path: str, sheet: Sheet, at: int, *rivals: int, is_named: bool = False) -> LabelColumns:
    """In a column that the user named, the whole cell is the label."""
    name = sheet.header[at]
    listed = _listed(path, name, sheet.values(at))
    findings = {
        cell: from_names(map(whole, names), label_of_several=cell if is_named else "")
        for cell, names in [*listed.items(), ("", [])]
    }
    remarks = []
    if rivals:
        others = listing(sheet.header[rival] for rival in rivals)
        remarks.append(f"the label is from {name}, not from {others}; --label-column can choose")
    if several := next((c for c, own in findings.items() if own.concepts and not own.label), None):
        remarks.append(
            f"{several!r} is read as several findings; to keep such a cell as one label, give "
            f"--label-column {shlex.quote(name)}"
        )
    return LabelColumns([at], lambda row: findings[row[at]], name, remarks=remarks)


def _listed(path: str, column: str, cells: list[str]) -> dict[str, list[str]]:
    """The names in each cell."""
    is_plural = column_key(column).endswith(("labels", "findings", "classes", "tags", "concepts"))
    has_lists = is_plural or any(map(_is_list, cells))
    listed = {cell: listed_names(path, cell) if has_lists else [cell] for cell in cells}
    # A comma or space is often part of a name, so it separates only names that also stand alone.
    alone = {fold(cell) for cell in cells}
    is_numbers = all(cell.replace(" ", "").isdecimal() for cell in cells)
    for separator in ", " if is_plural or is_numbers else ",":
        parts = {cell: cell.split(separator) for cell in cells if listed[cell] == [whole(cell)]}
        if any(own[1:] and alone.issuperset(map(fold, own)) for own in parts.values()):
            listed |= parts
    if not _are_multi_hot(list(listed.values())):
        return listed
    return {
        cell: [str(number) for number, flag in enumerate(flags) if whole(flag) == YES]
        for cell, flags in listed.items()
    }


def _are_multi_hot(lists: list[list[str]]) -> bool:
    """As `[0, 1, 0]` for class 1. A pair may be the classes of the left and right side."""
    length, *others = set(map(len, lists)) or [0]
    flags = {whole(flag) for one in lists for flag in one}
    return length > 2 and not others and flags == {YES, NO}


def _is_list(cell: str) -> bool:
    if LIST.fullmatch(cell):
        return not cell[1].isalpha()
    names = re.split(r"[;|]", tidy(cell))
    return bool(names[1:] and names[0]) and all(_PLAIN_NAME.fullmatch(n.strip()) for n in names)


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _meaning(cell: str) -> str | None:
    number = _number(cell)
    return _WORDS.get(cell.lower(), None if number is None else _MEANINGS.get(number))


def _may_be_finding(sheet: Sheet, at: int) -> bool:
    """Also if it has a few slips. Leaving it out would quietly lose a class."""
    name, key = sheet.header[at], column_key(sheet.header[at])
    is_split = split_name(key.removeprefix("is")) in USUAL_SPLITS
    if (
        is_split
        or is_id_column(name)
        or _IS_A_DUMMY.match(name)
        or _NAMES_NO_FINDING.fullmatch(key)
    ):
        return False
    odd = set(islice((cell for cell in sheet.values(at) if _meaning(cell) is None), _MAX_SLIPS + 1))
    if len(odd) > _MAX_SLIPS or any(whole(cell).isdecimal() for cell in odd):  # such as a count
        return False
    cells = [row[at] for _, row in sheet.rows() if row[at]] if odd else []
    return sum(cell in odd for cell in cells) <= len(cells) / 4


def _are_one_hot(sheet: Sheet, positions: list[int]) -> bool:
    """Whether nearly every row that is not blank has exactly one 1."""
    ones = {cell for at in positions for cell in sheet.values(at) if _meaning(cell) == YES}
    filled = (row for _, row in sheet.rows() if any(row[at] for at in positions))
    counts = Counter(sum(row[at] in ones for at in positions) for row in filled)
    return counts[1] >= 0.9 * counts.total()


def _flags(
    path: str, sheet: Sheet, positions: list[int], options: SourceOptions, *, may_label: bool = True
) -> LabelColumns:
    """Columns with at most one 1 in a row give a label. Any others give concepts."""
    meanings = _meanings(path, sheet, positions)
    counted = {YES, UNCERTAIN} if options.new_labels.get(UNCERTAIN) == YES else {YES}
    present = {cell for cell, meaning in meanings.items() if meaning in counted}

    def marked(row: Sequence[str]) -> tuple[str, ...]:
        return tuple(sheet.header[at] for at in positions if row[at] in present)

    names = f"the columns {listing(sheet.header[at] for at in positions)}"
    filled = (row for _, row in sheet.rows() if any(row[at] for at in positions))
    uses = Counter(meanings.get(row[at], "") for row in filled for at in positions)
    # Where a blank is usual and is not the same as 0, each finding was judged by itself.
    may_label &= not uses[UNCERTAIN] and not 0 < uses[NO] < uses[""]
    if may_label and all(len(marked(row)) < 2 for _, row in sheet.rows()):
        return LabelColumns(positions, lambda row: from_names(marked(row)), names)
    remarks = []
    if uses[UNCERTAIN] and UNCERTAIN not in counted:
        remarks = ["-1 (uncertain) counts as absent; to count it as present, give --relabel -1=1"]
    return LabelColumns(
        positions, lambda row: Findings(None, marked(row)), names, "concepts", remarks
    )


def _meanings(path: str, sheet: Sheet, positions: list[int]) -> dict[str, str]:
    meanings = {}
    for at, cell in [(n, cell) for n in positions for cell in sheet.values(n)]:
        if (meaning := _ANSWERS.get(cell.lower(), _meaning(cell))) is None:
            line = next(line for line, row in sheet.rows() if row[at] == cell)
            raise LexiscopeError(
                f"{path}, line {line}: the column {sheet.header[at]!r} holds {cell!r}, but columns "
                "of classes or findings must hold 1, 0, -1 or a blank; correct the cell, or name "
                'the labels with --label-column ("" for none)'
            )
        meanings[cell] = meaning
    return meanings
