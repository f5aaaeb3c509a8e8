"""Descriptor files: JSON or YAML of class → list, or a table of class and descriptor."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import yaml

from lexiscope.jobs.ingest.tables.cells import column_key
from lexiscope.jobs.ingest.tables.sheet import SHEET_ENDINGS, check_readable_workbook, read_sheet
from lexiscope.jobs.io.paths import read_text
from lexiscope.store import classifier_file
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.files import check_input
from lexiscope.store.common.options import listed
from lexiscope.store.descriptor_sets import Pair

MAX_FILE_BYTES = 64 * 1024**2
_TEXT_COLUMNS = ("descriptor", "descriptors", "text", "phrase", "description")
_CLASS_COLUMNS = ("class", "classname", "label", "category")
_SHAPE = "expected a list of descriptors, or each class's name with its list"


class Members(list[tuple[object, object]]):
    """A mapping's members. A dict would silently drop all but one list of a repeated class."""


class _TextLoader(yaml.BaseLoader):
    """Reads every scalar as text, so that a class named `no` or `1.0` stays as written."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Members:  # type: ignore[override]
        build = self.construct_object
        return Members((build(key, deep), build(value, deep)) for key, value in node.value)


def read_descriptors(path: Path) -> list[Pair]:
    check_input(path, "descriptor file", MAX_FILE_BYTES)
    ending = path.suffix.lower()
    check_readable_workbook(str(path))
    if ending in SHEET_ENDINGS:
        return _from_sheet(path)
    try:
        if ending == ".json":
            document = json.loads(read_text(path), object_pairs_hook=Members)
            if isinstance(document, Members) and ("format", classifier_file.FORMAT) in document:
                return [(None, text) for text in classifier_file.read_classifier(path).texts]
            return _from_document(path, document)
        if ending in (".yaml", ".yml"):
            return _from_document(path, yaml.load(read_text(path), _TextLoader))
    except (json.JSONDecodeError, yaml.YAMLError, RecursionError) as error:
        detail = " ".join(str(error).split())
        raise LexiscopeError(f"{path} is not valid {ending[1:].upper()}: {detail}") from error
    raise LexiscopeError(
        f"{path}: a descriptor file ends in .json, .yaml, {listing(SHEET_ENDINGS)}"
    )


def dict_descriptors(classes: Mapping[str, Iterable[str]]) -> list[Pair]:
    """As from JSON. A class may be a number, and its descriptors a tuple or a column."""

    def as_list(texts: object) -> object:
        if isinstance(texts, set | frozenset):
            return sorted(texts, key=str)
        is_list = isinstance(texts, Iterable) and not isinstance(texts, str | Mapping)
        return listed(texts) if is_list else texts

    members = ((name if name is None else str(name), as_list(t)) for name, t in classes.items())
    return _from_document("the dict", Members(members))


def _from_document(path: Path | str, document: object) -> list[Pair]:
    pairs: list[Pair] = []
    for name, texts in document if isinstance(document, Members) else [(None, document)]:
        where = f"{path}" if name is None else f"{path}, class {name!r}"
        if type(texts) is not list or not isinstance(name, str | None):
            raise LexiscopeError(f"{where}: {_SHAPE}")
        for number, text in enumerate(texts, start=1):
            if not isinstance(text, str):
                raise LexiscopeError(f"{where}: item {number} is not text; put quotes around it")
        if not any(text.strip() for text in texts):
            raise LexiscopeError(f"{where}: there are no descriptors")
        pairs += [(name, text) for text in texts]
    return pairs


def _from_sheet(path: Path) -> list[Pair]:
    sheet = read_sheet(path, lambda cell: column_key(cell) in _TEXT_COLUMNS, "column 'descriptor'")
    keys = [column_key(name) for name in sheet.header]
    text_column = next(keys.index(name) for name in _TEXT_COLUMNS if name in keys)
    class_column = next((keys.index(name) for name in _CLASS_COLUMNS if name in keys), None)
    if class_column is None:
        if sum(map(bool, keys)) > 1:
            columns = listing(filter(None, sheet.header))
            raise LexiscopeError(f"{path} has no column 'class'; its columns are: {columns}")
        return [(None, cells[text_column]) for _, cells in sheet.rows()]

    # Merged cells export as blanks, and such rows would silently drop out of their class's score.
    blank = [line for line, cells in sheet.rows() if cells[text_column] and not cells[class_column]]
    if blank and any(cells[class_column] for _, cells in sheet.rows()):
        raise LexiscopeError(
            f"{path}, line {blank[0]}: the descriptor has no class, but others have one"
        )
    return [(cells[class_column], cells[text_column]) for _, cells in sheet.rows()]
