"""Groups, usually patients: from file names, DICOM's patient tag, and metadata columns."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import pyarrow as pa

from lexiscope.jobs.ingest.catalogue.rows import entries_of
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.tables.cells import column_key, whole
from lexiscope.jobs.ingest.tables.columns import NAMES_A_PROPERTY, NAMES_A_SUBJECT, USUAL_COLUMNS
from lexiscope.jobs.ingest.volumes.cases import group_by_volume, is_grouped_by_volume
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.reporting import Reporter, counted

_PATIENT_COLUMNS = (
    *("participant_id", "participant", "subject", "mrn", "medical_record_number"),
    *("patient_number", "patient_no", "patient_index", "person_id"),
)
# One patient can have several, so whatever names the patient comes first.
_CASE_COLUMNS = ("case_id", "lesion_id")
_NAMES_AN_IDENTIFIER = re.compile(r"(id|identifier|no|nr|num|number|code|key|#)\.?$|^column\d+$")
# Such as P017, HAM_0001234, 000123, a UID or a hash.
_CODE = re.compile(r"[a-z]+[-_]?\d[\w-]*|0\d{2,}|\d{6,}|(\d+\.){3,}\d+|[\da-f-]{16,}", re.I)
# With fewer values, a column that does not name a patient or case is a category.
_MIN_IDENTIFIERS = 8
# For --group-pattern: the names `patient17_2.png`, and `10_left.png` beside `10_right.png`.
_PATIENT_IN_NAME = (
    r"(?i)(?<![a-z])(?:patient|pat|subject|subj|sub|participant|person|case)[ _-]?\d+",
    r"(?i)^(.*?\d)[ _-]+(?:left|right|l|r|od|os)[ _.-]",
)


def group_by_pattern(rows: list[Entry], pattern: str, base: str) -> None:
    """A pattern with a slash is searched for in the path below `base`, any other in the name."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise UsageError(f"--group-pattern is not a regular expression: {error}") from error

    def searched(path: str) -> str:
        return path.removeprefix(f"{base}/") if "/" in pattern else path.rpartition("/")[2]

    for row in rows:
        if found := compiled.search(searched(row.path)):
            row.group_id = _captured(found) or None
    if not any(row.group_id for row in rows):
        raise LexiscopeError(
            f"--group-pattern {pattern} matches no image; the images have names such as "
            f"{searched(rows[0].path)}"
        )


def fill_groups(
    rows: list[Entry],
    source: str,
    options: SourceOptions,
    headers: Headers,
    folders: Mapping[str, str | None],
    keys: Sequence[str],
) -> None:
    """Find a group for the rows that got none from the group column or the pattern.

    `keys` are the columns by which one row of labels was joined to several files.
    """
    uses_columns = options.group_column is None and not options.group_pattern
    _group_by_columns(rows, _PATIENT_COLUMNS if uses_columns else (), headers.reporter)
    from_tags = _group_by_patient_tag(rows, options, headers)
    if options.group_column is None and options.group_pattern is None and not from_tags:
        _group_by_folder(rows, folders)
    _group_by_columns(rows, (*_CASE_COLUMNS, *keys) if uses_columns else (), headers.reporter)
    group_by_volume(rows, source)
    _report(rows, from_tags, headers.reporter)


def _group_by_patient_tag(rows: list[Entry], options: SourceOptions, headers: Headers) -> int:
    """Fill the gaps, and return how many there were."""
    if options.group_pattern == "":
        return 0
    tagged = [row for row in rows if not row.group_id and headers[row.path].patient_hash]
    # One patient's images must not be in two groups, one written and one hashed.
    written = defaultdict(set)
    for row in rows if tagged else ():
        if row.group_id:
            written[headers[row.path].patient_hash].add(row.group_id)
    for row in tagged:
        patient = headers[row.path].patient_hash
        if len(written[patient]) > 1:
            raise LexiscopeError(
                f"{row.image_id} has no group, and other images with its DICOM Patient ID are "
                f"in several groups ({listing(sorted(written[patient]))}); give it a group"
            )
        row.group_id = min(written[patient], default=patient)
    return len(tagged)


def _group_by_folder(rows: list[Entry], folders: Mapping[str, str | None]) -> None:
    """`folders` has the name of the patient's folder, by a file's path."""
    inside = [(row, folder) for row in rows if (folder := folders.get(row.path))]
    groups = {folder: row.group_id for row, folder in inside if row.group_id}
    for row, folder in inside:
        row.group_id = row.group_id or groups.get(folder, folder)


def _group_by_columns(rows: list[Entry], usual_names: Sequence[str], reporter: Reporter) -> None:
    """Fill the gaps from the metadata, where the column also stays."""
    columns = {column_key(name): name for name in {n for row in rows for n in row.metadata}}
    for name in filter(None, (columns.get(column_key(usual)) for usual in usual_names)):
        valued = [(row, whole(value)) for row in rows if (value := row.metadata.get(name))]
        groups = {value: row.group_id for row, value in valued if row.group_id}
        if gaps := [(row, value) for row, value in valued if not row.group_id]:
            reporter.note(f"The column {name!r} gives the group of {counted(len(gaps), 'image')}")
        for row, value in gaps:
            row.group_id = groups.get(value, value)


def check_no_unused_identifier(images: pa.Table, options: SourceOptions) -> None:
    """Before a split is made, refuse a column that looks like a patient id and is not the group."""
    if options.group_column is not None or options.group_pattern:
        return
    cases = set(map(column_key, _CASE_COLUMNS)) | _keys_that_group(images)
    # By column and value, the groups or files that have it. A patient's group needs no check.
    units: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for row in entries_of(images, "group_id", "volume", "metadata"):
        group = row.group_id
        is_folder = f"/{group}/" in row.path  # which may be only one study of the patient
        if (
            not group
            or is_folder
            or is_grouped_by_volume(row)
            or any(
                column_key(n) in cases and whole(v or "") == group for n, v in row.metadata.items()
            )
        ):
            for name, value in ((n, v) for n, v in row.metadata.items() if v):
                units[name][value].add(group or row.path)
    for name, by_value in units.items():
        uses = Counter({value: len(found) for value, found in by_value.items()})
        if _is_repeated_identifier(name, uses):
            raise LexiscopeError(
                f"the column {name!r} may identify a patient or case, because several images have "
                f"the value {uses.most_common(1)[0][0]!r}; to keep such images in the same split, "
                f"add --group-column {shlex.quote(name)}; if the images have no groups, add "
                '--group-column ""',
                fix={"group_column": name},
            )


def check_no_patient_in_names(images: pa.Table, options: SourceOptions) -> None:
    """Before a split is made, refuse files whose names show that they share a patient."""
    if options.group_column is not None or options.group_pattern is not None:
        return
    rows = entries_of(images, "group_id", "volume")
    paths = {row.path for row in rows if not row.group_id or is_grouped_by_volume(row)}
    names = sorted(path.rpartition("/")[2] for path in paths)
    for pattern in map(re.compile, _PATIENT_IN_NAME):
        files = defaultdict(set)
        for name in names:
            if found := pattern.search(name):
                files[_captured(found)].add(name)
        shared = [sorted(same) for same in files.values() if len(same) > 1]
        if shared and len(files) > 2 and sum(map(len, files.values())) > len(names) / 2:
            raise LexiscopeError(
                f"{shared[0][0]} and {shared[0][1]} seem to show one patient; to keep such images "
                'in the same split, add --group-pattern; if they do not, add --group-column ""',
                fix={"group_pattern": pattern.pattern},
            )


def _captured(found: re.Match[str]) -> str:
    return "/".join(filter(None, found.groups())) or found[0]


def _keys_that_group(images: pa.Table) -> set[str]:
    """Of the columns that gave every group, such as a study's id, those that name no patient."""
    is_group: dict[str, bool] = {}
    for row in entries_of(images, "group_id", "metadata"):
        for name, value in ((n, v) for n, v in row.metadata.items() if v):
            is_group[name] = is_group.get(name, True) and whole(value) == row.group_id
    patients = set(map(column_key, (*USUAL_COLUMNS["group"], *_PATIENT_COLUMNS)))
    return {column_key(name) for name, always in is_group.items() if always} - patients


def _is_repeated_identifier(name: str, uses: Counter[str]) -> bool:
    key = column_key(name)
    if not 3 <= len(uses) < uses.total():
        return False
    if NAMES_A_SUBJECT.fullmatch(key):
        return True
    if len(uses) < min(_MIN_IDENTIFIERS, uses.total() / 4) or NAMES_A_PROPERTY.search(key):
        return False
    codes = sum(bool(_CODE.fullmatch(value)) for value in uses)
    return bool(_NAMES_AN_IDENTIFIER.search(key)) or codes > 0.9 * len(uses)


def _report(rows: list[Entry], from_tags: int, reporter: Reporter) -> None:
    groups = [row.group_id.lower() for row in rows if row.group_id]
    if groups:
        origin = f" ({from_tags:,} by DICOM's Patient ID)" if from_tags else ""
        reporter.note(
            f"Groups: {len(set(groups)):,}, on {len(groups):,} of "
            f"{counted(len(rows), 'image')}{origin}"
        )
