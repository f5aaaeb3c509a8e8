"""The files that a folder holds, and which of them are pictures.

A folder of zip files is read as if each were unpacked into a folder of its name.
"""

import os
import posixpath
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from lexiscope.jobs.images.formats import image_endings, read_header, without_warnings
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.reporting import counted
from lexiscope.store.folder import MARKER_NAME

_SYSTEM_NAMES = frozenset(
    {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "dicomdir"}
)
# A file with any other ending, or none, is opened to see whether it is DICOM.
_NOT_DICOM = frozenset(
    {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".cls", ".xlsx", ".parquet"}
    | {".pdf", ".html", ".py", ".npy", ".npz", ".gz", ".zip", ".tar"}
)


def file_names(root: str) -> list[str]:
    """The sorted names of the files at any depth, without hidden and system files."""
    if not Path(root).is_dir():
        return sorted(without_clutter(paths.names_below(root)))
    return sorted(_walk(Path(root), "", frozenset()))


def _walk(root: Path, inside: str, above: frozenset[Path]) -> Iterator[str]:
    """Follow linked folders, but not round a loop or into a store. An unreadable folder raises."""
    folder = (root / inside).resolve()
    if folder in above or (inside and (folder / MARKER_NAME).exists()):
        return
    for entry in list(os.scandir(folder)):
        if _is_clutter(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(root, f"{inside}{entry.name}/", above | {folder})
        else:
            yield inside + entry.name


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def without_clutter(names: Iterable[str]) -> list[str]:
    return [name for name in names if not any(map(_is_clutter, name.split("/")))]


def _may_be_picture(name: str) -> bool:
    return paths.ending(name) not in _NOT_DICOM


def find_pictures(root: str, names: list[str], headers: Headers) -> list[str]:
    pictures = set(filter(has_image_ending, names))
    unknown = [name for name in names if name not in pictures and _may_be_picture(name)]
    headers.inspect(f"{root}/{name}" for name in unknown)
    pictures.update(name for name in unknown if headers[f"{root}/{name}"].is_dicom)
    return [name for name in names if name in pictures]


def skipped_files(root: str, names: Collection[str]) -> list[str]:
    kinds = Counter(
        paths.ending(name)
        or (f"broken link {name}" if paths.is_broken_link(f"{root}/{name}") else "no ending")
        for name in names
    )
    endings = listing(f"{ending} ({count:,})" for ending, count in kinds.most_common())
    return [f"Skipped {counted(len(names), 'other file')}: {endings}"] if names else []


def unpacked_names(root: str) -> list[str]:
    return with_zips(root, file_names(root))


def with_zips(root: str, names: list[str], *, only_zips: bool = False) -> list[str]:
    """Beside loose images, a zip file is most likely the download that they came from."""
    zips = _zips(names)
    if not zips or (not only_zips and any(_holds_images(root, name) for name in names)):
        return names
    loose = {name for name in names if not _may_be_picture(name)}.difference(zips)
    return sorted(
        [*loose, *(f"{one}/{name}" for one in zips for name in file_names(f"{root}/{one}"))]
    )


def check_mostly_unpacked(root: str, names: list[str]) -> None:
    """A figure beside the zip files must not stand for the whole dataset."""
    zips = _zips(names)
    loose = [posixpath.basename(name) for name in names if zips and has_image_ending(name)]
    known, packed = set(loose), 0
    for one in zips if loose else ():
        with suppress(OSError):
            inside = filter(has_image_ending, file_names(f"{root}/{one}"))
            packed += sum(posixpath.basename(name) not in known for name in inside)
    if packed > len(loose):
        raise LexiscopeError(
            f"{root} has {counted(len(loose), 'loose image')}, and {packed:,} others in zip files; "
            "give --read-as zips for those in the zip files, or --read-as plain for the loose ones",
            fix={"read_as": "zips"},
        )


def _zips(names: list[str]) -> list[str]:
    return [name for name in names if name.lower().endswith(".zip")]


def has_image_ending(name: str) -> bool:
    return paths.ending(name) in image_endings()


def _holds_images(root: str, name: str) -> bool:
    if has_image_ending(name) or paths.ending(name) == ".tar":
        return True
    if _may_be_picture(name):
        with suppress(OSError), without_warnings(), paths.open_file(f"{root}/{name}") as stream:
            return read_header(stream).is_dicom
    return False
