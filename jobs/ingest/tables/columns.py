"""Which column of a table has which role, and what its name says that it holds."""

import re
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
# Of a table that is joined to images, the preferred first. A bare `id` may be the row's number.
ID_COLUMNS = (
    *("imageid", "filename", "file", "imagepath", "path", "image", "imagename", "id", "name"),
    *("imagefilename", "filepath", "imagefilepath", "imageindex"),
)
_ENDS_LIKE_AN_ID = re.compile(r"\D*([\s_-](?i:id|index|name|file|filename|path)|[a-z]I[Dd])")

# These are matched with a `column_key`.
_NUMBERED = r"(name|u?id|no|nr|num|number|code|key|index|idx)?\.?"
_PATIENTS = "patient(en)?|pat|pt|p|subject|subj|sub|person|participant|proband|volunteer|individual"
NAMES_A_PATIENT = re.compile(rf"({_PATIENTS}){_NUMBERED}")
NAMES_A_SUBJECT = re.compile(
    rf"({_PATIENTS}|donor|animal|mouse|rat|case|lesion|study|exam|visit|encounter|accession|record"
    rf"|specimen|slide|series|scan|volume|video){_NUMBERED}|name"
)
NAMES_AN_IMAGE = re.compile(
    rf"(image|img|file|picture|photo|dicom|slice|frame|(sop)?instance)(path|{_NUMBERED})"
)
NAMES_A_PROPERTY = re.compile(
    r"(label|class|category|diagnosis|icd|site|cent(re|er)|scanner|device|reader|rad)"
    r"(id|no|nr|number|code)?$|hospital(id)?$|(^|patient|subject)age|date$|^date"
)
_NAMES_A_PART = re.compile(
    rf"(study|exam|visit|series|scan){_NUMBERED}|.*(view(position)?|side|laterality|eye|breast|knee"
    r"|date|timepoint|uid|slice(index|idx)?|(file)?path|filename)"
)
_IDENTIFIER = re.compile(
    r".*([\s_.-](?i:u?id|no|nr|num|number|code|key)\.?|[a-z\d]U?I[Dd])|(?i:u?id)"
)


def names_an_identifier(name: str) -> bool:
    key = column_key(name)
    is_known = NAMES_A_SUBJECT.fullmatch(key) or NAMES_AN_IMAGE.fullmatch(key) or is_id_column(name)
    return bool(is_known or _IDENTIFIER.fullmatch(name)) and not NAMES_A_PROPERTY.search(key)


def names_a_part(name: str) -> bool:
    """Whether the column tells some of a patient's images from the others."""
    key = column_key(name)
    return bool(NAMES_AN_IMAGE.fullmatch(key) or _NAMES_A_PART.fullmatch(key))


def is_id_column(name: str) -> bool:
    return column_key(name) in ID_COLUMNS or bool(_ENDS_LIKE_AN_ID.fullmatch(name))


def columns_named(header: list[str], names: str | None) -> list[int]:
    """The column of that name, or else those of a list with commas."""
    keys = list(map(column_key, header))
    wanted = [column_key(names or "")]
    if wanted[0] not in keys:
        wanted = wanted[0].split(",")
    return [keys.index(key) for key in wanted if key and key in keys]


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
