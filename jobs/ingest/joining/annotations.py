"""Joining the files of --metadata and --concepts to a source's images."""

from pathlib import Path
from typing import NamedTuple

from lexiscope.jobs.ingest.catalogue import Row
from lexiscope.jobs.ingest.joining.matching import ImageFinder
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.ingest.tables.cells import column_key
from lexiscope.jobs.ingest.tables.columns import USUAL_COLUMNS, other_columns
from lexiscope.jobs.ingest.tables.concept_files import (
    concept_files,
    id_column,
    is_id_column,
    read_concepts,
    same_concepts,
)
from lexiscope.jobs.ingest.tables.sheet import Sheet, read_sheet
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.image_ids import without_ending
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import Reporter, counted

Findings = dict[str, tuple[str, ...]]  # by image id


class MetadataTable(NamedTuple):
    path: Path
    sheet: Sheet
    group: int | None  # the position of its column of groups


def read_metadata(options: SourceOptions) -> list[MetadataTable]:
    named, tables = options.group_column, []
    wanted = USUAL_COLUMNS["group"] if named is None else filter(None, [named])
    group_keys = list(map(column_key, wanted))
    for path in map(Path, options.metadata_files):
        if not path.is_file():
            raise LexiscopeError(f"the metadata file {path} does not exist")
        sheet = read_sheet(path, is_id_column, "column 'ID'")
        keys = list(map(column_key, sheet.header))
        keys[id_column(sheet.header)] = ""
        group = next((keys.index(key) for key in group_keys if key in keys), None)
        tables.append(MetadataTable(path, sheet, group))
    return tables


def attach_metadata(rows: list[Row], tables: list[MetadataTable], reporter: Reporter) -> None:
    if not tables:
        return
    finder = ImageFinder(rows, reporter)
    for path, sheet, group in tables:
        ids = id_column(sheet.header)
        columns = other_columns(sheet.header, {ids})
        of_group = "" if group is None else f", group = {sheet.header[group]}"
        reporter.note(
            f"{path.name}: id = {sheet.header[ids]}{of_group}; metadata: {listing(columns)}"
        )
        matched = finder.match(path, [cells[ids] for _, cells in sheet.rows], "row")
        for line, cells in sheet.rows:
            for row in matched.get(cells[ids], ()):
                values, where = dict(row["metadata"]), f"{path}, line {line}"
                spellings = {column_key(name): name for name in values}
                for name, at in columns.items():
                    _fill(values, spellings.get(column_key(name), name), cells[at], where)
                row["metadata"] = list(values.items())
                if group is not None:
                    _fill(row, "group_id", cells[group], where)


def _fill(values: Row, name: str, value: str, where: str) -> None:
    if values.get(name) and value and values[name] != value:
        raise LexiscopeError(
            f"{where}: the image's {name} is {values[name]!r} elsewhere and {value!r} here; "
            "correct one of them"
        )
    values[name] = values.get(name) or value or None


def concept_rows(rows: list[Row], paths: list[str], own: Findings, reporter: Reporter) -> list[Row]:
    """The rows for the table `concepts`, in the files' order. Files replace the source's `own`."""
    if not paths and not own:
        return []
    finder = ImageFinder(rows if paths else [], reporter)
    annotated: dict[str, Row] = {}
    for path in (file for given in paths for file in concept_files(Path(given))):
        annotations = read_concepts(path, reporter)
        matched = finder.match(path, list(annotations), "annotation")
        for written, row in ((name, one) for name, found in matched.items() for one in found):
            new = _concept_row(row, written, annotations[written])
            earlier = annotated.setdefault(row["image_id"], new)
            if not same_concepts(earlier["concepts"], new["concepts"]):
                raise LexiscopeError(
                    f"{path}: {written!r} already has other concepts; list each image only once"
                )
    for row in rows:
        if (image_id := row["image_id"]) in own and not paths:
            annotated[image_id] = _concept_row(row, image_id, list(own[image_id]))
    distinct = {fold(concept) for row in annotated.values() for concept in row["concepts"]}
    empty = sum(not row["concepts"] for row in annotated.values())
    reporter.note(
        f"Concepts: {len(distinct):,} distinct, on {len(annotated):,} of "
        f"{counted(len(rows), 'image')}" + (f", of which {empty:,} have none" if empty else "")
    )
    return list(annotated.values())


def _concept_row(image: Row, written: str, concepts: list[str]) -> Row:
    frame = f"#{image['frame']}" if image["frame"] else ""
    name = without_ending(written.removesuffix(frame)) + frame
    row = {column: image[column] for column in ("dataset", "image_id", "source")}
    return row | {"written_id": name, "concepts": concepts}
