"""What the names in an export say: which split a file is in, and where its images lie."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from lexiscope.jobs.ingest.image_files.folder_names import own_words, split_in
from lexiscope.jobs.ingest.image_files.layouts import read_folders
from lexiscope.jobs.ingest.image_files.zips import has_image_ending
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, listing

_FOR_IMAGES = re.compile(r"\b(jpeg)?(images?|imgs?|data)\b", re.IGNORECASE)
_FOR_ANNOTATIONS = ("annotations", "annotation", "labels", "json")

# By the folder that paths would start from, the name of each listed file that is there.
_Found = dict[str, dict[str, str]]


@lru_cache(4096)
def split_of_folder(folder: str) -> str | None:
    """The split of `images/train2017` or `obj_train_data`. `test_tube` may be a class."""
    plain = (n for n in folder.split("/")[::-1] if set(own_words(n)) <= {"obj", *_FOR_ANNOTATIONS})
    return next(filter(None, map(split_in, plain)), None)


def split_of_file(name: str) -> str | None:
    """The split of `instances_val2017.json` or `train/boxes.json`."""
    folder, file = posixpath.split(name)
    return split_in(file) or split_of_folder(folder)


def top_folder(file: str) -> str:
    """The export that a file belongs to. Ids start there, so those of two splits cannot clash."""
    folder = posixpath.dirname(file)
    while (name := posixpath.basename(folder)).lower() in _FOR_ANNOTATIONS:
        folder = posixpath.dirname(folder)
    is_split = split_of_folder(name) and not split_in(posixpath.basename(file))
    return posixpath.dirname(folder) if is_split else folder


def class_folders(names: list[str]) -> set[str]:
    """The classes, if the folders alone would give several. Boxes then say something else."""
    images = filter(has_image_ending, names)
    folders = Counter(tuple(paths.as_unpacked(name).split("/")[:-1]) for name in images)
    try:
        meanings, _ = read_folders("", folders, None, has_classes=True, is_dicom=False)
    except LexiscopeError:
        return set()
    classes = {meaning.label for meaning in meanings.values() if meaning.label}
    return classes if len(classes) > 1 else set()


def shared_depth(first: str, second: str) -> int:
    return len(posixpath.commonpath([f"/{first}", f"/{second}"]).rstrip("/").split("/"))


class Locator:
    """Finds the images that a file lists, as their paths may start from any folder."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_file: defaultdict[str, list[str]] = defaultdict(list)
        for name in names:
            self._by_file[_plain(posixpath.basename(name))].append(name)

    def locate(self, file: str, written: Sequence[str]) -> list[str] | None:
        """Their names, from the folder that fits best; None if none of them is there."""
        whole = [_plain(name) for name in written]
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
        for file, wanted in _by_file_name(ends).items():
            depths = {end.count("/") + 1 for end in wanted}
            for name in self._by_file.get(file, ()):
                parts = name.split("/")
                for depth in depths:
                    if (end := _plain("/".join(parts[-depth:]))) in wanted:
                        found["".join(f"{part}/" for part in parts[:-depth])][end] = name
        return found


def _by_file_name(names: list[str]) -> dict[str, set[str]]:
    grouped = defaultdict(set)
    for name in names:
        grouped[posixpath.basename(name)].add(name)
    return grouped


def _plain(name: str) -> str:
    name = unicodedata.normalize("NFC", name.replace("\\", "/"))
    return posixpath.normpath(f"/{name}").lstrip("/")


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
