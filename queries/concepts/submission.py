"""The images of a submission: which, in what order, and under what ids."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from lexiscope.queries.concepts.study import ConceptStudy, annotated
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.image_ids import IdMatcher, file_stem, without_ending
from lexiscope.store.common.reporting import Reporter, counted


def submission_ids(
    study: ConceptStudy, order: Sequence[str] | None, reporter: Reporter
) -> dict[str, str]:
    """Each image's id in the submission, by its id in the store. Failed images are among them."""
    split = study.provenance["test_split"]
    rows = annotated(study.images, study.images.rows([split]))
    rows = rows.sort_by([("position", "ascending"), ("image_id", "ascending")])
    image_ids = rows["image_id"].to_pylist()
    if order is None:
        stems = Counter(map(file_stem, image_ids))
        is_unique = len(stems) == len(image_ids)
        shorten = file_stem if is_unique else without_ending
        written = rows["written_id"].to_pylist()
        ids = {own: name or shorten(own) for own, name in zip(image_ids, written, strict=True)}
    else:
        matcher, ids = IdMatcher(image_ids), {}
        for name in order:
            image_id = matcher.find(name, "--order")
            if image_id is None:
                raise LexiscopeError(
                    f"--order has the image {name!r}, and split {split!r} has not; if it was "
                    "removed, take it out of that file too"
                )
            ids[image_id] = without_ending(name)
        if unlisted := len(image_ids) - len(ids):
            reporter.note(f"Left out {counted(unlisted, 'image')} that --order does not list")
    if len(set(ids.values())) < len(ids):
        ((name, _),) = Counter(ids.values()).most_common(1)
        raise LexiscopeError(f"two images would have the id {name!r} without their file endings")
    return ids


def submission(ids: dict[str, str], predicted: pa.Table, reporter: Reporter) -> pa.Table:
    """`ID` and `CUIs` are ImageCLEF's columns. An image that failed gets no concept."""
    places = {image_id: place for place, image_id in enumerate(predicted["image_id"].to_pylist())}
    if failed := sum(image_id not in places for image_id in ids):
        reporter.note(f"No concepts for {counted(failed, 'image')} in `failures`")
    rows = predicted.take(pa.array([places.get(image_id) for image_id in ids], pa.int64()))
    joined = [concept_cell(concepts or ()) for concepts in rows["concepts"].to_pylist()]
    first = {"ID": list(ids.values()), "CUIs": joined, "image_id": list(ids)}
    rest = (name for name in rows.column_names if name not in ("image_id", "image_key"))
    return pa.table(first | {name: rows[name] for name in rest})


def concept_cell(concepts: Sequence[str]) -> str:
    """A last `;` keeps a lone name with a comma, or names in brackets, from passing for a list."""
    cell = ";".join(concepts)
    is_ambiguous = ("," in cell and ";" not in cell) or cell[:1] + cell[-1:] == "[]"
    return cell + ";" * is_ambiguous
