"""Attaching what other files say about a source's images: concepts and metadata."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from lexiscope.jobs.ingest.catalogue.rows import Row
from lexiscope.jobs.ingest.joining.matching import Finder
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


class MetadataTable(NamedTuple):
    path: Path
    sheet: Sheet
    group: int | None  # the place of its column of groups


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
    finder = Finder(rows, reporter)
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
                held, where = dict(row["metadata"]), f"{path}, line {line}"
                spellings = {column_key(name): name for name in held}
                for name, at in columns.items():
                    _fill(held, spellings.get(column_key(name), name), cells[at], where)
                row["metadata"] = list(held.items())
                if group is not None:
                    _fill(row, "group_id", cells[group], where)


def _fill(held: Row, name: str, value: str, where: str) -> None:
    if held.get(name) and value and held[name] != value:
        raise LexiscopeError(f"{where}: the image's {name} is {held[name]!r}, not {value!r}")
    held[name] = held.get(name) or value or None


def concept_rows(rows: list[Row], paths: list[str], reporter: Reporter) -> list[Row]:
    """For the table `concepts`, in the files' order."""
    if not paths:
        return []
    finder = Finder(rows, reporter)
    annotated: dict[str, Row] = {}
    for path in (file for given in paths for file in concept_files(Path(given))):
        annotations = read_concepts(path, reporter)
        matched = finder.match(path, list(annotations), "annotation")
        for written, row in ((name, one) for name, found in matched.items() for one in found):
            own = {name: row[name] for name in ("dataset", "image_id", "source")}
            frame = f"#{row['frame']}" if row["frame"] else ""
            name = without_ending(written.removesuffix(frame)) + frame
            own |= {"written_id": name, "concepts": annotations[written]}
            earlier = annotated.setdefault(row["image_id"], own)
            if not same_concepts(earlier["concepts"], own["concepts"]):
                raise LexiscopeError(f"{path}: {written!r} already has other concepts")
    distinct = {fold(concept) for row in annotated.values() for concept in row["concepts"]}
    empty = sum(not row["concepts"] for row in annotated.values())
    reporter.note(
        f"Concepts: {len(distinct):,} distinct, on {len(annotated):,} of "
        f"{counted(len(rows), 'image')}" + (f", of which {empty:,} have none" if empty else "")
    )
    return list(annotated.values())


def spell_concepts_alike(rows: list[Row]) -> None:
    uses = Counter(concept for row in rows for concept in row["concepts"])
    spelling = commonest_spellings(uses)
    for row in rows:
        row["concepts"] = [spelling[concept] for concept in row["concepts"]]


def commonest_spellings(uses: Counter[str]) -> dict[str, str]:
    """`Benign` and `benign` are one name, written as it most often is."""
    commonest = {fold(name): name for name in sorted(uses, key=lambda name: (uses[name], name))}
    return {name: commonest[fold(name)] for name in uses}
