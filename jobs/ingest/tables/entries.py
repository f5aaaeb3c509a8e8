"""What each row of a table says of an image, by the roles of the table's columns."""

import json
import posixpath
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import chain, repeat

from lexiscope.jobs.images.formats import image_endings
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.tables.cells import MAX_NAME_CHARACTERS, Grid, column_key, whole
from lexiscope.jobs.ingest.tables.columns import (
    USUAL_COLUMNS,
    assign_columns,
    columns_named,
    named_columns,
    names_a_part,
    names_an_identifier,
    other_columns,
)
from lexiscope.jobs.ingest.tables.label_columns import LABEL_NAMES, Findings, label_columns
from lexiscope.jobs.ingest.tables.reshaping import with_header
from lexiscope.jobs.ingest.tables.sheet import Sheet, read_any_sheet
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.archives import Reader
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.image_ids import IdMatcher

_SPREADSHEET_ERRORS = frozenset(
    {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}
)


class Table:
    def __init__(
        self, path: str, sheet: Sheet, options: SourceOptions, *, is_of_labels: bool = False
    ) -> None:
        """A table `is_of_labels` if the user gave it as such. A manifest may have none."""
        self.path = path
        self.sheet = sheet
        named = columns_named(sheet.header, options.label_column)
        is_list = len(named) == (options.label_column or "").count(",") + 1 > 1
        for_roles = replace(options, label_column="") if is_list else options
        self.columns = assign_columns(path, sheet.header, for_roles)
        self.labels = label_columns(path, sheet, self.columns, options, is_of_labels)
        # The metadata, by name.
        self.others = other_columns(sheet.header, set(self.columns.values()))
        taken = [self.columns.get(role) for role in ("split", "mask", "frame")]
        taken += self.labels.positions if self.labels else []
        # Any of these may be the key.
        self.free = [at for at in range(len(sheet.header)) if at not in taken]

    def taking(self, positions: Sequence[int]) -> "Table":
        """Only these rows, with the roles that the columns have in the whole table."""
        part = copy(self)
        part.sheet = self.sheet.take(positions)
        return part

    def entries(
        self, ids: Iterable[str], files: Iterable[str], masks: Iterable[tuple[str, ...]]
    ) -> Iterator[Entry]:
        """One for each row, given its id, file and masks. A blank label is the empty text."""
        sheet, labels = self.sheet, self.labels
        findings: Iterable[Findings] = repeat(Findings(None))
        if labels:
            self._checked("label", labels.positions[0])
            findings = map(labels.findings, zip(*sheet.columns, strict=True))
        splits = self.cells("split") if "split" in self.columns else repeat(None)
        groups = map(whole, self.cells("group"))
        frames = self._frames() if "frame" in self.columns else repeat(None)
        others = [(cell or None for cell in sheet.columns[at]) for at in self.others.values()]
        values = zip(*others, strict=True) if others else repeat(())
        rows = zip(groups, ids, files, masks, findings, splits, frames, values, strict=False)
        for group, image_id, path, own_masks, (label, concepts), split, frame, own in rows:
            name = f"{image_id}#{frame}" if frame else image_id
            metadata = dict(zip(self.others, own))  # noqa: B905 - `strict` doubles the time
            yield Entry(
                name, path, own_masks, label, split, group or None, metadata, frame, concepts
            )

    def cells(self, role: str) -> list[str]:
        at = self.columns.get(role)
        return [""] * len(self.sheet) if at is None else self._checked(role, at)

    def written_ids(self) -> list[str]:
        for role in ("path", "id"):
            if (at := self.columns.get(role)) is not None and "" in self.sheet.columns[at]:
                line, name = self._line_of(at, ""), self.sheet.header[at]
                raise LexiscopeError(f"{self.path}, line {line}: the column {name!r} is empty")
        if "id" in self.columns:
            return self.cells("id")
        return [paths.join("", path.replace("\\", "/")) for path in self.cells("path")]

    def check_one_subject(self, positions: Sequence[int], images: int) -> None:
        """Rows that differ are readers or boxes, unless a column says they are other images."""
        if images < 2 or len(positions) < 2 or not self.labels:
            return
        rows = list(map(self.sheet.row, positions))
        if len(set(map(self.labels.findings, rows))) == 1:
            return
        for at, name in enumerate(self.sheet.header):
            if names_a_part(name) and len({cells[at] for cells in rows}) > 1:
                first, last = (self.sheet.lines[positions[end]] for end in (0, -1))
                raise LexiscopeError(
                    f"{self.path}, lines {first} to {last}: the labels differ by "
                    f"{name!r}, but that column does not tell which of {images:,} images each row "
                    "means; add a column of file names, or name one of frames with --frame-column"
                )

    def describe(self) -> str:
        roles = {role: self.sheet.header[at] for role, at in self.columns.items()}
        if self.labels:
            roles[self.labels.role] = self.labels.description
        return ", ".join(f"{role} = {name}" for role, name in roles.items())

    def notes(self) -> list[str]:
        """Of a table that is itself the source."""
        sheet = f" of sheet {self.sheet.name!r}" if self.sheet.name else ""
        return [f"Columns{sheet}: {self.describe()}", *self.remarks()]

    def remarks(self) -> list[str]:
        remarks = self.labels.remarks if self.labels else ()
        return [f"{posixpath.basename(self.path)}: {remark}" for remark in remarks]

    def _checked(self, role: str, at: int) -> list[str]:
        cells = self.sheet.columns[at]
        for text in filter(_SPREADSHEET_ERRORS.__contains__, cells):
            raise LexiscopeError(
                f"{self.path}, line {self._line_of(at, text)}: the {role} is {text}; correct or "
                "clear the cell"
            )
        longest = max(cells, key=len, default="")
        if len(longest) > MAX_NAME_CHARACTERS and role != "mask":  # which may be a long list
            raise LexiscopeError(
                f"{self.path}, line {self._line_of(at, longest)}: the {role} is longer than the "
                f"limit of {MAX_NAME_CHARACTERS:,} characters"
            )
        return cells

    def _frames(self) -> Iterator[int | None]:
        for line, written in zip(self.sheet.lines, self.cells("frame"), strict=True):
            number = whole(written)
            if written and not (number.isdecimal() and len(number) < 10 and int(number)):
                raise LexiscopeError(
                    f"{self.path}, line {line}: the frame must be a whole number from 1, not "
                    f"{written!r}"
                )
            yield int(number) if written else None

    def _line_of(self, at: int, cell: str) -> int:
        return self.sheet.lines[self.sheet.columns[at].index(cell)]


def read_table(path: str, options: SourceOptions, grids: list[Grid]) -> Sheet:
    """A table whose key may have any name."""
    named = [name for name in named_columns(options).values() if name]
    known = set(map(column_key, chain(named, LABEL_NAMES, *USUAL_COLUMNS.values())))

    def is_known(name: str) -> bool:
        return column_key(name) in known or names_an_identifier(name)

    sheet = read_any_sheet(path, is_known, grids)
    return sheet if any(map(is_known, sheet.header)) else with_header(sheet) or sheet


class Files:
    """The files that a table names, by paths that start from `base`."""

    def __init__(self, base: str, reader: Reader, spare: Iterable[str] = ()) -> None:
        """A mask that is not where its path says may be one of the `spare` files."""
        self._base = base
        self._reader = reader
        self._spare = list(spare)

    def locate(self, written: str) -> str:
        """A sheet made on Windows has backslashes, and macOS may spell accents otherwise."""
        if written.isascii() and "\\" not in written:
            return paths.join(self._base, written)
        path = written.replace("\\", "/")
        forms = (unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
        tried = [paths.join(self._base, name) for name in dict.fromkeys((path, written, *forms))]
        return next(filter(self._reader.exists, tried), tried[0]) if len(tried) > 1 else tried[0]

    def masks(self, written: str) -> tuple[str, ...]:
        """A cell may hold a list, or join several with `&` unless that is in a file's name."""
        if not written:
            return ()
        is_one = "&" in written and self._reader.exists(self.locate(written))
        names = [written] if is_one else written.split("&")
        if written.startswith(('["', "[]")):
            with suppress(ValueError):
                names = [str(name) for name in json.loads(written)]
        return tuple(self._mask(name.strip()) for name in names if name.strip())

    def _mask(self, written: str) -> str:
        path = self.locate(written)
        if not self._spare or self._reader.exists(path):
            return path
        return self._matcher.find(written, "the column of masks") or path

    @cached_property
    def _matcher(self) -> IdMatcher:
        return IdMatcher(self._spare, image_endings())
