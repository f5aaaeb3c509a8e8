"""Which column of a manifest has which role."""

from difflib import get_close_matches

from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.tables.cells import column_key
from lexiscope.store.common.errors import LexiscopeError, listing

# For each role, the names that are recognised, the preferred first.
USUAL_COLUMNS = {
    "path": ("path", "image_path", "file_path", "image_filename", "filename", "image", "file"),
    "id": ("image_id", "id"),
    "label": ("label", "class", "classification", "diagnosis", "category"),
    "split": ("split", "subset", "partition"),
    "mask": ("mask", "mask_path", "mask_filename", "mask_file"),
    "group": ("group_id", "patient_id", "patient", "subject_id", "group"),
    # Never guessed: a column `frame` may count from 0, or tell where a PNG file was cut from.
    "frame": (),
}


def named_columns(options: SourceOptions) -> dict[str, str | None]:
    named = {role: vars(options)[f"{role}_column"] for role in USUAL_COLUMNS}
    return named | ({"group": ""} if options.group_pattern else {})


def assign_columns(manifest: str, header: list[str], options: SourceOptions) -> dict[str, int]:
    named = named_columns(options)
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
            likely = get_close_matches(key, keys, n=1)
            raise LexiscopeError(
                f"{manifest} has no column {name!r}; choose --{role}-column from: "
                f"{listing(filter(None, header))}",
                fix={f"{role}_column": header[keys.index(close)] for close in likely},
            )
        if keys.count(key) > 1:
            raise LexiscopeError(
                f"{manifest} has two columns named {header[keys.index(key)]!r}; rename one"
            )
        columns[role] = keys.index(key)
    return columns


def other_columns(header: list[str], used: set[int]) -> dict[str, int]:
    others: dict[str, int] = {}
    for index, name in enumerate(header):
        if name and index not in used:
            others[f"{name} ({index + 1})" if name in others else name] = index
    return others
