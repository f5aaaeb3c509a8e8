"""A folder of zip files, which is read as if each were unpacked into a folder of its name."""

import posixpath
from contextlib import suppress

from lexiscope.jobs.images.formats import image_endings, read_header, without_warnings
from lexiscope.jobs.ingest.image_files.trees import file_names, may_be_picture
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import counted


def unpacked_names(root: str) -> list[str]:
    return with_zips(root, file_names(root))


def with_zips(root: str, names: list[str], *, only_zips: bool = False) -> list[str]:
    """Beside loose images, a zip file is most likely the download that they came from."""
    zips = _zips(names)
    if not zips or (not only_zips and any(_holds_images(root, name) for name in names)):
        return names
    loose = {name for name in names if not may_be_picture(name)}.difference(zips)
    return sorted(
        [*loose, *(f"{one}/{name}" for one in zips for name in file_names(f"{root}/{one}"))]
    )


def check_mostly_unpacked(root: str, names: list[str]) -> None:
    """A figure beside the zip files must not stand for the whole dataset."""
    loose = [posixpath.basename(name) for name in names if has_image_ending(name)]
    known, packed = set(loose), 0
    for one in _zips(names) if loose else ():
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
    return [name for name in names if paths.ending(name) == ".zip"]


def has_image_ending(name: str) -> bool:
    return paths.ending(name) in image_endings()


def _holds_images(root: str, name: str) -> bool:
    if has_image_ending(name) or paths.ending(name) == ".tar":
        return True
    if may_be_picture(name):
        with suppress(OSError), without_warnings(), paths.open_file(f"{root}/{name}") as stream:
            return read_header(stream).is_dicom
    return False
