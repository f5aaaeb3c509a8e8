"""ImageCLEF's measure: each image's F1, averaged over the images that have a true concept."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Annotated

import pyarrow as pa

from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.image_ids import IdMatcher
from lexiscope.store.common.names import fold
from lexiscope.store.common.options import Option, Options, PathLike
from lexiscope.store.common.reporting import Reporter, counted

MAX_CONCEPTS = 100
_folded = lru_cache(65_536)(fold)


@dataclass(frozen=True)
class ScoreOptions(Options):
    predicted: Annotated[PathLike, Option("A submission.", is_argument=True)]
    truth: Annotated[PathLike, Option("A file of the true concepts.", is_argument=True)]


def score(
    options: ScoreOptions, reporter: Reporter, job: Callable[[Path, Reporter], dict[str, list[str]]]
) -> pa.Table:
    """Give the F1 of a submission. It needs no store.

    Returns
    -------
    f1, precision, recall
        One row, with means over the images that have a true concept.
    test_images, images_without_concepts
        How many images were scored, and how many were left out.

    Examples
    --------
    >>> store.concepts.score("figures/test.csv", "figures/test.csv")["f1"].to_pylist()
    [1.0]
    """
    predicted, truth = (job(Path(file), reporter) for file in (options.predicted, options.truth))
    return score_submission(predicted, truth)


def image_figures(predicted: Collection[str], true: Collection[str]) -> dict[str, float]:
    """For an image that has a true concept."""
    ours, theirs = set(map(_folded, predicted)), set(map(_folded, true))
    hits = len(ours & theirs)
    return {
        "f1": 2 * hits / (len(ours) + len(theirs)),
        "precision": hits / len(ours) if ours else 0,
        "recall": hits / len(theirs),
    }


def score_submission(
    predicted: Mapping[str, list[str]], truth: Mapping[str, list[str]]
) -> pa.Table:
    """Both are by id. A submission that is not for exactly these images is refused."""
    ids = IdMatcher(truth)
    matched: dict[str, list[str]] = {}
    for written, concepts in predicted.items():
        image_id = ids.find(written, "the predictions")
        if image_id is None:
            raise LexiscopeError(
                f"the predictions have the image {written!r}, which is not in the truth file"
            )
        if image_id in matched:
            raise LexiscopeError(f"the predictions have the image {image_id!r} twice")
        if len(concepts) > MAX_CONCEPTS:
            raise LexiscopeError(
                f"{written!r} has {len(concepts):,} concepts; the limit is {MAX_CONCEPTS}"
            )
        matched[image_id] = concepts
    scored = [image_id for image_id, concepts in truth.items() if concepts]
    if not scored:
        raise LexiscopeError("no image in the truth has a concept")
    if missing := [image_id for image_id in scored if image_id not in matched]:
        raise LexiscopeError(
            f"the predictions lack {counted(len(missing), 'image')}: {listing(missing)}"
        )
    figures = [image_figures(matched[image_id], truth[image_id]) for image_id in scored]
    means = {name: fmean(row[name] for row in figures) for name in figures[0]}
    counts = {"test_images": len(scored), "images_without_concepts": len(truth) - len(scored)}
    return pa.Table.from_pylist([means | counts])
