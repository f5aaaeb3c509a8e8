"""Matching the ids in users' files to the catalogue's, with or without folders and file ending."""

from collections.abc import Callable, Iterable, Sequence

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


def file_id(image_id: str, frame: int | None) -> str:
    """An image's id without its frame."""
    return image_id.removesuffix(f"#{frame}") if frame else image_id


class IdMatcher:
    """`spelling` gives the form in which a stem or folder is compared."""

    def __init__(
        self,
        ids: Iterable[str],
        endings: frozenset[str] = _USUAL_ENDINGS,
        spelling: Callable[[str], str] = str,
    ) -> None:
        self._endings = endings
        self._spelling = spelling
        self._exact = ids if isinstance(ids, dict) else dict.fromkeys(ids)
        # Most stems have one id, and a list for each would take as much memory as the ids.
        self._first: dict[str, str] = {}
        self._by_shared_stem: dict[str, list[str]] = {}
        for image_id in self._exact:
            stem = spelling(self.parts(image_id)[-1])
            if (first := self._first.setdefault(stem, image_id)) is not image_id:
                self._by_shared_stem.setdefault(stem, [first]).append(image_id)
        self._by_folder: dict[tuple[str, ...], dict[str | None, list[str]]] = {}

    def find(self, written: str, where: str) -> str | None:
        found = self.closest(written)
        if len(found) > 1:
            raise LexiscopeError(
                f"{where}: {written!r} could be any of {listing(found)}; give its whole id"
            )
        return found[0] if found else None

    def closest(self, written: str) -> Sequence[str]:
        """Of the ids that are alike, those with the same stem, ending or folders, if any."""
        if written in self._exact:
            return [written]
        found = self.alike(written)
        if len(found) > 1:
            parts, ending = (
                self.parts(written),
                written[len(without_ending(written, self._endings)) :],
            )
            found = [i for i in found if self.parts(i)[-1] == parts[-1]] or found
            found = [i for i in found if ending and i.endswith(ending)] or found
            found = [i for i in found if self.parts(i) == parts] or found
        return found

    def alike(self, written: str) -> Sequence[str]:
        """The ids that agree in their stem, and in as many folders as both name."""
        *folders, stem = self.parts(written)
        if (key := self._spelling(stem)) not in self._first:
            return ()
        found: Sequence[str] = self._by_shared_stem.get(key) or [self._first[key]]
        if not folders:
            return found
        # Thousands of files may have one name, so those are indexed a folder at a time.
        parts = [*map(self._spelling, (*folders, stem))]
        shorter: list[str] = []
        for depth in range(1, len(parts)):
            if len(found) > 1:
                by_folder = self._index(tuple(parts[-depth:]), found)
                shorter += by_folder.get(None, ())
                found = by_folder.get(parts[-depth - 1], ())
        return [*shorter, *(i for i in found if self._ends_with(i, parts))]

    def parts(self, name: str) -> list[str]:
        stem = without_ending(tidy_descriptor(name), self._endings)
        stem = stem.replace(".zip/", "/")  # a zip file stands for a folder of its name
        return stem.replace("\\", "/").removeprefix("./").rstrip("/").split("/")

    def _index(self, tail: tuple[str, ...], ids: Sequence[str]) -> dict[str | None, list[str]]:
        """The ids that end with `tail`, by the folder before it."""
        if tail not in self._by_folder:
            index = self._by_folder[tail] = {}
            for image_id in ids:
                above = self.parts(image_id)[: -len(tail)]
                index.setdefault(self._spelling(above[-1]) if above else None, []).append(image_id)
        return self._by_folder[tail]

    def _ends_with(self, image_id: str, parts: list[str]) -> bool:
        own = map(self._spelling, reversed(self.parts(image_id)))
        return all(a == b for a, b in zip(own, reversed(parts), strict=False))
