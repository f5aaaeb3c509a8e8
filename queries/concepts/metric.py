"""ImageCLEF's measure: each image's F1, averaged over the images that have a true concept."""

from collections.abc import Collection, Mapping
from statistics import fmean

import pyarrow as pa

from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.image_ids import IdMatcher
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import counted

MAX_CONCEPTS = 100


def image_figures(predicted: Collection[str], true: Collection[str]) -> dict[str, float]:
    """For an image that has a true concept."""
    ours, theirs = set(map(fold, predicted)), set(map(fold, true))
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
                f"the predictions have the image {written!r}, and the truth has not"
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
    means = {name: fmean(own[name] for own in figures) for name in figures[0]}
    counts = {"test_images": len(scored), "images_without_concepts": len(truth) - len(scored)}
    return pa.Table.from_pylist([means | counts])
