"""The group of a slice whose patient is not known: its volume, or the case that holds several.

NIfTI names no patient, so only the files' names show that two MR sequences are of one case.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Collection

from lexiscope.jobs.images.formats.nifti import FORMAT
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.io import paths
from lexiscope.store.common.image_ids import without_ending
from lexiscope.store.common.names import fold

_SEQUENCES = (
    r"t[12](?:w|c|ce|gd|n|f)?|flair|pd|adc|dwi|dti|hbv|swi|mra|ct|cta|pet|suv|mri?"
    r"|arterial|venous|pre|post"
)
_SEQUENCE = re.compile(rf"(?:(?:^|[_. -])(?:{_SEQUENCES}))+$", re.IGNORECASE)
# nnU-Net numbers the channels of a case that has a number itself, as in `case_017_0001`.
_CHANNEL = re.compile(r"(?<=\d)_000\d$")
_BIDS_SUBJECT = re.compile(r"(?<![^/_])sub-[a-zA-Z\d]+")


def is_nifti(path: str) -> bool:
    return paths.ending(path) in FORMAT.endings


def without_sequence(stem: str) -> str:
    return _SEQUENCE.sub("", _CHANNEL.sub("", stem))


def group_by_volume(rows: list[Entry], source: str) -> None:
    """Fill the gaps. If another slice of the case has a group, that is used."""
    slices = [row for row in rows if row.volume or (is_nifti(row.path) and not row.vector_hash)]
    if all(row.group_id for row in slices):
        return
    names = {row.path: _inside(row.path, source) for row in slices if is_nifti(row.path)}
    uses = Counter(map(posixpath.basename, names.values()))
    classes = {fold(row.label) for row in rows if row.label}
    cases = {
        path: _case(name, uses[posixpath.basename(name)] > 1, classes)
        for path, name in names.items()
    }
    by_case = [(row, cases.get(row.path) or row.volume) for row in slices]
    groups = {case: row.group_id for row, case in by_case if row.group_id}
    for row, case in by_case:
        row.group_id = row.group_id or groups.get(case, case)


def is_grouped_by_volume(row: Entry) -> bool:
    """Then one patient may still have several groups."""
    group, path = row.group_id or "", row.path
    is_named_so = is_nifti(path) and all(part in path for part in group.split("/"))
    return is_named_so or group == row.volume


def _inside(path: str, source: str) -> str:
    return path.removeprefix(
        f"{source}/" if path.startswith(f"{source}/") else f"{posixpath.dirname(source)}/"
    )


def _case(name: str, recurs: bool, classes: Collection[str]) -> str:
    if subject := _BIDS_SUBJECT.search(name):
        return subject[0]
    *folders, stem = without_ending(name).split("/")
    is_own_folder = (
        folders and fold(folders[-1]) not in classes and _is_part_of(folders[-1], stem, recurs)
    )
    # Each sequence may have a folder too, as in `T1/007_T1` and `T2/007_T2`.
    parts = map(without_sequence, folders if is_own_folder else [*folders, stem])
    return "/".join(filter(None, parts)) or stem


def _is_part_of(folder: str, stem: str, recurs: bool) -> bool:
    """Whether the folder names the case, and the file only what it holds: `p07/p07_frame01`."""
    numbered = re.match(r".*\d", folder)
    if not numbered:
        return False
    rest = stem.removeprefix(numbered[0])
    if rest == stem:
        return recurs and bool(re.fullmatch(r"(?i)[a-z]\D*\d?\D*", stem))
    return not rest or bool(re.fullmatch(r"(?i)[_. -](?=.*[a-z])(?!.*\d{3}).*", rest))
