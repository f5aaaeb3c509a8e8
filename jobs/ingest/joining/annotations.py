"""The concepts of a source's images: from the files of --concepts, or from the source itself."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.images.tasks import iterate
from lexiscope.jobs.ingest.catalogue.rows import entries_of, where
from lexiscope.jobs.ingest.joining.matching import ImageFinder
from lexiscope.jobs.ingest.sources import Entry
from lexiscope.jobs.ingest.tables.concept_files import concept_files, read_concepts, same_concepts
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.image_ids import file_id, without_ending
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.tables import CONCEPTS


def concept_rows(images: pa.Table, paths: Sequence[str], reporter: Reporter) -> pa.Table:
    """The rows for the table `concepts`, in the files' order. Files replace the source's own."""
    rows = images.select(["dataset", "image_id", "source", "frame", "concepts"])
    if paths:
        found = _from_files(images, paths, reporter)
        ids = pa.array([entry.image_id for entry in found], pa.string())
        rows = rows.drop_columns("concepts").take(pc.index_in(ids, images["image_id"]))
        lists = pa.array([concepts for _, concepts in found.values()], images["concepts"].type)
        rows = rows.append_column("concepts", lists)
        names = pa.array([written for written, _ in found.values()], pa.string())
    else:
        rows = where(rows, rows["concepts"].is_valid())
        names = rows["image_id"]
    written_ids = pa.array(_written_ids(rows.append_column("name", names)), pa.string())
    rows = rows.append_column("written_id", written_ids).select(CONCEPTS.schema.names)
    if paths or len(rows):
        distinct = set(map(fold, pc.unique(pc.list_flatten(rows["concepts"])).to_pylist()))
        empty = pc.sum(pc.equal(pc.list_value_length(rows["concepts"]), 0)).as_py()
        reporter.note(
            f"Concepts: {len(distinct):,} distinct, on {len(rows):,} of "
            + counted(len(images), "image")
            + (f", of which {empty:,} have none" if empty else "")
        )
    return rows


def _from_files(
    images: pa.Table, paths: Sequence[str], reporter: Reporter
) -> dict[Entry, tuple[str, list[str]]]:
    """The name by which each image is written, and its concepts."""
    finder = ImageFinder(list(entries_of(images, "frame", "split")))
    annotated: dict[Entry, tuple[str, list[str]]] = {}
    for path in (file for given in paths for file in concept_files(Path(given))):
        annotations = read_concepts(path, reporter)
        matched = finder.match(path, list(annotations), "annotation", reporter)
        for written, row in ((name, one) for name, found in matched.items() for one in found):
            concepts = annotations[written]
            _, earlier = annotated.setdefault(row, (written, concepts))
            if earlier is not concepts and not same_concepts(earlier, concepts):
                raise LexiscopeError(
                    f"{path}: {written!r} already has other concepts; list each image only once"
                )
    return annotated


def _written_ids(rows: pa.Table) -> Iterator[str]:
    for name, frame in iterate(rows, ["name", "frame"]):
        yield without_ending(file_id(name, frame)) + (f"#{frame}" if frame else "")
