"""Matching the ids in users' files to the catalogue's, with or without folders and file ending."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import tidy_descriptor

# The endings that an id may leave out. `add` also knows those of any further image format.
_USUAL_ENDINGS = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp"}
    | {".jp2", ".pgm", ".ppm", ".dcm", ".dicom", ".ima", ".nii", ".nii.gz"}
)


def without_ending(name: str, endings: frozenset[str] = _USUAL_ENDINGS) -> str:
    """Only an image's ending: the dots in `1.2.840.113` are part of the id."""
    stem, dot, ending = name.rpartition(".")
    if ending.lower() == "gz" and stem.lower().endswith(".nii"):
        stem, ending = stem.rpartition(".")[0], "nii.gz"
    return stem if stem and (dot + ending).lower() in endings else name


def file_stem(name: str) -> str:
    return without_ending(name.replace("\\", "/").rpartition("/")[2])


def file_id(row: Mapping[str, Any]) -> str:
    """A catalogue row's id without its frame."""
    image_id: str = row["image_id"]
    return image_id.removesuffix(f"#{row['frame']}") if row.get("frame") else image_id


class IdMatcher:
    def __init__(self, ids: Iterable[str], endings: frozenset[str] = _USUAL_ENDINGS) -> None:
        self._endings = endings
        self._by_stem: defaultdict[str, list[str]] = defaultdict(list)
        for image_id in ids:
            self._by_stem[self._parts(image_id)[-1]].append(image_id)
        self._exact = {image_id for same in self._by_stem.values() for image_id in same}

    def find(self, written: str, where: str) -> str | None:
        """The one id that agrees in its stem, and in as many folders as both name."""
        if written in self._exact:
            return written
        parts = self._parts(written)
        found = [i for i in self._by_stem.get(parts[-1], ()) if _ends_alike(self._parts(i), parts)]
        if len(found) > 1:
            ending = written[len(without_ending(written, self._endings)) :]
            found = [i for i in found if ending and i.endswith(ending)] or found
            found = [i for i in found if self._parts(i) == parts] or found
        if len(found) > 1:
            raise LexiscopeError(
                f"{where}: {written!r} could be any of {listing(found)}; give its whole id"
            )
        return found[0] if found else None

    def _parts(self, name: str) -> list[str]:
        stem = without_ending(tidy_descriptor(name), self._endings)
        return stem.replace("\\", "/").removeprefix("./").split("/")


def _ends_alike(first: list[str], second: list[str]) -> bool:
    return all(a == b for a, b in zip(reversed(first), reversed(second), strict=False))
