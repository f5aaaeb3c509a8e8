"""The columns that hold a table's labels: one of names, or one of 0 and 1 for each class."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean

from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.tables.cells import column_key, whole
from lexiscope.jobs.ingest.tables.columns import columns_named, is_id_column
from lexiscope.jobs.ingest.tables.concept_files import LIST, listed_names
from lexiscope.jobs.ingest.tables.sheet import Sheet
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import USUAL_SPLITS, distinct, fold, split_name

# Tried after the usual names, the preferred first. Such a column also stays in the metadata.
FURTHER_NAMES = (
    *("labels", "dx", "classname", "labelname", "categoryname", "findinglabels", "findings"),
    *("finding", "pathology", "target", "diagnostic", "disease", "benignmalignant", "groundtruth"),
    *("classes", "classid", "grade", "drgrade", "retinopathygrade", "klgrade", "isupgrade"),
)
# These may mean anything, so they count only beside a key and nothing else.
_VAGUE_NAMES = ("level", "type", "outcome", "result", "status", "gt", "y")
_MAX_MEAN_WORDS = 6  # with more, the column `findings` is a report
_FRACTION = re.compile(r"-?\d*[.,]\d+")
_PLAIN_NAME = re.compile(r"(\w[\w ,.:'/()+%-]*)?")

YES, NO, UNCERTAIN = "1", "0", "-1"
_FLAGS = {"": "", YES: YES, NO: NO, UNCERTAIN: UNCERTAIN, "true": YES, "false": NO}
_MORE_FLAGS = {"yes": YES, "no": NO, "x": YES}  # in columns that the user named
_NAMES_NO_FINDING = re.compile(
    r"(patient|is|has)?(sex|gender|(fe)?male|smok(er|ing)|age|left|right|side|laterality|view"
    r"|frontal|lateral|mask|index|fold|split|followup|unnamed:\d+|[xy](min|max)?|width|height|site"
    r"|cent(er|re)|scanner|reader|rad|patient|subject|case|study|visit|series|image|slice|frame)"
    r"(id|no|num|number|#)?"
)
_MIN_SPARSE_COLUMNS = 4


@dataclass(frozen=True)
class LabelColumns:
    positions: list[int]
    findings: Callable[[list[str]], tuple[str, ...]]  # of a row's cells
    are_concepts: bool  # a row may have several
    description: str
    remark: str = ""


def label_columns(
    path: str, sheet: Sheet, columns: dict[str, int], options: SourceOptions
) -> LabelColumns | None:
    """`columns` are those that have a role, among which may be the label."""
    if "label" in columns:
        return _names(path, sheet, columns["label"])
    if options.label_column is not None:
        named = columns_named(sheet.header, options.label_column)
        return _named_flags(path, sheet, named, options) if named else None
    free = {column_key(name): at for at, name in enumerate(sheet.header) if name}
    free = {key: at for key, at in free.items() if at not in columns.values()}
    is_alone = len(free) + bool(columns.keys() & {"path", "id"}) <= 2
    for key in FURTHER_NAMES + (_VAGUE_NAMES if is_alone else ()):
        if key in free and _holds_classes(sheet.values(free[key])):
            return _names(path, sheet, free[key])
    flags = [at for at in free.values() if _may_be_finding(sheet, at)]
    filled = sum(bool(sheet.values(at)) for at in flags)
    if filled > 1 or (filled and len(flags) >= _MIN_SPARSE_COLUMNS):
        return _flags(sheet, flags, options)
    return None


def _holds_classes(values: list[str]) -> bool:
    names = [name for value in values[:1000] for name in re.split(r"[;|]|', '", value)]
    is_measured = len(values) > 10 and any(_FRACTION.fullmatch(whole(name)) for name in names)
    return bool(names) and not is_measured and mean(len(n.split()) for n in names) < _MAX_MEAN_WORDS


def _names(path: str, sheet: Sheet, at: int) -> LabelColumns:
    cells = sheet.values(at)
    classes = {fold(cell) for cell in cells}
    listed = {cell: listed_names(path, cell) for cell in cells if _is_list(cell)}
    # A comma is often part of a name, as in `carcinoma, ductal`.
    by_comma = {
        cell: cell.split(",") for cell in cells if "," in whole(cell) and cell not in listed
    }
    if any(classes.issuperset(map(fold, names)) for names in by_comma.values()):
        listed |= by_comma
    findings = {
        cell: tuple(map(whole, distinct(listed[cell]) if cell in listed else [cell]))
        for cell in cells
    }
    are_concepts = any(len(names) > 1 for names in findings.values())
    return LabelColumns([at], lambda row: findings.get(row[at], ()), are_concepts, sheet.header[at])


def _is_list(cell: str) -> bool:
    if LIST.fullmatch(cell):
        return not cell[1].isalpha()
    names = re.split(r"[;|]", cell)
    return (
        len(names) > 1
        and bool(names[0])
        and all(_PLAIN_NAME.fullmatch(name.strip()) for name in names)
    )


def _flag(cell: str) -> str:
    return whole(cell.lower())


def _may_be_finding(sheet: Sheet, at: int) -> bool:
    name, key = sheet.header[at], column_key(sheet.header[at])
    is_split = split_name(key.removeprefix("is")) in USUAL_SPLITS
    is_other = is_split or is_id_column(name) or _NAMES_NO_FINDING.fullmatch(key)
    return not is_other and all(_flag(cell) in _FLAGS for cell in sheet.values(at))


def _named_flags(path: str, sheet: Sheet, named: list[int], options: SourceOptions) -> LabelColumns:
    for at in named:
        if odd := [cell for cell in sheet.values(at) if _flag(cell) not in _FLAGS | _MORE_FLAGS]:
            raise LexiscopeError(
                f"{path}: the column {sheet.header[at]!r} holds {odd[0]!r}; if --label-column "
                "names several columns, they must hold only 1, 0, -1 or blanks"
            )
    return _flags(sheet, named, options)


def _flags(sheet: Sheet, positions: list[int], options: SourceOptions) -> LabelColumns:
    """One-hot columns give a label. Any others give concepts."""
    cells = {cell for at in positions for cell in sheet.values(at)}
    meanings = {cell: (_FLAGS | _MORE_FLAGS)[_flag(cell)] for cell in cells}
    counted = {YES, UNCERTAIN} if options.new_labels.get(UNCERTAIN) == YES else {YES}
    present = {cell for cell, meaning in meanings.items() if meaning in counted}

    def findings(row: list[str]) -> tuple[str, ...]:
        return tuple(sheet.header[at] for at in positions if row[at] in present)

    has_several = any(len(findings(row)) > 1 for _, row in sheet.rows)
    is_uncertain = UNCERTAIN in meanings.values()
    # Where a blank is not the same as 0, each finding was judged by itself.
    has_gaps = NO in meanings.values() and any(
        0 < sum(not row[at] for at in positions) < len(positions) for _, row in sheet.rows
    )
    are_concepts = has_several or is_uncertain or has_gaps
    remark = ""
    if is_uncertain and UNCERTAIN not in counted:
        remark = "-1 (uncertain) counts as absent; to count it as present, give --relabel=-1=1"
    names = listing(sheet.header[at] for at in positions)
    return LabelColumns(positions, findings, are_concepts, f"the columns {names}", remark)
