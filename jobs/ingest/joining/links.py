"""Which rows of a table describe which images, once its key is known.

Where the key is not enough, further columns decide: the split of `1.png`, or a patient's slice.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress
from typing import NamedTuple

from lexiscope.jobs.images.formats import image_endings
from lexiscope.jobs.ingest.image_files.folder_names import split_in
from lexiscope.jobs.ingest.joining.keys import Key, Kind, suits
from lexiscope.jobs.ingest.joining.matching import ImageFinder, Places, loosely, prefix_and_number
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.tables.cells import column_key, whole
from lexiscope.jobs.ingest.tables.columns import (
    NAMES_A_SUBJECT,
    NAMES_AN_IMAGE,
    names_an_identifier,
)
from lexiscope.jobs.ingest.tables.sheet import Sheet
from lexiscope.jobs.io import paths
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.image_ids import without_ending
from lexiscope.store.common.names import are_splits, split_name
from lexiscope.store.common.reporting import counted

_LEVELS = 4  # patient, study, series and one more
_Names = Callable[[Entry], Iterable[str]]  # by which a further column may know an image


class Link(NamedTuple):
    lines: list[int]  # positions in the sheet, as everywhere here
    images: list[Entry]


class _Doubt(NamedTuple):
    """The lines describe one of these files or folders."""

    lines: list[int]
    places: list[list[Entry]]


@dataclass(frozen=True)
class Join:
    sheet: Sheet
    key: Key
    further: list[str]  # the other columns that took part
    links: list[Link]  # no image is in two
    lost: list[int]  # the rows that found no image

    def describe(self) -> str:
        return f"{' + '.join([self.key.name or 'no name', *self.further])} ({self.key.matches})"

    def describe_lost(self) -> str:
        cells = dict.fromkeys(self.sheet.columns[self.key.column][line] for line in self.lost)
        return f"no image for {counted(len(self.lost), 'row')}: {listing(filter(None, cells))}"


def link(
    path: str,
    sheet: Sheet,
    key: Key,
    finder: ImageFinder,
    frame: int | None = None,
    split: str = "",
) -> Join:
    """`frame` is the position of the column of frames. `split` is that of all rows, if known."""
    find = finder.files if key.kind == Kind.FILE else finder.folders
    is_like_a_value = key.kind == Kind.FILE or any(map(str.isdecimal, key.name))
    if is_like_a_value and not names_an_identifier(key.name) and find([key.name]):
        raise LexiscopeError(f"{path} has no header; add a first row such as: image,label")
    finder.drop_indexes()
    cells = sheet.columns[key.column]
    doubts = _doubts(cells, key.places)
    doubts, further = _by_further_columns(sheet, key, finder, doubts, frame)
    if frame is not None:
        doubts = _narrowed(
            doubts, sheet.columns[frame].__getitem__, lambda row: [str(row.frame or 1)]
        )
    if key.is_weak or key.is_ambiguous:
        doubts = _in_own_split(path, split, _in_own_folder(path, doubts), finder)
    for lines, places in doubts:
        if len(places) > 1:
            raise LexiscopeError(
                f"{path}, line {sheet.lines[lines[0]]}: {cells[lines[0]]!r} could be any of "
                f"{listing(rows[0].file_id for rows in places)}; write its folders too, add a "
                "column of splits, or add only the folder that it describes"
            )
    is_lost = [True] * len(sheet)
    for line in chain.from_iterable(lines for lines, _ in doubts):
        is_lost[line] = False
    if not doubts:
        raise LexiscopeError(f"no row of {path} matches an image in its own split or frame")
    links = _disjoint([Link(lines, rows) for lines, (rows,) in doubts])
    return Join(sheet, key, further, links, list(compress(range(len(sheet)), is_lost)))


def _doubts(cells: list[str], places: Places) -> list[_Doubt]:
    by_cell = defaultdict(list)
    for line, cell in enumerate(cells):
        by_cell[cell].append(line)
    return [_Doubt(by_cell[cell], own) for cell, own in places.items()]


def _by_further_columns(
    sheet: Sheet, key: Key, finder: ImageFinder, doubts: list[_Doubt], frame: int | None
) -> tuple[list[_Doubt], list[str]]:
    """The doubts that are left, and the names of the columns that settled any."""
    further: list[str] = []
    if all(len(lines) == len(places) == 1 for lines, places in doubts):
        return doubts, further
    for at, (name, cells) in enumerate(zip(sheet.header, sheet.columns, strict=True)):
        if at in (key.column, frame) or not _is_open(doubts, cells):
            continue
        if not all(cells[line] for lines, _ in doubts for line in lines):  # such as remarks
            continue
        ways = _ways_to_name(name, sheet.values(at), key, finder)
        tried = [_narrowed(doubts, cells.__getitem__, names) for names in ways]
        if tried and _keeps_most(doubts, best := max(tried, key=_sizes)):
            doubts = best
            further.append(name)
    return doubts, further


def _is_open(doubts: list[_Doubt], cells: list[str]) -> bool:
    """Whether a key has several meanings, or its rows differ in this column."""
    return any(
        len(places) > 1 or (len(lines) > 1 and any(cells[n] != cells[lines[0]] for n in lines))
        for lines, places in doubts
    )


def _ways_to_name(
    column: str, cells: Collection[str], key: Key, finder: ImageFinder
) -> list[_Names]:
    """Numbers count only where the column's name says what they are."""

    def file(row: Entry) -> list[str]:
        return [posixpath.basename(row.path)]

    def folder(above: int, row: Entry) -> list[str]:
        names = finder.folders_of(row)[-above:][:1]
        return names + [n for prefix, n in map(prefix_and_number, names) if suits(prefix, column)]

    if are_splits(cells):
        return [lambda row: [finder.split_of(row) or ""]]
    if not any(whole(cell).lstrip("-").replace(".", "", 1).isdecimal() for cell in cells):
        # A file in the folder of one class may still have a row for another.
        is_settled = (
            key.kind == Kind.FILE and not key.is_ambiguous and not names_an_identifier(column)
        )
        return [] if is_settled else [lambda row: finder.folders_of(row) + file(row)]
    if NAMES_AN_IMAGE.fullmatch(column_key(column)):
        return [file]
    is_subject = NAMES_A_SUBJECT.fullmatch(column_key(column))
    return [partial(folder, above) for above in range(1, _LEVELS + 1) if is_subject]


def _spelling(name: str) -> str:
    return loosely(split_name(without_ending(name, image_endings())))


def _narrowed(doubts: list[_Doubt], cell: Callable[[int], str], names: _Names) -> list[_Doubt]:
    """Each line keeps the images that have its cell among their names. A blank keeps them all."""
    narrowed = []
    for lines, places in doubts:
        known: defaultdict[str, dict[int, list[Entry]]] = defaultdict(dict)
        for number, rows in enumerate(places):
            for row in rows:
                for name in set(map(_spelling, names(row))):
                    known[name].setdefault(number, []).append(row)
        by_cell = defaultdict(list)
        for line in lines:
            by_cell[_spelling(cell(line))].append(line)
        for name, same in by_cell.items():
            if kept := list(known[name].values()) if name else places:
                narrowed.append(_Doubt(same, kept))
    return narrowed


def _sizes(doubts: list[_Doubt]) -> tuple[int, int]:
    """How many lines and images there are."""
    distinct = {id(rows): rows for _, places in doubts for rows in places}
    images = {row for rows in distinct.values() for row in rows}
    return sum(len(lines) for lines, _ in doubts), len(images)


def _keeps_most(before: list[_Doubt], after: list[_Doubt]) -> bool:
    """Of the lines or of the images. Otherwise the column does not name them."""
    old, new = _sizes(before), _sizes(after)
    links = [[len(places) for _, places in doubts] for doubts in (before, after)]
    is_other = new != old or links[0] != links[1]
    return is_other and any(now > 0.9 * earlier for earlier, now in zip(old, new, strict=True))


def _in_own_folder(path: str, doubts: list[_Doubt]) -> list[_Doubt]:
    """Where each folder has its own table, `site1/labels.csv` means the files of `site1`."""
    folder = f"{paths.absolute(path).rpartition('/')[0]}/"
    inside = [
        _Doubt(lines, [rows for rows in places if rows[0].path.startswith(folder)])
        for lines, places in doubts
    ]
    is_decided = any(
        0 < len(new.places) < len(old.places) for new, old in zip(inside, doubts, strict=True)
    )
    return [doubt for doubt in inside if doubt.places] if is_decided else doubts


def _in_own_split(path: str, given: str, doubts: list[_Doubt], finder: ImageFinder) -> list[_Doubt]:
    """Where each split numbers its files from 1, `train.csv` means those of `train`."""
    split = given or split_in(posixpath.basename(path))
    splits = [{finder.split_of(rows[0]) for rows in places} for _, places in doubts if split]
    if any(len(own) > 1 for own in splits):
        return _narrowed(doubts, lambda _: split or "", lambda row: [finder.split_of(row) or ""])
    found = set().union(*splits)
    if not given and len(found) == 1 and {split, *found} == {"train", "test"}:
        raise LexiscopeError(
            f"{path} is named for the split {split}, but its numbers match only images of "
            f"{found.pop()}; if it does describe those images, rename the file"
        )
    return doubts


def _disjoint(links: list[Link]) -> list[Link]:
    """Two spellings of one name, or a file and one of its frames, share images."""
    images = [row for _, rows in links for row in rows]
    if len(set(images)) == len(images):
        return links
    shared: dict[Entry, tuple[Entry, list[int]]] = {}
    for number, (_, rows) in enumerate(links):
        for row in rows:
            shared.setdefault(row, (row, []))[1].append(number)
    joined: dict[tuple[int, ...], Link] = {}
    for row, numbers in shared.values():
        if (same := tuple(numbers)) not in joined:
            joined[same] = Link(sorted(line for n in numbers for line in links[n].lines), [])
        joined[same].images.append(row)
    return list(joined.values())
