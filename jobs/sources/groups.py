"""Groups, usually patients: from file names, DICOM's patient tag, and columns that identify."""

import re
import shlex
from collections import Counter, defaultdict

from lexiscope.jobs.sheets.cells import column_key
from lexiscope.jobs.sources.headers import Headers
from lexiscope.jobs.sources.listing import Row, SourceOptions
from lexiscope.store.errors import LexiscopeError, UsageError, listing
from lexiscope.store.reporting import Reporter, counted

# The widest first, since a patient's cases and lesions must stay together.
_IDENTIFIER_COLUMNS = (
    *("participant_id", "participant", "subject", "mrn", "medical_record_number"),
    *("patient_number", "patient_no", "person_id", "case_id", "lesion_id"),
)
_NAMES_AN_IDENTIFIER = re.compile(
    r"(id|identifier|no|nr|num|number|code|key|#)\.?$|patient|subject|person|participant|proband"
    r"|^(pt|pat|case|lesion|study|exam|visit|encounter|accession|record|donor|animal|individual"
    r"|specimen|slide|series|scan|volume|video|name)$"
)
_NAMES_A_PROPERTY = re.compile(
    r"(label|class|category|diagnosis|icd|site|cent(re|er)|hospital|scanner|device|reader|rad)"
    r"(id|no|nr|number|code)?$|(\b|patient|subject)age|sex|gender|weight|height|size|date|position"
)
# Such as P017, HAM_0001234, 000123, a UID or a hash.
_CODE = re.compile(
    r"[a-z]+[-_]?\d[\w-]*|0\d{2,}|\d{6,}|(\d+\.){3,}\d+|[\da-f-]{16,}", re.IGNORECASE
)
# A column with fewer values is a category, unless the dataset itself is tiny.
_MIN_IDENTIFIERS = 8


def group_by_pattern(rows: list[Row], pattern: str, base: str) -> None:
    """A pattern with a slash is searched for in the path below `base`, any other in the name."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise UsageError(f"--group-pattern is not a regular expression: {error}") from error

    def searched(path: str) -> str:
        return path.removeprefix(f"{base}/") if "/" in pattern else path.rpartition("/")[2]

    for row in rows:
        if found := compiled.search(searched(row["path"])):
            row["group_id"] = "/".join(filter(None, found.groups())) or found[0] or None
    if not any(row["group_id"] for row in rows):
        raise LexiscopeError(
            f"--group-pattern {pattern} matches no image, such as {searched(rows[0]['path'])}"
        )


def group_by_patient(rows: list[Row], options: SourceOptions, headers: Headers) -> int:
    """Fill the gaps, and return how many there were."""
    if options.group_pattern == "":
        return 0
    tagged = [row for row in rows if not row["group_id"] and headers[row["path"]].patient_hash]
    # One patient's images must not be in two groups, one written and one hashed.
    written = defaultdict(set)
    for row in rows if tagged else ():
        if row["group_id"]:
            written[headers[row["path"]].patient_hash].add(row["group_id"])
    for row in tagged:
        patient = headers[row["path"]].patient_hash
        if len(written[patient]) > 1:
            raise LexiscopeError(
                f"{row['image_id']} has no group, and other images of its DICOM patient have "
                f"several ({listing(sorted(written[patient]))}); give it one"
            )
        row["group_id"] = min(written[patient], default=patient)
    return len(tagged)


def group_by_identifier(rows: list[Row], options: SourceOptions, reporter: Reporter) -> None:
    """Fill the gaps that are left from a column of the metadata, where it also stays."""
    if options.group_column is not None or options.group_pattern:
        return
    columns = {column_key(name): name for name in _metadata_columns(rows)}
    for name in filter(None, (columns.get(column_key(usual)) for usual in _IDENTIFIER_COLUMNS)):
        valued = [(row, value) for row in rows if (value := dict(row["metadata"]).get(name))]
        groups = {value: row["group_id"] for row, value in valued if row["group_id"]}
        if gaps := [(row, value) for row, value in valued if not row["group_id"]]:
            reporter.note(f"The column {name!r} gives the group of {counted(len(gaps), 'image')}")
        for row, value in gaps:
            row["group_id"] = groups.get(value, value)


def check_no_unused_identifier(rows: list[Row], options: SourceOptions) -> None:
    """For rows that are about to be split."""
    if options.group_column == "":
        return
    # A file's frames go to one side in any case, so they count once.
    files = {row["path"]: row for row in rows if not row["group_id"]}
    values: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, value in (pair for row in files.values() for pair in row["metadata"] if pair[1]):
        values[name][value] += 1
    for name, uses in values.items():
        if _is_repeated_identifier(name, uses):
            value, count = uses.most_common(1)[0]
            raise LexiscopeError(
                f"the column {name!r} may identify a patient or case, as {count:,} images have "
                f"{value!r}, and the split would put one on both sides; give --group-column "
                f'{shlex.quote(name)}, or --group-column "" if the images have no groups'
            )


def _metadata_columns(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name, _ in row["metadata"]))


def _is_repeated_identifier(name: str, uses: Counter[str]) -> bool:
    key, images = column_key(name), uses.total()
    if not max(3, min(_MIN_IDENTIFIERS, images / 4)) <= len(uses) < images:
        return False
    codes = sum(bool(_CODE.fullmatch(value)) for value in uses)
    looks_like_one = _NAMES_AN_IDENTIFIER.search(key) or codes > 0.9 * len(uses)
    return bool(looks_like_one) and not _NAMES_A_PROPERTY.search(key)


def report_groups(rows: list[Row], from_tags: int, reporter: Reporter) -> None:
    groups = [row["group_id"].lower() for row in rows if row["group_id"]]
    if groups:
        origin = f" ({from_tags:,} by DICOM's Patient ID)" if from_tags else ""
        reporter.note(
            f"Groups: {len(set(groups)):,}, on {len(groups):,} of "
            f"{counted(len(rows), 'image')}{origin}"
        )
