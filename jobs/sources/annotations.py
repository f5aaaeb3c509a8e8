"""Attaching what other files say about a source's images: concepts and metadata."""

import re
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path

from lexiscope.jobs.sources.concept_columns import id_column, is_id_column
from lexiscope.jobs.sources.concept_files import concept_files, read_concepts, same_concepts
from lexiscope.jobs.sources.guards import Row
from lexiscope.jobs.sources.manifest import USUAL_COLUMNS, other_columns
from lexiscope.jobs.text_files import column_key, read_sheet
from lexiscope.store.errors import LexiscopeError, listing
from lexiscope.store.image_ids import IdMatcher, without_ending
from lexiscope.store.names import USUAL_SPLITS, fold, split_name
from lexiscope.store.reporting import Reporter, counted


class _Finder:
    """Finds a source's rows by another file's ids or file names, and reports the rest."""

    def __init__(self, rows: list[Row], reporter: Reporter) -> None:
        self._rows = {row["image_id"]: row for row in rows}
        self._ids = IdMatcher(self._rows)
        self._reporter = reporter

    @cached_property
    def _by_path(self) -> tuple[IdMatcher, dict[str, list[str]]]:
        ids = defaultdict(list)
        for image_id, row in self._rows.items():
            ids[row["path"]].append(image_id)
        return IdMatcher(ids), ids

    def _find(self, written: str, where: str) -> str | None:
        image_id = self._ids.find(written, where)
        if image_id is None and without_ending(written) != written:
            paths, ids = self._by_path
            sharing = ids.get(paths.find(written, where) or "", [])
            image_id = sharing[0] if len(sharing) == 1 else None
        if image_id is None or image_id == written:
            return image_id
        # A source that is one split's folder has ids without it, and names may recur in another.
        named = set(map(split_name, re.split(r"[/\\]", written)[:-1])) & set(USUAL_SPLITS)
        own = {
            self._rows[image_id]["split"],
            *map(split_name, Path(self._rows[image_id]["path"]).parts),
        }
        return image_id if not named or named & own or not own & set(USUAL_SPLITS) else None

    def match(self, path: Path, written_ids: list[str], kind: str) -> dict[str, Row]:
        found = {written: self._find(written, str(path)) for written in written_ids}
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
        sheet = read_sheet(path, is_id_column, "column 'ID'")
        ids = id_column(sheet.header)
        columns = other_columns(sheet.header, {ids})
        by_key = {column_key(name): name for name in columns}
        usual = (by_key.get(column_key(name)) for name in USUAL_COLUMNS["group"])
        group = next(filter(None, usual), None)
        of_group = f", group = {group}" if group else ""
        reporter.note(
            f"{path.name}: id = {sheet.header[ids]}{of_group}; metadata: {listing(columns)}"
        )
        matched = finder.match(path, [cells[ids] for _, cells in sheet.rows], "row")
        for line, cells in sheet.rows:
            if row := matched.get(cells[ids]):
                held, where = dict(row["metadata"]), f"{path}, line {line}"
                spellings = {column_key(name): name for name in held}
                for name, at in columns.items():
                    _fill(held, spellings.get(column_key(name), name), cells[at], where)
                row["metadata"] = list(held.items())
                if group:
                    _fill(row, "group_id", cells[columns[group]], where)


def _fill(held: Row, name: str, value: str, where: str) -> None:
    if held.get(name) and value and held[name] != value:
        raise LexiscopeError(f"{where}: the image's {name} is {held[name]!r}, not {value!r}")
    held[name] = held.get(name) or value or None


def concept_rows(rows: list[Row], paths: list[str], reporter: Reporter) -> list[Row]:
    """For the table `concepts`, in the files' order."""
    if not paths:
        return []
    finder = _Finder(rows, reporter)
    annotated: dict[str, Row] = {}
    for path in (file for given in paths for file in concept_files(Path(given))):
        annotations = read_concepts(path, reporter)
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
