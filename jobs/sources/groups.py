"""Groups, usually patients, from file names and from DICOM's patient tag."""

import re
from collections import defaultdict

from lexiscope.jobs.sources.headers import Headers
from lexiscope.jobs.sources.listing import Row, SourceOptions
from lexiscope.store.errors import LexiscopeError, UsageError, listing
from lexiscope.store.reporting import Reporter, counted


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


def report_groups(rows: list[Row], from_tags: int, reporter: Reporter) -> None:
    groups = [row["group_id"].lower() for row in rows if row["group_id"]]
    if groups:
        origin = f" ({from_tags:,} by DICOM's Patient ID)" if from_tags else ""
        reporter.note(
            f"Groups: {len(set(groups)):,}, on {len(groups):,} of "
            f"{counted(len(rows), 'image')}{origin}"
        )
