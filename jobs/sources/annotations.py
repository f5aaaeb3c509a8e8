"""Attaching what other files say about a source's images: concepts and metadata."""

from collections import Counter
from pathlib import Path

from lexiscope.jobs.sources.concept_files import (
    ID_COLUMNS,
    concept_files,
    read_concepts,
    same_concepts,
)
from lexiscope.jobs.sources.guards import Row
from lexiscope.jobs.sources.manifest import other_columns
from lexiscope.jobs.text_files import column_key, read_sheet
from lexiscope.store.errors import LexiscopeError, listing
from lexiscope.store.image_ids import IdMatcher, without_ending
from lexiscope.store.names import fold
from lexiscope.store.reporting import Reporter, counted


class _Finder:
    """Finds a source's rows by the ids in another file, and reports those that match none."""

    def __init__(self, rows: list[Row], reporter: Reporter) -> None:
        self._rows = {row["image_id"]: row for row in rows}
        self._ids = IdMatcher(self._rows)
        self._reporter = reporter

    def match(self, path: Path, written_ids: list[str], kind: str) -> dict[str, Row]:
        found = {written: self._ids.find(written, str(path)) for written in written_ids}
        unmatched = [written for written, image_id in found.items() if image_id is None]
        if len(unmatched) == len(found):
            example = next(iter(self._rows))
            raise LexiscopeError(
                f"no id in {path} matches an image: it has {listing(unmatched[:3])}, and the "
                f"source has ids such as {example!r}"
            )
        if unmatched:
            self._reporter.note(
                f"{path.name}: no image for {counted(len(unmatched), kind)}: {listing(unmatched)}"
            )
        return {written: self._rows[image_id] for written, image_id in found.items() if image_id}


def attach_metadata(rows: list[Row], paths: list[str], reporter: Reporter) -> None:
    if not paths:
        return
    finder = _Finder(rows, reporter)
    for path in map(Path, paths):
        if not path.is_file():
            raise LexiscopeError(f"the metadata file {path} does not exist")
        sheet = read_sheet(path, lambda cell: column_key(cell) in ID_COLUMNS, "column 'ID'")
        keys = [column_key(name) for name in sheet.header]
        id_column = next(keys.index(name) for name in ID_COLUMNS if name in keys)
        columns = other_columns(sheet.header, {id_column})
        matched = finder.match(path, [cells[id_column] for _, cells in sheet.rows], "row")
        for line, cells in sheet.rows:
            if row := matched.get(cells[id_column]):
                values = {name: cells[at] or None for name, at in columns.items()}
                row["metadata"] = _merged(dict(row["metadata"]), values, f"{path}, line {line}")


def _merged(held: Row, values: Row, where: str) -> list[tuple[str, str | None]]:
    for name, value in values.items():
        if held.get(name) and value and held[name] != value:
            raise LexiscopeError(f"{where}: the image's {name} is {held[name]!r}, not {value!r}")
        held[name] = held.get(name) or value
    return list(held.items())


def concept_rows(rows: list[Row], paths: list[str], reporter: Reporter) -> list[Row]:
    """For the table `concepts`, in the files' order."""
    if not paths:
        return []
    finder = _Finder(rows, reporter)
    annotated: dict[str, Row] = {}
    for path in (file for given in paths for file in concept_files(Path(given))):
        annotations = read_concepts(path)
        for written, row in finder.match(path, list(annotations), "annotation").items():
            own = {name: row[name] for name in ("dataset", "image_id", "source")}
            own |= {"written_id": without_ending(written), "concepts": annotations[written]}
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
