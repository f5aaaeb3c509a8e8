"""Manifests: a table with a row for each image."""

import json
import unicodedata
from collections.abc import Iterator
from contextlib import suppress

from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry, Listing, SourceKind
from lexiscope.jobs.ingest.tables.cells import Grid, column_key
from lexiscope.jobs.ingest.tables.columns import USUAL_COLUMNS, assign_columns, other_columns
from lexiscope.jobs.ingest.tables.sheet import SHEET_ENDINGS, Sheet, read_grids, read_sheet
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.common.errors import LexiscopeError

_SPREADSHEET_ERRORS = frozenset(
    {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}
)


def list_manifest(
    manifest: str, options: SourceOptions, reader: Reader, grids: list[Grid] | None = None
) -> Listing:
    names = (options.path_column,) if options.path_column else USUAL_COLUMNS["path"]
    keys = set(map(column_key, names))
    needed = f"column {names[0]!r} (--path-column names the column of image files)"
    grids = grids or read_grids(manifest, options.sheet)
    sheet = read_sheet(manifest, lambda cell: column_key(cell) in keys, needed, grids)
    columns = assign_columns(manifest, sheet.header, options)
    if "path" not in columns:
        raise LexiscopeError(
            f"{manifest} needs a column of image files; name it with --path-column"
        )
    root = options.root_for(manifest)
    files = _Files(root, reader)
    entries = [
        make_entry(where, value, metadata, files.locate(value["path"]), files.masks(value))
        for where, value, metadata in records(manifest, sheet, columns)
    ]
    return Listing(entries, [describe_columns(sheet, columns)], root)


def records(
    manifest: str, sheet: Sheet, columns: dict[str, int]
) -> Iterator[tuple[str, dict[str, str], dict[str, str | None]]]:
    """Each row's line for messages, its values by role, and its other values by column name."""
    others = other_columns(sheet.header, set(columns.values()))
    for line, cells in sheet.rows:
        where, value = f"{manifest}, line {line}", {r: cells[at] for r, at in columns.items()}
        for role in (role for role, text in value.items() if text in _SPREADSHEET_ERRORS):
            raise LexiscopeError(f"{where}: the {role} is {value[role]}; correct or clear the cell")
        for role in ("path", "id"):
            if role in value and not value[role]:
                raise LexiscopeError(
                    f"{where}: the column {sheet.header[columns[role]]!r} is empty"
                )
        yield where, value, {name: cells[at] or None for name, at in others.items()}


def describe_columns(sheet: Sheet, columns: dict[str, int]) -> str:
    roles = ", ".join(f"{role} = {sheet.header[at]}" for role, at in columns.items())
    return f"Columns{f' of sheet {sheet.name!r}' if sheet.name else ''}: {roles}"


def written_id(value: dict[str, str]) -> str:
    return value.get("id") or paths.join("", value["path"].replace("\\", "/"))


def make_entry(
    where: str,
    value: dict[str, str],
    metadata: dict[str, str | None],
    path: str,
    masks: tuple[str, ...],
) -> Entry:
    frame = _frame(where, value.get("frame", ""))
    return Entry(
        image_id=written_id(value) + (f"#{frame}" if frame else ""),
        path=path,
        masks=masks,
        label=value.get("label"),
        split=value.get("split"),
        group_id=value.get("group") or None,
        metadata=metadata,
        frame=frame,
    )


def _frame(where: str, written: str) -> int | None:
    number = written.removesuffix(".0")
    if written and not (number.isdecimal() and len(number) < 10 and int(number)):
        raise LexiscopeError(f"{where}: the frame must be a whole number from 1, not {written!r}")
    return int(number) if written else None


class _Files:
    def __init__(self, base: str, reader: Reader) -> None:
        self._base = base
        self._reader = reader

    def locate(self, written: str) -> str:
        """A sheet made on Windows has backslashes, and macOS may spell accents otherwise."""
        path = written.replace("\\", "/")
        forms = (unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
        tried = [paths.join(self._base, name) for name in dict.fromkeys((path, written, *forms))]
        return next(filter(self._reader.exists, tried), tried[0]) if len(tried) > 1 else tried[0]

    def masks(self, value: dict[str, str]) -> tuple[str, ...]:
        """A cell may hold a list, or join several with `&` unless that is in a file's name."""
        written = value.get("mask", "")
        whole = "&" in written and self._reader.exists(self.locate(written))
        names = [written] if whole else written.split("&")
        if written.startswith(('["', "[]")):
            with suppress(ValueError):
                names = [str(name) for name in json.loads(written)]
        return tuple(self.locate(name.strip()) for name in names if name.strip())


SOURCE = SourceKind(
    name="a manifest",
    list_images=lambda source, options, headers: list_manifest(source, options, headers.reader),
    endings=SHEET_ENDINGS,
    options=("root", "sheet", *(f"{role}_column" for role in USUAL_COLUMNS)),
)
