"""Concept files, in the layouts of ImageCLEF and ROCO, which docs/reference/concepts.md lists."""

import ast
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from lexiscope.jobs.ingest.tables.cells import Grid, Line, column_key, without_footer
from lexiscope.jobs.ingest.tables.columns import ID_COLUMNS, is_id_column
from lexiscope.jobs.ingest.tables.sheet import (
    SHEET_ENDINGS,
    Heading,
    headings,
    of_one_sheet,
    read_grids,
)
from lexiscope.jobs.io import paths
from lexiscope.jobs.io.paths import is_file, read_text
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.names import distinct, fold, tidy
from lexiscope.store.common.reporting import SILENT, Reporter

Annotations = dict[str, list[str]]  # by the id as written, in the file's order

LIST = re.compile(r"""\[\s*(["'].*|\d[\d,. ]*|.*[, ].*)?\]""", re.DOTALL)
_CUIS = re.compile(r"C\d{7}([ ,]+C\d{7})+[ ,]*", re.IGNORECASE)
_FLAG = re.compile(r"-?[01](\.0)?|true|false", re.IGNORECASE)

_CONCEPT_COLUMNS = [
    re.compile(rf"[a-z]*{kind}s?(ids?)?\d*") for kind in ("cui", "concept", "label", "tag")
]
_SURELY_A_HEADER = ("cuis", "concepts", "labels", "tags")
_QUALIFIERS = ("present", "value", "score", "probability")


def is_header(cells: list[str]) -> bool:
    """A concept that happens to be called `image` does not make its row one."""
    keys = list(map(column_key, cells))
    has_concepts = any(pattern.fullmatch(key) for pattern in _CONCEPT_COLUMNS for key in keys)
    return (
        is_id_column(cells[0])
        or (has_concepts and any(map(is_id_column, cells)))
        or any(key in _SURELY_A_HEADER for key in keys[1:])
    )


def id_column(header: list[str]) -> int:
    keys = list(map(column_key, header))
    usual = (keys.index(name) for name in ID_COLUMNS if name in keys)
    return next(usual, next((at for at, name in enumerate(header) if is_id_column(name)), 0))


def concept_columns(path: Path, header: list[str]) -> list[int]:
    keys = {at: column_key(name) for at, name in enumerate(header) if name}
    keys.pop(id_column(header), None)
    if not set(keys.values()) & set(_QUALIFIERS):
        for pattern in _CONCEPT_COLUMNS:
            if found := [at for at, key in keys.items() if pattern.fullmatch(key)]:
                if len({keys[at].rstrip("0123456789") for at in found}) == 1:
                    return found
                break
        else:
            if len(keys) == 1 and not any("caption" in key for key in keys.values()):
                return list(keys)
    raise LexiscopeError(
        f"{path} needs one column, named CUIs or concepts, that lists the concepts that each image "
        f"has; its columns are: {listing(filter(None, header))}"
    )


def concept_files(path: Path) -> list[Path]:
    """A folder stands for its files, such as one for each modality."""
    if not paths.is_folder(str(path)):
        return [path]
    names = os.listdir(path) if path.is_dir() else paths.names_below(str(path))  # noqa: PTH208
    # Excel keeps a file `~$name` beside one that is open.
    shown = (path / name for name in names if "/" not in name and not name.startswith((".", "~$")))
    files = sorted(file for file in shown if file.suffix.lower() in SHEET_ENDINGS)
    if not files:
        raise LexiscopeError(f"the folder {path} holds no concept file ({listing(SHEET_ENDINGS)})")
    return files


def read_concepts(path: Path, reporter: Reporter = SILENT) -> Annotations:
    records = list(_records(path, reporter))
    filled = (cell for _, _, cells in records for cell in cells if cell)
    if all(map(_FLAG.fullmatch, filled)) and any(sum(map(bool, c)) > 1 for _, _, c in records):
        raise LexiscopeError(f"{path} has columns of 0 and 1; give it with --labels")
    rows = []
    with reporter.progress(f"Reading {path.name}", len(records)) as advance:
        for line, written, cells in records:
            rows.append((line, written, _concepts(path, line, cells)))
            advance(1)
    one_a_row = all(len(concepts) <= 1 for _, _, concepts in rows)
    annotations: Annotations = {}
    for line, written, concepts in rows:
        earlier = annotations.setdefault(written, concepts)
        if one_a_row:
            annotations[written] = distinct([*earlier, *concepts])
        elif earlier is not concepts and not same_concepts(earlier, concepts):
            raise LexiscopeError(
                f"{path}, line {line}: {written!r} has other concepts on an earlier line; "
                "list each image only once"
            )
    if one_a_row and len(annotations) == len(rows):
        for line, _, cells in records:
            if any("," in cell and ";" not in cell for cell in cells):
                raise LexiscopeError(
                    f"{path}, line {line}: a comma may join two concepts, or be part of one name; "
                    "separate concepts with ';', or put ';' after a name that has a comma"
                )
    return annotations


def read_ids(path: Path | str) -> list[str]:
    """The ids alone. The file need not have concepts."""
    header, rows = _sheet(path)
    at = id_column(header) if header else 0
    return [_id(path, line, cells, at) for line, cells in rows]


def same_concepts(first: list[str], second: list[str]) -> bool:
    return set(map(fold, first)) == set(map(fold, second))


def _records(path: Path, reporter: Reporter) -> Iterator[tuple[int, str, list[str]]]:
    """Each row's line, id and cells of concepts."""
    header, rows = _sheet(path)
    at, columns = (id_column(header), concept_columns(path, header)) if header else (0, [])
    if header:
        names = listing(header[column] for column in columns)
        reporter.note(f"{path.name}: id = {header[at]}, concepts = {names}")
    for line, cells in rows:
        ragged = cells[len(header) or 1 :]
        if header and any(ragged) and len(header) - 1 not in columns:
            raise LexiscopeError(
                f"{path}, line {line}: the row has more cells than the header; check its quotes"
            )
        yield line, _id(path, line, cells, at), [*(cells[column] for column in columns), *ragged]


def _id(path: Path | str, line: int, cells: list[str], at: int) -> str:
    if not cells[at]:
        raise LexiscopeError(f"{path}, line {line}: there is no id")
    return cells[at]


def _sheet(path: Path | str) -> tuple[list[str], list[Line]]:
    """The header, which may be empty, and rows that are at least as long."""
    if not is_file(str(path)):
        raise LexiscopeError(f"the concept file {path} does not exist")
    grid, line, header = _heading(path, read_grids(path))
    rows = list(without_footer(grid.rows_after(line)))
    if not header and _opens_with_other_names(rows):
        header = rows.pop(0)[1]
    while header and not header[-1]:
        header.pop()
    rows = [
        (line, cells + [""] * (len(header) - len(cells)))
        for line, cells in rows
        if not header or cells[: len(header)] != header  # files that were joined repeat it
    ]
    if not rows:
        raise LexiscopeError(f"{path} lists no images")
    return header, rows


def _heading(path: Path | str, grids: list[Grid]) -> Heading:
    """The header row. If the file has no header, its cells are empty."""
    if found := of_one_sheet(path, headings(grids, is_header)):
        # A lone cell may be a title.
        return min(found, key=lambda one: (not any(one.cells[1:]), one.line, -len(one.cells)))
    if grids[0].is_named:
        return Heading(grids[0], *grids[0].first_rows[0])
    if grids[0].delimiter:
        delimiter = _delimiter_after_id(read_text(path))
        return Heading(next(grid for grid in grids if grid.delimiter == delimiter), 0, [])
    filled = of_one_sheet(path, [Heading(grid, 0, []) for grid in grids if grid.first_rows])
    return filled[0] if filled else Heading(grids[0], 0, [])


def _opens_with_other_names(rows: list[Line]) -> bool:
    """Whether there is a header of unknown names: every id has a digit, except the first."""
    has_digit = [bool(re.search(r"\d", cells[0])) for _, cells in rows]
    return len(rows) > 1 and any(rows[0][1][1:]) and not has_digit[0] and all(has_digit[1:])


def _delimiter_after_id(text: str) -> str:
    """With no header, it is what most often ends a line's first cell."""
    lines = text.splitlines()[:1000]
    ends = [
        found[1] for line in lines if (found := re.match(r'(?:"[^"]*"|[^\t,;|]*)([\t,;|])', line))
    ]
    return "\t" if "\t" in text.strip() else max(",;|", key=ends.count)


def _concepts(path: Path, line: int, cells: list[str]) -> list[str]:
    """Each once, whatever its case."""
    firsts: dict[str, str] = {}
    for cell in cells:
        for part in listed_names(f"{path}, line {line}", cell):
            for folded, name in _names(part):
                firsts.setdefault(folded, name)
    return list(firsts.values())


@lru_cache(65_536)
def _names(part: str) -> list[tuple[str, str]]:
    """Each folded and as written. A comma or space separates only UMLS identifiers."""
    part = tidy(part)
    names = re.split(r"[ ,]+", part) if _CUIS.fullmatch(part) else [part]
    return [(fold(name), name) for name in names if name]


def listed_names(where: str, cell: str) -> list[str]:
    """pandas saves a list as Python writes it."""
    if LIST.fullmatch(cell):
        try:
            cell = ";".join(map(str, ast.literal_eval(cell.replace("' '", "', '"))))
        except (ValueError, SyntaxError, MemoryError, RecursionError):
            raise LexiscopeError(
                f"{where}: cannot read the list; separate the concepts with ';'"
            ) from None
    return cell.replace("|", ";").split(";")
