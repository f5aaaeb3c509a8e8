"""Reading the files of --labels and --metadata. A column that is named may be in any of them."""

import posixpath
from dataclasses import dataclass, replace
from typing import Any

from lexiscope.jobs.images.formats import image_endings
from lexiscope.jobs.ingest.image_files.folder_names import split_in
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.tables.cells import without_collector
from lexiscope.jobs.ingest.tables.columns import USUAL_COLUMNS, columns_named
from lexiscope.jobs.ingest.tables.entries import Table, read_table
from lexiscope.jobs.ingest.tables.python_tables import is_python_table
from lexiscope.jobs.ingest.tables.sheet import WORKBOOK_ENDINGS, Sheet, is_table, read_grids
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.image_ids import without_ending
from lexiscope.store.common.names import USUAL_SPLITS, split_name

_ROLES = ("label", "split", "group", "mask", "frame")


@dataclass(frozen=True, eq=False)
class TableFile:
    table: Table
    keys: list[int]  # the columns that --id-column names
    is_metadata: bool
    split: str | None = None  # which its name gives, as in `train.csv` beside `test.csv`

    @property
    def name(self) -> str:
        return posixpath.basename(self.table.path)


@without_collector()
def read_table_files(source: str, options: SourceOptions) -> list[TableFile]:
    files = [_read(path, source, options, is_metadata=False) for path in options.label_files]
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
            if any(_has_role(file.table, role) for file in files) or (
                role == "label" and _labels_a_folder(source, files, name)
            ):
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


def _split_of(file: TableFile) -> str | None:
    """From `train.csv`, or from `train/labels.csv`."""
    folder = split_name(posixpath.basename(posixpath.dirname(file.table.path)))
    return split_in(file.name) or (folder if folder in USUAL_SPLITS else None)


def _has_role(table: Table, role: str) -> bool:
    return bool(table.labels) if role == "label" else role in table.columns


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
    if not sheet.rows:
        raise LexiscopeError(f"{path} has no rows under its header")
    roles: dict[str, Any] = {"path_column": "", "id_column": ""}
    for role in _ROLES:
        name = vars(options)[f"{role}_column"]
        if (is_metadata and role != "group") or (name and not columns_named(sheet.header, name)):
            name = ""
        roles[f"{role}_column"] = (
            _by_values(sheet, role) if name is None and not is_metadata else name
        )
    key = options.id_column or (None if is_table(source) else options.path_column)
    # For --metadata, a manifest's --id-column is the manifest's alone.
    keys = [] if is_metadata and is_table(source) else columns_named(sheet.header, key)
    return TableFile(Table(path, sheet, replace(options, **roles)), keys, is_metadata)


def _by_values(sheet: Sheet, role: str) -> str | None:
    """The name of the column that has this role, "" if none has, or None for the usual names."""
    usual = columns_named(sheet.header, ",".join(USUAL_COLUMNS[role]))
    if role == "mask" and usual:  # it may only say whether there is one
        names = sheet.values(usual[0])
        return None if any(without_ending(n, image_endings()) != n for n in names) else ""
    if role == "group" and usual and sheet.header[usual[0]].lower() == "group":
        # A study's groups are often its arms, such as `control`.
        return None if any(c.isdecimal() for name in sheet.values(usual[0]) for c in name) else ""
    if role == "split" and not usual:
        for at, name in enumerate(sheet.header):
            cells = sheet.values(at)
            if name and cells and all(split_name(cell) in USUAL_SPLITS for cell in cells):
                return name
    return None
