"""Finding a dataset's images by the names that another file uses: files, folders or values."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from lexiscope.jobs.images.formats import image_endings
from lexiscope.jobs.ingest.image_files.folder_names import split_in
from lexiscope.jobs.ingest.image_files.headers import Headers
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.tables.cells import whole
from lexiscope.jobs.ingest.tables.reshaping import names_a_file
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.image_ids import IdMatcher
from lexiscope.store.common.names import USUAL_SPLITS, split_name
from lexiscope.store.common.reporting import SILENT, Reporter, counted

# For each name as it is written, the rows of each file or folder that it may mean.
Places = dict[str, list[list[Entry]]]

_PREFIXED = re.compile(r"([^\W\d_]+)[ _-]*(\d+)")
_SLASH = re.compile(r"[/\\]")


def loosely(name: str) -> str:
    """A spreadsheet drops the zeros of `007`, pandas writes `7.0`, and Windows ignores case."""
    name = whole(name)
    return name.lstrip("0") or "0" if name.isdecimal() else name.lower()


def prefix_and_number(folder: str) -> tuple[str, str]:
    """`p0017` gives `p` and `17`. Other names give two blanks."""
    found = _PREFIXED.fullmatch(folder)
    return (found[1].lower(), loosely(found[2])) if found else ("", "")


class ImageFinder:
    """`base` is where the rows' paths start. `spelling` is the form in which names are compared."""

    def __init__(
        self,
        rows: list[Entry],
        base: str = "",
        spelling: Callable[[str], str] = str,
        headers: Headers | None = None,
    ) -> None:
        self.rows = rows
        self.base = base
        self._base = f"{base}/"
        self._spelling = spelling
        self._headers = headers

    def among(self, rows: list[Entry]) -> "ImageFinder":
        return ImageFinder(rows, self.base, self._spelling, self._headers)

    def drop_indexes(self) -> None:
        """Free the memory that `files` has taken. It makes them again if it needs them."""
        for name in ("_rows", "_ids", "_by_path", "_paths", "_by_joined_name"):
            vars(self).pop(name, None)

    def match(
        self, path: Path | str, written_ids: list[str], kind: str, reporter: Reporter
    ) -> dict[str, list[Entry]]:
        """The rows for each written id. An id that matches no image is reported."""
        found = self.files(written_ids)
        for written, places in found.items():
            if len(places) > 1:
                ids = listing(rows[0].file_id for rows in places)
                raise LexiscopeError(
                    f"{path}: {written!r} could be any of {ids}; give its whole id"
                )
        unmatched = [written for written in dict.fromkeys(written_ids) if written not in found]
        if not found:
            raise LexiscopeError(
                f"no id in {path} matches an image; it has ids such as {listing(unmatched[:3])}, "
                f"but the source has ids such as {self.rows[0].image_id!r}"
            )
        if unmatched:
            some = f"{counted(len(unmatched), kind)}: {listing(unmatched)}"
            reporter.note(f"{Path(path).name}: no image for {some}")
        return {written: places[0] for written, places in found.items()}

    def files(self, names: Collection[str]) -> Places:
        """By id or file name, with or without folders and ending."""
        reporter = self._headers.reporter if self._headers else SILENT
        sought = reporter.each("Matching names", names, len(names))
        found = {name: places for name in sought if (places := self._files(name))}
        # Of `a/1` and `b/1`, or `7` and `007`, only one can mean the file `a/007.png`.
        first: dict[int, str] = {}
        rivals: dict[int, list[str]] = {}
        for name, (rows, *others) in found.items():
            if not others and (earlier := first.setdefault(id(rows), name)) != name:
                rivals.setdefault(id(rows), [earlier]).append(name)
        for same in rivals.values():
            likeness = {name: self._likeness(name, found[name][0][0]) for name in same}
            best = max(likeness.values())
            closest = [name for name in same if likeness[name] == best]
            # If all name other folders than the file's, there is no telling which is meant.
            is_settled = best[1] or len({tuple(self._ids.parts(n)) for n in closest}) == 1
            for name in same:
                is_right = likeness[name][:2] == best[:2] if best[1] else name in closest
                if not is_right or not is_settled:
                    del found[name]
        return found

    def folders(self, names: Iterable[str]) -> dict[str, Places]:
        """By what the folders have before the name: nothing, or such as `p` in `p17`."""
        rows, matcher, by_number = self._folders
        found: defaultdict[str, Places] = defaultdict(dict)
        for name in names if rows else ():
            if alike := matcher.alike(name):
                found[""][name] = [rows[folder] for folder in alike]
            for prefix, folder in by_number.get(loosely(name), ()):
                found[prefix].setdefault(name, []).append(rows[folder])
        return found

    def patients(self, names: Iterable[str]) -> Places:
        """By DICOM's Patient ID, of which only a hash is known."""
        if not (headers := self._headers):
            return {}
        rows = defaultdict(list)
        for row in self.rows:
            if patient := headers[row.path].patient_hash:
                rows[patient].append(row)
        hashes = ((name, headers.hashed(whole(name).encode())) for name in names if rows)
        return {name: [rows[patient]] for name, patient in hashes if patient in rows}

    def folders_of(self, row: Entry) -> list[str]:
        path: str = row.path
        inside = path.removeprefix(self._base) if path.startswith(self._base) else path
        return paths.as_unpacked(inside).split("/")[:-1]

    def depth_of(self, rows: list[Entry]) -> int:
        """Of the folder whose rows these are, as `folders` gave them."""
        return self._depths[id(rows)]

    def split_of(self, row: Entry) -> str | None:
        return row.split or next(filter(None, map(split_in, self.folders_of(row))), None)

    def _files(self, written: str) -> list[list[Entry]]:
        ids = self._ids.closest(written)
        places = [self._rows[image_id] for image_id in ids]
        if ids and ids[0] == written:
            return places
        # A bare number that is no id is hardly the name of a file that has another id.
        if not places and self._by_path and not whole(written).isdecimal():
            places = [self._by_path[path] for path in self._paths.closest(written)]
        if not places and "_" in written and names_a_file(written):
            places = self._by_joined_name.get(self._spelling(written), [])
        # A source that is one split's folder has ids without it, and names may recur in another.
        if (
            places
            and _SLASH.search(written)
            and (named := _splits_among(_SLASH.split(written)[:-1]))
        ):
            splits = (_splits_among([r.split or "", *r.path.split("/")]) for r, *_ in places)
            places = [p for p, own in zip(places, splits, strict=True) if not own or own & named]
        return places

    def _likeness(self, written: str, row: Entry) -> tuple[bool, bool, int]:
        """Whether the stem is spelt alike, whether no folder differs, and how many parts agree."""
        parts = self._ids.parts(written)
        own = [*self._ids.parts(row.path)[:-1], self._ids.parts(row.file_id)[-1]]
        pairs = list(zip(reversed(parts[:-1]), reversed(own[:-1]), strict=False))
        agreeing = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        return whole(parts[-1]) == own[-1], agreeing == len(pairs), agreeing

    @cached_property
    def _rows(self) -> dict[str, list[Entry]]:
        """A file's id stands for each of its frames."""
        rows: dict[str, list[Entry]] = {}
        for row in self.rows:
            rows.setdefault(row.image_id, []).append(row)
            if row.frame and (file := row.file_id) != row.image_id:
                rows.setdefault(file, []).append(row)
        return rows

    @cached_property
    def _ids(self) -> IdMatcher:
        return IdMatcher(self._rows, image_endings(), self._spelling)

    @cached_property
    def _by_path(self) -> dict[str, list[Entry]]:
        """The images whose ids are not their paths."""
        rows: dict[str, list[Entry]] = {}
        for row in self.rows:
            if row.path != self._base + row.file_id:
                rows.setdefault(row.path, []).append(row)
        return rows

    @cached_property
    def _by_joined_name(self) -> Places:
        """`a_1.png` may stand for `a/1.png`, as if the files were in one folder."""
        places: Places = {}
        for image_id, rows in self._rows.items():
            if "/" in image_id:
                name = "_".join(image_id.split("/")[-2:])
                places.setdefault(self._spelling(name), []).append(rows)
        return places

    @cached_property
    def _paths(self) -> IdMatcher:
        return IdMatcher(self._by_path, image_endings(), self._spelling)

    @cached_property
    def _folders(
        self,
    ) -> tuple[dict[str, list[Entry]], IdMatcher, dict[str, list[tuple[str, str]]]]:
        rows: defaultdict[str, list[Entry]] = defaultdict(list)
        for row in self.rows:
            names = self.folders_of(row)
            for depth, name in enumerate(names):
                # Unpacking often makes `P1/P1`, which is one folder. `1/1` is two.
                if name not in names[:depth] or (name.isdecimal() and len(name) < 3):
                    rows["/".join(names[: depth + 1])].append(row)
        by_number = defaultdict(list)
        for folder in rows:
            prefix, number = prefix_and_number(folder.rpartition("/")[2])
            if prefix:
                by_number[number].append((prefix, folder))
        return rows, IdMatcher(rows, frozenset(), self._spelling), by_number

    @cached_property
    def _depths(self) -> dict[int, int]:
        return {id(rows): folder.count("/") for folder, rows in self._folders[0].items()}


def _splits_among(folders: Sequence[str]) -> set[str]:
    return set(map(split_name, folders)).intersection(USUAL_SPLITS)
