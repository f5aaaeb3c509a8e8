"""The concepts of a source's images: from the files of --concepts, or from the source itself."""

from pathlib import Path

from lexiscope.jobs.ingest.catalogue import Row
from lexiscope.jobs.ingest.joining.matching import ImageFinder
from lexiscope.jobs.ingest.tables.concept_files import concept_files, read_concepts, same_concepts
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.image_ids import without_ending
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import Reporter, counted

Findings = dict[str, tuple[str, ...]]  # by image id


def concept_rows(rows: list[Row], paths: list[str], own: Findings, reporter: Reporter) -> list[Row]:
    """The rows for the table `concepts`, in the files' order. Files replace the source's `own`."""
    if not paths and not own:
        return []
    annotated = _from_files(rows, paths, reporter) if paths else _from_source(rows, own)
    distinct = {fold(concept) for row in annotated.values() for concept in row["concepts"]}
    empty = sum(not row["concepts"] for row in annotated.values())
    reporter.note(
        f"Concepts: {len(distinct):,} distinct, on {len(annotated):,} of "
        f"{counted(len(rows), 'image')}" + (f", of which {empty:,} have none" if empty else "")
    )
    return list(annotated.values())


def _from_files(rows: list[Row], paths: list[str], reporter: Reporter) -> dict[str, Row]:
    finder = ImageFinder(rows)
    annotated: dict[str, Row] = {}
    for path in (file for given in paths for file in concept_files(Path(given))):
        annotations = read_concepts(path, reporter)
        matched = finder.match(path, list(annotations), "annotation", reporter)
        for written, row in ((name, one) for name, found in matched.items() for one in found):
            new = _concept_row(row, written, annotations[written])
            earlier = annotated.setdefault(row["image_id"], new)
            if not same_concepts(earlier["concepts"], new["concepts"]):
                raise LexiscopeError(
                    f"{path}: {written!r} already has other concepts; list each image only once"
                )
    return annotated


def _from_source(rows: list[Row], own: Findings) -> dict[str, Row]:
    known = ((row["image_id"], row) for row in rows if row["image_id"] in own)
    return {name: _concept_row(row, name, list(own[name])) for name, row in known}


def _concept_row(image: Row, written: str, concepts: list[str]) -> Row:
    frame = f"#{image['frame']}" if image["frame"] else ""
    name = without_ending(written.removesuffix(frame)) + frame
    row = {column: image[column] for column in ("dataset", "image_id", "source")}
    return row | {"written_id": name, "concepts": concepts}
