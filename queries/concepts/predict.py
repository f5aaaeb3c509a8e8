"""The test images' concepts as a submission: which images, in what order, under what ids."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import pyarrow as pa

from lexiscope.queries.concepts.options import METHODS, ConceptOptions
from lexiscope.queries.concepts.predictor import ConceptJobs, Predictor
from lexiscope.queries.concepts.study import ConceptStudy
from lexiscope.store.catalogue import read_sources
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.image_ids import IdMatcher, file_stem, without_ending
from lexiscope.store.common.options import Option, PathLike, words
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.folder import StoreFolder
from lexiscope.store.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class PredictConceptsOptions(ConceptOptions):
    method: Annotated[
        str | list[str], Option(f"One of {', '.join(METHODS)}.", "NAME", parse=words)
    ] = field()
    order: Annotated[
        PathLike | None, Option("The ids to predict, in their order, such as a truth file.", "FILE")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.method) > 1:
            raise UsageError(f"concepts predict takes one method, not {listing(self.method)}")


def predict(
    snapshot: Snapshot,
    folder: StoreFolder,
    options: PredictConceptsOptions,
    reporter: Reporter,
    job: ConceptJobs,
) -> pa.Table:
    """Predict the concepts of the test images, and store them in the view predictions.

    As CSV, only the first two columns are written, which makes an ImageCLEF submission.

    Returns
    -------
    ID, CUIs
        There is one row for each test image, with its concepts joined by semicolons.
    image_id, concepts, scores, settings
        Its id in the store, its concepts with their scores, and the method's settings.

    Examples
    --------
    >>> store.concepts.predict("figures", method="knn").column_names[:2]
    ['ID', 'CUIs']
    """
    predictor = Predictor(snapshot, folder, options, job, reporter, samples_test=False)
    order = None if options.order is None else job.read_ids(Path(options.order))
    ids = _submission_ids(predictor.study, order, reporter)
    return _submission(ids, predictor.predict(options.method[0], keep=True), reporter)


def check_output(folder: StoreFolder, path: Path) -> None:
    """Predictions saved over a source's concept file would become its truth."""
    target = path.resolve()
    for row in read_sources(folder.latest()):
        options = json.loads(row["options"])
        read = [row["source"]] if Path(row["source"]).is_file() else []
        read += options.get("concepts", []) + options.get("metadata", [])
        if {Path(file).resolve() for file in read} & {target, target.parent}:
            raise UsageError(f"dataset {row['dataset']!r} reads {path}; name another --output")


def _submission_ids(
    study: ConceptStudy, order: Sequence[str] | None, reporter: Reporter
) -> dict[str, str]:
    """Each image's id in the submission, by its id in the store. Failed images are among them."""
    split = study.provenance["test_split"]
    rows = study.test_split_rows().sort_by([("position", "ascending"), ("image_id", "ascending")])
    image_ids = rows["image_id"].to_pylist()
    if order is None:
        stems = Counter(map(file_stem, image_ids))
        is_unique = len(stems) == len(image_ids)
        shorten = file_stem if is_unique else without_ending
        written = rows["written_id"].to_pylist()
        ids = {id_: name or shorten(id_) for id_, name in zip(image_ids, written, strict=True)}
    else:
        matcher, ids = IdMatcher(image_ids), {}
        for name in order:
            image_id = matcher.find(name, "--order")
            if image_id is None:
                raise LexiscopeError(
                    f"--order has the image {name!r}, which is not in split {split!r}; if it was "
                    "removed, take it out of that file too"
                )
            ids[image_id] = without_ending(name)
        if unlisted := len(image_ids) - len(ids):
            reporter.note(f"Left out {counted(unlisted, 'image')} that --order does not list")
    if len(set(ids.values())) < len(ids):
        ((name, _),) = Counter(ids.values()).most_common(1)
        raise LexiscopeError(f"two images would have the id {name!r} without their file endings")
    return ids


def _submission(ids: dict[str, str], predicted: pa.Table, reporter: Reporter) -> pa.Table:
    """`ID` and `CUIs` are ImageCLEF's columns. An image that failed gets no concept."""
    row_of = {image_id: row for row, image_id in enumerate(predicted["image_id"].to_pylist())}
    if failed := sum(image_id not in row_of for image_id in ids):
        reporter.note(f"Gave no concepts to {counted(failed, 'image')} in the view `failures`")
    rows = predicted.take(pa.array([row_of.get(image_id) for image_id in ids], pa.int64()))
    joined = [concept_cell(concepts or ()) for concepts in rows["concepts"].to_pylist()]
    first = {"ID": list(ids.values()), "CUIs": joined, "image_id": list(ids)}
    rest = (name for name in rows.column_names if name not in ("image_id", "image_key"))
    return pa.table(first | {name: rows[name] for name in rest})


def concept_cell(concepts: Sequence[str]) -> str:
    """A last `;` keeps one name with a comma, or names in brackets, from being read as a list."""
    cell = ";".join(concepts)
    is_ambiguous = ("," in cell and ";" not in cell) or cell[:1] + cell[-1:] == "[]"
    return cell + ";" * is_ambiguous
