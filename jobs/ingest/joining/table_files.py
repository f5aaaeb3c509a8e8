"""Reading the files of --labels and --metadata. A column that is named may be in any of them."""

import posixpath
from dataclasses import dataclass, replace
from typing import Any

from lexiscope.jobs.ingest.image_files.folder_names import split_in
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.tables.cells import column_key
from lexiscope.jobs.ingest.tables.columns import USUAL_COLUMNS, columns_named
from lexiscope.jobs.ingest.tables.entries import Table, read_table
from lexiscope.jobs.ingest.tables.label_columns import labels_by_name
from lexiscope.jobs.ingest.tables.python_tables import is_python_table
from lexiscope.jobs.ingest.tables.reshaping import names_a_file, widened, widened_by_suffix
from lexiscope.jobs.ingest.tables.sheet import WORKBOOK_ENDINGS, Sheet, is_table, read_grids
from lexiscope.jobs.io import paths
from lexiscope.store.common.collector import without_collector
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import USUAL_SPLITS, are_splits, split_name

_ROLES = ("label", "split", "group", "mask", "frame")


@dataclass(frozen=True, eq=False)
class TableFile:
    table: Table
    keys: list[int]  # the columns that --id-column names
    is_metadata: bool
    split: str | None = None  # which its name gives, as in `train.csv` beside `test.csv`
    wide: Table | None = None  # the reading to try if no column is a key

    @property
    def name(self) -> str:
        return posixpath.basename(self.table.path)


@without_collector()
def read_table_files(source: str, options: SourceOptions) -> list[TableFile]:
    files = [_read(path, source, options, is_metadata=False) for path in options.label_files]
    _share_label_column([file.table for file in files])
    splits = [None if "split" in file.table.columns else _split_of(file) for file in files]
    if len(set(splits) - {None}) > 1 and options.split_column is None:
        files = [replace(file, split=split) for file, split in zip(files, splits, strict=True)]
    return files + [
        _read(path, source, options, is_metadata=True) for path in options.metadata_files
    ]


def left_for_source(source: str, files: list[TableFile], options: SourceOptions) -> SourceOptions:
    """The source need not have a column that one of the files has."""
    cleared: dict[str, Any] = {}
    for role in _ROLES:
        if name := vars(options)[f"{role}_column"]:
            is_in_metadata = role == "label" and _labels_a_folder(source, files, name)
            if is_in_metadata or any(_has_role(file, role) for file in files):
                cleared[f"{role}_column"] = "" if role in ("label", "split", "group") else None
            elif options.labels and paths.is_folder(source) and not paths.is_archive(source):
                raise _no_column(files, role, name)
    if not is_table(source):
        if any(file.keys for file in files):
            cleared |= {"id_column": None, "path_column": None}
        elif options.labels and options.id_column and paths.ending(source) != ".tar":
            raise _no_column(files, "id", options.id_column)
    if any(_sheet_name(path, source, options) for path in options.label_files):
        cleared["sheet"] = None
    return replace(options, **cleared)


def _share_label_column(tables: list[Table]) -> None:
    """A vague name such as `level` counts in every table if it gives the labels of one."""
    names = [t.labels.description for t in tables if t.labels and len(t.labels.positions) == 1]
    for table in tables if names else ():
        table.labels = table.labels or labels_by_name(table.path, table.sheet, names[0])


def _split_of(file: TableFile) -> str | None:
    """From `train.csv`, or from `train/labels.csv`."""
    folder = split_name(posixpath.basename(posixpath.dirname(file.table.path)))
    return split_in(file.name) or (folder if folder in USUAL_SPLITS else None)


def _has_role(file: TableFile, role: str) -> bool:
    tables = filter(None, [file.table, file.wide])
    return any(table.labels if role == "label" else role in table.columns for table in tables)


def _labels_a_folder(source: str, files: list[TableFile], name: str) -> bool:
    """A folder has no columns, so --label-column must mean one of --metadata."""
    only_metadata = files and all(file.is_metadata for file in files) and paths.is_folder(source)
    return bool(only_metadata) and any(columns_named(f.table.sheet.header, name) for f in files)


def _no_column(files: list[TableFile], role: str, name: str) -> LexiscopeError:
    names = dict.fromkeys(name for file in files for name in file.table.sheet.header if name)
    return LexiscopeError(
        f"{listing(file.name for file in files)}: there is no column {name!r}; choose "
        f"--{role}-column from: {', '.join(names)}"
    )


def _sheet_name(path: str, source: str, options: SourceOptions) -> str | None:
    is_workbook = [paths.ending(file) in WORKBOOK_ENDINGS for file in (path, source)]
    return options.sheet if is_workbook == [True, False] else None


def _read(path: str, source: str, options: SourceOptions, *, is_metadata: bool) -> TableFile:
    if not is_python_table(path) and not paths.is_file(path):
        kind = "metadata" if is_metadata else "labels"
        raise LexiscopeError(f"the {kind} file {path} does not exist, or is a folder")
    grids = read_grids(path, None if is_metadata else _sheet_name(path, source, options))
    sheet = read_table(path, options, grids)
    if not sheet:
        raise LexiscopeError(f"{path} has no rows under its header")
    key = options.id_column or (None if is_table(source) else options.path_column)
    if is_metadata:  # a manifest's --id-column is the manifest's alone
        keys = [] if is_table(source) else columns_named(sheet.header, key)
        roles = replace(options, label_column="", split_column="", mask_column="", frame_column="")
        return TableFile(_table(path, sheet, roles), keys, is_metadata)
    if not columns_named(sheet.header, options.label_column):
        sheet = widened(sheet) or sheet
    wide = widened_by_suffix(sheet)
    return TableFile(
        _table(path, sheet, _with_guesses(sheet, options)),
        columns_named(sheet.header, key),
        is_metadata,
        wide=_table(path, wide, options) if wide else None,
    )


def _table(path: str, sheet: Sheet, options: SourceOptions) -> Table:
    """A named column may be another table's. The key is chosen later, by its values."""
    roles: dict[str, Any] = {"path_column": "", "id_column": ""}
    for option in (f"{role}_column" for role in _ROLES):
        if (name := vars(options)[option]) and not columns_named(sheet.header, name):
            roles[option] = ""
    return Table(path, sheet, replace(options, **roles), is_of_labels=True)


def _with_guesses(sheet: Sheet, options: SourceOptions) -> SourceOptions:
    """In a table of labels, a column's values count beside its name."""
    guesses = {
        "split_column": _split_column,
        "mask_column": _mask_column,
        "group_column": _group_column,
    }
    found: dict[str, Any] = {k: of(sheet) for k, of in guesses.items() if vars(options)[k] is None}
    return replace(options, **found)


def _usual(sheet: Sheet, role: str) -> list[int]:
    return columns_named(sheet.header, ",".join(USUAL_COLUMNS[role]))


def _split_column(sheet: Sheet) -> str | None:
    named = () if _usual(sheet, "split") else enumerate(sheet.header)
    return next((name for at, name in named if name and are_splits(sheet.values(at))), None)


def _group_column(sheet: Sheet) -> str | None:
    """A study's groups are often its arms, such as `control`."""
    for at in _usual(sheet, "group")[:1]:
        is_numbered = any(c.isdecimal() for name in sheet.values(at) for c in name)
        if sheet.header[at].lower() == "group" and not is_numbered:
            return ""
    return None


def _mask_column(sheet: Sheet) -> str | None:
    """A column `mask` may only say whether there is one."""
    further = [at for at, name in enumerate(sheet.header) if "mask" in column_key(name)]
    for at in _usual(sheet, "mask") + further:
        if any(map(names_a_file, sheet.values(at))):
            return sheet.header[at]
    return ""
