"""Manifests: a CSV or TSV file with a row for each image."""

import os
import unicodedata
from pathlib import Path

from lexiscope.jobs.sources.listing import Entry, Listing, SourceOptions
from lexiscope.jobs.text_files import column_key, read_sheet
from lexiscope.store.errors import LexiscopeError, listing

MANIFEST_ENDINGS = (".csv", ".tsv", ".txt")

# For each role, the names that are recognised, the preferred first.
USUAL_COLUMNS = {
    "path": ("path", "image_path", "file_path", "image_filename", "filename", "image", "file"),
    "id": ("image_id", "id"),
    "label": ("label", "class", "classification", "diagnosis", "category"),
    "split": ("split", "subset", "partition"),
    "mask": ("mask", "mask_path", "mask_filename", "mask_file"),
    "group": ("group_id", "patient_id", "patient", "subject_id", "group"),
}


def list_manifest(manifest: Path, options: SourceOptions) -> Listing:
    named: dict[str, str | None] = {r: vars(options)[f"{r}_column"] for r in USUAL_COLUMNS}
    path_names = (named["path"],) if named["path"] else USUAL_COLUMNS["path"]
    path_keys = set(map(column_key, path_names))
    sheet = read_sheet(
        manifest,
        lambda cell: column_key(cell) in path_keys,
        f"column {path_names[0]!r} (--path-column names the column of image files)",
    )
    columns = _assign_columns(manifest, sheet.header, named)
    others = other_columns(sheet.header, set(columns.values()))
    base = Path(options.root or manifest.parent)

    entries = []
    for line, cells in sheet.rows:
        value = {role: cells[index] for role, index in columns.items()}
        for role in ("path", "id"):
            if role in value and not value[role]:
                column = sheet.header[columns[role]]
                raise LexiscopeError(f"{manifest}, line {line}: the column {column!r} is empty")
        entries.append(
            Entry(
                image_id=value.get("id") or os.path.normpath(value["path"].replace("\\", "/")),
                path=_locate(base, value["path"]),
                masks=_locate_masks(base, value.get("mask", "")),
                label=value.get("label"),
                split=value.get("split"),
                group_id=value.get("group") or None,
                metadata={name: cells[index] or None for name, index in others.items()},
            )
        )
    understood = ", ".join(f"{role} = {sheet.header[index]}" for role, index in columns.items())
    return Listing(entries, [f"Columns: {understood}"])


def _assign_columns(
    manifest: Path, header: list[str], named: dict[str, str | None]
) -> dict[str, int]:
    keys = [column_key(name) for name in header]
    claimed = {column_key(name) for name in named.values() if name}
    columns = {}
    for role, name in named.items():
        if name == "":
            continue
        usual = [key for key in map(column_key, USUAL_COLUMNS[role]) if key not in claimed]
        key = column_key(name) if name else next((key for key in usual if key in keys), None)
        if key is None:
            continue
        if key not in keys:
            raise LexiscopeError(
                f"{manifest} has no column {name!r}; choose --{role}-column from: "
                f"{listing(filter(None, header))}"
            )
        if keys.count(key) > 1:
            raise LexiscopeError(f"{manifest} has two columns named {header[keys.index(key)]!r}")
        columns[role] = keys.index(key)
    if "path" not in columns:
        raise LexiscopeError(
            f"{manifest} needs a column of image files; name it with --path-column"
        )
    return columns


def other_columns(header: list[str], used: set[int]) -> dict[str, int]:
    others: dict[str, int] = {}
    for index, name in enumerate(header):
        if name and index not in used:
            others[f"{name} ({index + 1})" if name in others else name] = index
    return others


def _locate(base: Path, written: str) -> str:
    """A sheet made on Windows has backslashes, and macOS may spell the file's accents otherwise."""
    path = written.replace("\\", "/")
    spellings = dict.fromkeys(
        [path, written, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]
    )
    if len(spellings) > 1:
        path = next((name for name in spellings if os.path.lexists(base / name)), path)
    return os.path.normpath(base / path)


def _locate_masks(base: Path, written: str) -> tuple[str, ...]:
    """A cell may join several masks with `&`, unless that is part of a file's name."""
    whole = "&" in written and os.path.lexists(_locate(base, written))
    names = [written] if whole else [name.strip() for name in written.split("&")]
    return tuple(_locate(base, name) for name in names if name)
