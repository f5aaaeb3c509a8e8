"""Where the images lie that an export's file lists."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from lexiscope.jobs.ingest.image_files.folder_names import (
    FOR_ANNOTATIONS,
    split_in,
    split_of_file,
    split_of_folder,
)
from lexiscope.jobs.io.containers import member_name
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.image_ids import IdMatcher

_FOR_IMAGES = re.compile(r"\b(jpeg)?(images?|imgs?|data)\b", re.IGNORECASE)

# By the folder that paths would start from, the name of each listed file that is there.
_Found = dict[str, dict[str, str]]


def top_folder(file: str) -> str:
    """The export that a file belongs to. Ids start there, so those of two splits cannot clash."""
    folder = posixpath.dirname(file)
    while (name := posixpath.basename(folder)).lower() in FOR_ANNOTATIONS:
        folder = posixpath.dirname(folder)
    is_split = split_of_folder(name) and not split_in(posixpath.basename(file))
    return posixpath.dirname(folder) if is_split else folder


def shared_depth(first: str, second: str) -> int:
    return len(posixpath.commonpath([f"/{first}", f"/{second}"]).rstrip("/").split("/"))


class Locator:
    """Finds the images that a file lists, as their paths may start from any folder."""

    def __init__(self, names: Iterable[str]) -> None:
        self._matcher = IdMatcher(names, endings=frozenset())  # `a.png` may be the mask of `a.jpg`

    def locate(self, file: str, written: Sequence[str]) -> list[str] | None:
        """Their names, from the folder that fits best; None if none of them is there."""
        whole = [member_name(name.replace("\\", "/")) for name in written]
        # They may begin with the folders of the computer that made the export.
        start = posixpath.commonpath([f"/{posixpath.dirname(name)}" for name in whole] or [""])
        for skipped in range(start.rstrip("/").count("/") + 1):
            ends = [name.split("/", skipped)[-1] for name in whole]
            found = self._by_folder(ends)
            # A file in one split's folder is never about another's.
            if (own := split_of_file(file)) and not split_in(posixpath.basename(file)):
                found = {f: some for f, some in found.items() if split_of_folder(f) in (own, None)}
            if found:
                folder = _best(file, found)
                places = _spread(file, found, folder) | found[folder]
                return [places.get(end, folder + end) for end in ends]
        return None

    def _by_folder(self, ends: list[str]) -> _Found:
        found: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for end in ends:
            depth = end.count("/") + 1
            for name in self._matcher.alike(end):
                if len(parts := name.split("/")) >= depth:
                    found["".join(f"{part}/" for part in parts[:-depth])][end] = name
        return found


def _is_other_split(file: str, folder: str) -> bool:
    return len({split_of_file(file), split_of_folder(folder)} - {None}) > 1


def _spread(file: str, found: _Found, best: str) -> dict[str, str]:
    """Images that were moved to other folders. One that repeats names holds masks or copies."""
    apart = [
        some
        for folder, some in found.items()
        if some.keys().isdisjoint(found[best]) and not _is_other_split(file, folder)
    ]
    uses = Counter(end for some in apart for end in some)
    return {end: name for some in apart for end, name in some.items() if uses[end] == 1}


def _best(file: str, found: _Found) -> str:
    """Splits may number their files alike, so the names of folders count for more than matches."""
    counts = {folder: len(some) for folder, some in found.items()}
    split, most = split_of_file(file), max(counts.values())
    words = set(re.findall(r"[a-z]+|\d+", posixpath.basename(file).lower()))

    def fit(folder: str) -> tuple[int, ...]:
        return (
            not _is_other_split(file, folder),
            bool(split) and split_of_folder(folder) == split,
            counts[folder] > most / 2,
            shared_depth(folder, posixpath.dirname(file)),
            len(words.intersection(re.findall(r"[a-z]+|\d+", folder.lower()))),
            folder == posixpath.join(posixpath.dirname(file), ""),
            bool(_FOR_IMAGES.search(folder)),
            counts[folder],
        )

    fits = {folder: fit(folder) for folder in counts}
    highest = max(fits.values())
    first, *others = sorted(folder for folder in fits if fits[folder] == highest)
    if any(not found[first].keys().isdisjoint(found[other]) for other in others):
        raise LexiscopeError(
            f"the images of {file} could be in any of {listing([first, *others])}; add that file "
            "as the source, and name the folder of its images with --root"
        )
    return first
