"""Hugging Face's image folders: a table named `metadata`, with a column `file_name`."""

import json
import posixpath
import re
from contextlib import suppress
from dataclasses import replace

from lexiscope.jobs.ingest.exports.image_paths import Locator, top_folder
from lexiscope.jobs.ingest.exports.listings import (
    BOXES,
    Record,
    box_classes,
    class_folders,
    list_records,
    with_other_images,
)
from lexiscope.jobs.ingest.image_files.contents import unpacked_names
from lexiscope.jobs.ingest.image_files.folder_names import split_of_folder
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Listing, SourceKind
from lexiscope.jobs.ingest.tables.cells import cell_text, column_key
from lexiscope.jobs.ingest.tables.columns import USUAL_COLUMNS, other_columns
from lexiscope.jobs.ingest.tables.sheet import headings, read_grids, read_sheet
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, listing

_TABLES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_SPLIT_FOLDERS = ("train", "test", "valid", "val", "validation")


def _list_imagefolder(source: str, options: SourceOptions, headers: Headers) -> Listing:
    if not paths.is_folder(source):
        root = top_folder(source)
        table = source.removeprefix(f"{root}/")
        rows = _rows(root, table, options)
        inside = ((posixpath.join(posixpath.dirname(table), name), row) for name, row in rows)
        return list_records(source, root, [(n, None, row) for n, row in inside], options, headers)
    names = unpacked_names(source)
    locator, tables = Locator(names), _tables(source, names)
    if not tables:
        raise LexiscopeError(f"{source} has no metadata.csv or .jsonl with a column 'file_name'")
    records: list[Record] = []
    spellings: dict[str, str] = {}
    # The table that is nearest to an image describes it.
    for table in sorted(tables, key=lambda name: -name.count("/")):
        rows, folder = _rows(source, table, options, spellings), posixpath.dirname(table)
        written, taken = [name for name, _ in rows], {name for name, *_ in records}
        located = locator.locate(table, written) or [paths.join(folder, name) for name in written]
        split = split_of_folder(folder)
        pairs = zip(located, rows, strict=True)
        records += [(name, split, row) for name, (_, row) in pairs if name not in taken]
    has_label = any(column_key(name) == "label" for *_, row in records for name in row)
    by_folders = options.label_column is None and not has_label and class_folders(names)
    for_rows = replace(options, label_column="") if by_folders else options
    found = list_records(source, source, records, for_rows, headers)
    found = replace(found, notes=[f"Image folder: {listing(tables)}", *found.notes])
    return with_other_images(found, source, names, options, headers)


def _is_file_name(column: str) -> bool:
    """`filename`, as one word, is in many tables that are not Hugging Face's."""
    return bool(re.fullmatch("(image[ _-])?file[ _-]name", column, re.IGNORECASE))


def _tables(root: str, names: list[str]) -> list[str]:
    """One for each folder, which may have the same table in several formats."""
    tables = [name for name in names if posixpath.basename(name).lower() in _TABLES]
    found = [name for name in tables if _has_file_names(f"{root}/{name}")]
    # Another split's table must not be passed over because it is damaged.
    found += [name for name in tables if found and split_of_folder(name.rpartition("/")[0])]
    return sorted({posixpath.dirname(name): name for name in reversed(found)}.values())


def _has_file_names(table: str) -> bool:
    try:
        return bool(headings(read_grids(table), lambda cells: any(map(_is_file_name, cells))))
    except LexiscopeError:
        return b"file_name" in paths.read_bytes(table).replace(b"\0", b"")


def _rows(
    root: str, table: str, options: SourceOptions, spellings: dict[str, str] | None = None
) -> list[tuple[str, dict[str, str]]]:
    """Each file's name as it is written, and its other cells. A mask's name starts at `root`.

    `spellings` collects the columns' names, so that `Label` in one table is `label` in the next.
    """
    sheet = read_sheet(f"{root}/{table}", _is_file_name, "column 'file_name'")
    at = next(at for at, name in enumerate(sheet.header) if _is_file_name(name))
    known = {} if spellings is None else spellings
    others = other_columns([known.setdefault(column_key(n), n) for n in sheet.header], {at})
    masks = set(map(column_key, filter(None, [options.mask_column, *USUAL_COLUMNS["mask"]])))
    masks = {name for name in others if column_key(name) in masks}
    rows = []
    for line, cells in sheet.rows():
        if not cells[at]:
            raise LexiscopeError(f"{root}/{table}, line {line}: the column 'file_name' is empty")
        row = {name: cells[position] for name, position in others.items()}
        row |= {n: paths.join(posixpath.dirname(table), row[n]) for n in masks if row[n]}
        with suppress(KeyError, ValueError, RecursionError):
            decoded = box_classes(row | {BOXES: json.loads(row[BOXES])})
            row = {name: cell_text(value) for name, value in decoded.items()}
        rows.append((cells[at], row))
    return rows


def _is_export(source: str, names: list[str], options: SourceOptions) -> bool:
    if options.layout or options.root or options.path_column:
        return False
    if names:
        tables = _tables(source, names)
        locator = Locator(names if tables else ())
        return any(locator.locate(t, [n for n, _ in _rows(source, t, options)]) for t in tables)
    # One split's table is a manifest like any other, unless its ids would clash with another's.
    folder, table = posixpath.split(source)
    top = posixpath.dirname(folder)
    if not split_of_folder(posixpath.basename(folder)) or not _tables(folder, [table]):
        return False
    others = {f"{top}/{split}" for split in _SPLIT_FOLDERS} - {folder}
    first = _rows(folder, table, options)[:1]
    return any(paths.is_file(f"{other}/{name}") for other in others for name, _ in first)


SOURCE = SourceKind(
    name="a Hugging Face image folder",
    list_images=_list_imagefolder,
    read_as="imagefolder",
    is_export=_is_export,
    priority=13,
    options=("layout", *(f"{role}_column" for role in USUAL_COLUMNS if role != "path")),
)
