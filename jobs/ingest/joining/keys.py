"""Choosing a table's key: the column whose values name files, folders or another table's rows.

Small numbers and plain words match by accident, as an age matches `54.png`. So they count only in a
column that is named like an id.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import islice

from lexiscope.jobs.ingest.joining.matching import ImageFinder, Places, loosely
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.tables.cells import column_key
from lexiscope.jobs.ingest.tables.columns import (
    ID_COLUMNS,
    NAMES_A_PATIENT,
    NAMES_A_SUBJECT,
    NAMES_AN_IMAGE,
    names_an_identifier,
)
from lexiscope.jobs.ingest.tables.reshaping import names_a_file
from lexiscope.jobs.ingest.tables.sheet import Sheet
from lexiscope.store.common.errors import LexiscopeError

_NUMBER = re.compile(r"-?\d{1,7}([.,]\d+)?")
_SAMPLE = 200


class Kind(IntEnum):
    """What a key's values name."""

    FILE = 0
    FOLDER = 1
    COLUMN = 2


@dataclass(frozen=True)
class Key:
    column: int
    name: str
    kind: Kind
    places: Places
    matches: str  # for the user, such as "file names"

    @cached_property
    def is_weak(self) -> bool:
        """Whether its values are small numbers or, other than for files, plain words."""
        cells = list(islice(self.places, _SAMPLE))
        weak = sum(
            bool(_NUMBER.fullmatch(cell))
            or (self.kind != Kind.FILE and not any(map(str.isdecimal, cell)))
            for cell in cells
        )
        return weak > len(cells) / 2

    @cached_property
    def is_ambiguous(self) -> bool:
        return any(len(places) > 1 for places in self.places.values())

    @cached_property
    def images(self) -> int:
        distinct = {id(rows): len(rows) for places in self.places.values() for rows in places}
        return sum(distinct.values())


class KeyChooser:
    """`columns` are those that may be the key. If the user `named` them, any match will do."""

    def __init__(
        self, path: str, sheet: Sheet, finder: ImageFinder, columns: Collection[int], *, named: bool
    ) -> None:
        self._path = path
        self._sheet = sheet
        self._finder = finder
        self._columns = columns
        self._named = named

    def best(self) -> Key | None:
        """Ask again after another table was joined, as its columns may match too."""
        keys = list(filter(self._is_likely, self._by_names))
        sure = max(
            (len(key.places) for key in keys if key.kind == Kind.FILE and not key.is_weak),
            default=0,
        )
        keys += filter(self._is_likely, self._by_columns(self._finer_than(sure)))
        keys = keys or list(filter(self._is_likely, self._by_patient_tags()))
        if not keys:
            return None
        # A column that names a few of the files must not win over one that names every folder.
        most = max(len(key.places) for key in keys)
        keys = [key for key in keys if len(key.places) >= most / 2]
        best, *others = sorted(
            keys, key=lambda k: (_rank(k), -len(k.places), k.kind, _place(k.name))
        )
        for other in others:
            if _is_rival(other, best) and self._disagree(best, other):
                raise self._unclear(best, other)
        return best

    def no_key(self, example: str) -> LexiscopeError:
        header, cells = self._sheet.header, self._sheet.row(0)
        if usable := [key for key in self._by_names if not key.is_ambiguous]:
            key = max(usable, key=lambda key: len(key.places))
            return LexiscopeError(
                f"{self._path} has no sure key: {len(key.places):,} values of the column "
                f"{key.name!r} match {key.matches}, but that may be an accident; name the key with "
                "--id-column",
                fix={"id_column": key.name},
            )
        likely = [at for at in self._columns if names_an_identifier(header[at])] or self._columns
        values = ", ".join(f"{header[at] or 'column 1'} {cells[at]!r}" for at in list(likely)[:3])
        return LexiscopeError(
            f"no id in {self._path} matches an image or its folder; its first row has {values}, "
            f"but the source has ids such as {example!r}; if a patient's id is only a part of the "
            "file's name, find it with --group-pattern"
        )

    @cached_property
    def _by_names(self) -> list[Key]:
        header, values = self._sheet.header, self._sheet.values
        keys, sure = [], 0
        for at in sorted(self._columns, key=lambda at: -len(values(at))):
            if len(values(at)) >= sure / 2 and (places := self._finder.files(values(at))):
                keys.append(Key(at, header[at], Kind.FILE, places, "file names"))
                if not keys[-1].is_weak and self._is_likely(keys[-1]):
                    sure = max(sure, len(places))
        for at in self._finer_than(sure):
            name, cells = header[at], values(at)
            for prefix, places in self._finder.folders(cells).items():
                matches = "folder names" + (f" after {prefix!r}" if prefix else "")
                key = Key(at, name, Kind.FOLDER, places, matches)
                if self._named or not (prefix and key.is_weak) or suits(prefix, name):
                    keys += self._folder_keys(key)
        return keys

    def _finer_than(self, files: int) -> list[int]:
        """Only these could win over a key that names so many files, and each try takes long."""
        return [at for at in self._columns if len(self._sheet.values(at)) > 2 * files]

    def _folder_keys(self, key: Key) -> list[Key]:
        """In `1/2/a.dcm` the numbers of patients and series overlap, so each depth is tried."""
        by_depth: defaultdict[int, Places] = defaultdict(dict)
        is_patient = not key.is_weak and NAMES_A_PATIENT.fullmatch(column_key(key.name))
        for cell, places in key.places.items():
            if (
                is_patient
                and places[1:]
                and len({self._finder.split_of(rows[0]) for rows in places}) == 1
            ):
                # One patient has a folder in `CT` and one in `PET`.
                places = [[row for rows in places for row in rows]]
            for rows in places:
                depth = self._finder.depth_of(rows) if key.is_weak else 0
                by_depth[depth].setdefault(cell, []).append(rows)
        return [replace(key, places=by_depth[depth]) for depth in sorted(by_depth)]

    def _by_columns(self, columns: list[int]) -> Iterator[Key]:
        own = {at: self._sheet.header[at] for at in columns}
        own = {at: name for at, name in own.items() if self._named or names_an_identifier(name)}
        if not own:
            return
        names = {name for row in self._finder.rows for name in row.metadata}
        known = set(map(column_key, own.values()))
        others = [n for n in sorted(names) if names_an_identifier(n) or column_key(n) in known]
        for other in [*others, None]:
            rows = self._rows_by_value(other)
            for at, name in own.items() if rows else ():
                cells = self._sheet.values(at)
                places = {cell: [found] for cell in cells if (found := rows.get(loosely(cell)))}
                matches = f"the column {other!r}" if other else "the groups"
                key = Key(at, name, Kind.COLUMN, places, matches)
                if places and (not key.is_weak or _name_the_same(name, other)):
                    yield key

    def _by_patient_tags(self) -> Iterator[Key]:
        for at in self._columns:
            name = self._sheet.header[at]
            is_wanted = self._named or names_an_identifier(name)
            if is_wanted and (places := self._finder.patients(self._sheet.values(at))):
                key = Key(at, name, Kind.COLUMN, places, "DICOM's Patient ID")
                if self._named or not key.is_weak or _name_the_same(name, None):
                    yield key

    def _rows_by_value(self, column: str | None) -> dict[str, list[Entry]]:
        rows = defaultdict(list)
        for row in self._finder.rows:
            if value := row.metadata.get(column) if column else row.group_id:
                rows[loosely(value)].append(row)
        return rows

    def _is_likely(self, key: Key) -> bool:
        if self._named:
            return True
        cells = self._sheet.values(key.column)
        is_identifier = names_an_identifier(key.name)
        has_most_cells = len(key.places) >= len(cells) / 2
        has_most = has_most_cells or key.images >= len(self._finder.rows) / 2
        if key.is_weak:
            if key.kind == Kind.FOLDER:  # `0` and `1` are often classes
                has_most = has_most_cells or _is_subject(key.name)
            return is_identifier and has_most and not self._has_lost_files
        is_unique = len(cells) == len(self._sheet)
        return is_identifier or (has_most and (key.kind == Kind.FILE or is_unique))

    @cached_property
    def _has_lost_files(self) -> bool:
        """Beside file names that match nothing, numbers that do match are an accident."""
        found = {key.column for key in self._by_names if key.kind == Kind.FILE}
        firsts = (c for at in self._columns if at not in found for c in self._sheet.values(at)[:1])
        return any(map(names_a_file, firsts))

    def _disagree(self, first: Key, second: Key) -> bool:
        """A study lies in its patient's folder, so those two agree."""
        for _, cells in islice(self._sheet.rows(), _SAMPLE):
            one, other = (
                {row for rows in key.places.get(cells[key.column], ()) for row in rows}
                for key in (first, second)
            )
            if one and other and one.isdisjoint(other):
                return True
        return False

    def _unclear(self, first: Key, second: Key) -> LexiscopeError:
        if first.column == second.column:
            return LexiscopeError(
                f"{self._path}: {first.name or 'the list'} matches both {first.matches} and "
                f"{'other ' * (first.matches == second.matches)}{second.matches}; write its values "
                "with their folders or endings, such as patient1/study2 or 1.png"
            )
        return LexiscopeError(
            f"{self._path}: the columns {first.name!r} and {second.name!r} both match, but not the "
            "same images; name the key with --id-column",
            fix={"id_column": first.name},
        )


def _rank(key: Key) -> tuple[int, ...]:
    """The lowest is the best."""
    if key.kind != Kind.FILE:
        return 2, key.is_ambiguous
    name = column_key(key.name)
    if key.is_weak and (key.is_ambiguous or _is_subject(name)):
        return 3, key.is_ambiguous
    may_count_rows = key.is_weak and not NAMES_AN_IMAGE.fullmatch(name)
    return key.is_weak, may_count_rows, key.is_ambiguous, name not in ID_COLUMNS


def _place(name: str) -> int:
    return (*ID_COLUMNS, column_key(name)).index(column_key(name))


def _is_rival(other: Key, best: Key) -> bool:
    """A column `id` does not say whether its numbers are those of files or of folders."""
    if _rank(other) == _rank(best):
        return best.kind == Kind.FILE or len(other.places) >= len(best.places)
    is_vague = not _is_subject(best.name) and not NAMES_AN_IMAGE.fullmatch(column_key(best.name))
    fits = not other.is_ambiguous and len(other.places) >= len(best.places)
    return other.column == best.column and best.is_weak and is_vague and fits


def _is_subject(name: str) -> bool:
    return name == "s" or (name != "name" and bool(NAMES_A_SUBJECT.fullmatch(column_key(name))))


def suits(prefix: str, name: str) -> bool:
    """A patient's `1` is the folder `p1` or `case1`, but hardly `part1` or `study1`."""
    key = column_key(name)
    are_alike = bool(NAMES_A_PATIENT.fullmatch(prefix)) == bool(NAMES_A_PATIENT.fullmatch(key))
    is_open = prefix == "case" or key.startswith(prefix) or not _is_subject(name)
    return _is_subject(prefix) and (are_alike or is_open)


def _name_the_same(name: str, other: str | None) -> bool:
    """None stands for the groups. A bare list has no name, and may hold patients."""
    keys = [column_key(name or "patient"), column_key(other or "patient")]
    return keys[0] == keys[1] or all(map(NAMES_A_PATIENT.fullmatch, keys))
