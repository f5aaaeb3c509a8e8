"""Concept files, in the layouts of ImageCLEF's years and of ROCO. docs/concepts.md lists them."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from lexiscope.jobs.text_files import HEADER_WITHIN_ROWS, column_key, read_text, sheet_rows
from lexiscope.store.errors import LexiscopeError, listing
from lexiscope.store.names import fold, tidy

Annotations = dict[str, list[str]]  # by the id as written, in the file's order

MOST_FILE_BYTES = 1024**3
ID_COLUMNS = (
    "imageid",
    "id",
    "filename",
    "file",
    "image",
    "imagename",
    "name",
    "path",
    "imagepath",
)
_ENDINGS = (".csv", ".tsv", ".txt")
_CONCEPT_COLUMN = re.compile(r"(cui|concept|label|tag)s?\d*")
_CUIS = re.compile(r"C\d{7}([ ,]+C\d{7})+[ ,]*", re.IGNORECASE)
_GUARDED = re.compile(r"^'(?=\s*[=+\-@])")  # as our CSV files are, against spreadsheets

_Rows = list[tuple[int, list[str]]]


def concept_files(path: Path) -> list[Path]:
    """A folder stands for its files, such as one for each modality."""
    if not path.is_dir():
        return [path]
    files = [f for f in sorted(path.iterdir()) if f.suffix.lower() in _ENDINGS and f.name[0] != "."]
    if not files:
        raise LexiscopeError(f"the folder {path} holds no concept file ({listing(_ENDINGS)})")
    return files


def read_concepts(path: Path) -> Annotations:
    if not path.is_file():
        raise LexiscopeError(f"the concept file {path} does not exist")
    if path.stat().st_size > MOST_FILE_BYTES:
        raise LexiscopeError(f"{path} is larger than the limit of {MOST_FILE_BYTES:,} bytes")
    rows = [
        (line, _GUARDED.sub("", written), _concepts(cells))
        for line, written, cells in _records(path, read_text(path))
    ]
    if not rows:
        raise LexiscopeError(f"{path} lists no images")
    named = {concept for _, _, concepts in rows for concept in concepts}
    if named and set(map(fold, named)) <= {"0", "1", "0.0", "1.0", "true", "false"}:
        raise LexiscopeError(f"{path} has columns of 0 and 1; list each image's concepts by name")

    one_a_row = all(len(concepts) <= 1 for _, _, concepts in rows)
    annotations: Annotations = {}
    for line, written, concepts in rows:
        if not written:
            raise LexiscopeError(f"{path}, line {line}: there is no id")
        earlier = annotations.setdefault(written, concepts)
        if one_a_row:
            annotations[written] = _concepts([*earlier, *concepts])
        elif not same_concepts(earlier, concepts):
            raise LexiscopeError(f"{path}, line {line}: {written!r} has other concepts further up")
    return annotations


def same_concepts(first: list[str], second: list[str]) -> bool:
    return set(map(fold, first)) == set(map(fold, second))


def _records(path: Path, text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Each row's line, id and cells of concepts."""
    heads = {
        delimiter: list(islice(sheet_rows(path, text, delimiter, strict=False), HEADER_WITHIN_ROWS))
        for delimiter in "\t,;|"
    }
    headers = [
        (line, -len(cells), delimiter, cells)
        for delimiter, rows in heads.items()
        for line, cells in rows
        if _is_header(list(map(column_key, cells)))
    ]
    if not headers:
        for line, cells in sheet_rows(path, text, _delimiter_after_id(text), strict=True):
            yield line, cells[0], cells[1:]
        return

    header_line, _, delimiter, header = min(headers)
    id_column, columns = _columns(path, header)
    named = [at for at, name in enumerate(header) if name]
    for line, cells in sheet_rows(path, text, delimiter, strict=True, after_line=header_line):
        if cells[: named[-1] + 1] == header[: named[-1] + 1]:  # files that were joined
            continue
        cells += [""] * len(header)
        ragged = cells[named[-1] + 1 :]
        if any(ragged) and named[-1] not in columns:
            raise LexiscopeError(
                f"{path}, line {line}: more cells than the header; check its quotes"
            )
        yield line, cells[id_column], [*(cells[at] for at in columns), *ragged]


def _is_header(keys: list[str]) -> bool:
    """A concept that happens to be called `image` does not make its row one."""
    has_id = any(key in ID_COLUMNS for key in keys)
    return keys[0] in ID_COLUMNS or (has_id and any(map(_CONCEPT_COLUMN.fullmatch, keys)))


def _columns(path: Path, header: list[str]) -> tuple[int, list[int]]:
    keys = [column_key(name) for name in header]
    id_column = next(keys.index(name) for name in ID_COLUMNS if name in keys)
    others = [at for at, key in enumerate(keys) if key and at != id_column]
    usual = [at for at in others if _CONCEPT_COLUMN.fullmatch(keys[at])]
    kinds = {keys[at].rstrip("0123456789") for at in usual}
    if len(kinds) == 1:
        return id_column, usual
    if "cuis" in keys or len(others) <= 1:
        return id_column, [keys.index("cuis")] if "cuis" in keys else others
    raise LexiscopeError(
        f"{path} needs one column of concepts, named CUIs or concepts, that lists them by name; "
        f"its columns are: {listing(filter(None, header))}"
    )


def _delimiter_after_id(text: str) -> str:
    """With no header, it is what most often ends a line's first cell."""
    lines = text.splitlines()[:1000]
    ends = [
        found[1] for line in lines if (found := re.match(r'(?:"[^"]*"|[^\t,;|]*)([\t,;|])', line))
    ]
    return "\t" if "\t" in text.strip() else max(",;|", key=ends.count)


def _concepts(cells: list[str]) -> list[str]:
    """Each once, whatever its case. A comma or space separates only UMLS identifiers."""
    distinct: dict[str, str] = {}
    for cell in cells:
        for part in map(tidy, re.split(r"[;|]", _GUARDED.sub("", cell))):
            for concept in re.split(r"[ ,]+", part) if _CUIS.fullmatch(part) else [part]:
                distinct.setdefault(fold(concept), concept)
    distinct.pop("", None)
    return list(distinct.values())
