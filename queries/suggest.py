"""Which images to label next: typical ones that are unlike those labelled so far."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.classify.methods.probe import probe, standardised
from lexiscope.queries.data.cohorts import Identities, among, picture_numbers
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.features import Features
from lexiscope.queries.data.joined_features import (
    JoinedFeatures,
    features_name,
    note_missing_layers,
)
from lexiscope.queries.data.result_rows import with_constants
from lexiscope.queries.stats.coverage import medoids
from lexiscope.queries.stats.metrics import NO_CLASS, Floats, Floats32, Indices
from lexiscope.queries.stats.sampling import shuffles
from lexiscope.store.common.errors import LexiscopeError, UsageError
from lexiscope.store.common.names import fold, split_name
from lexiscope.store.common.options import (
    Dataset,
    IgnoreLabels,
    Model,
    Option,
    Options,
    Pictures,
    Seed,
)
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.layers import whole_layer_parts
from lexiscope.store.snapshot import Snapshot

_MAX_COUNT = 2000
_SAMPLE = 4000  # of the unlabelled images, and as many of the labelled ones
# With fewer labels a class, following the probe's doubts did harm on validation images.
_LABELS_FOR_DOUBT = 5


@dataclass(frozen=True)
class SuggestOptions(Options):
    dataset: Dataset
    _: KW_ONLY
    count: Annotated[int, Option("How many images to list.", minimum=1, maximum=_MAX_COUNT)] = 20
    train_split: Annotated[
        str | None,
        Option(
            "The split to choose from. By default it is train, or else the images with no split.",
            "NAME",
        ),
    ] = None
    test_split: Annotated[
        str | None,
        Option(
            "Leave out the copies and the groups of this split's images. By default, those of "
            "every other split.",
            "NAME",
        ),
    ] = None
    ignore_labels: IgnoreLabels = ()
    seed: Seed = 0
    model: Model = None
    pictures: Pictures = None

    def __post_init__(self) -> None:
        super().__post_init__()
        split = split_name(self.train_split or "train")
        if split == split_name(self.test_split or "test"):
            raise UsageError(
                f"{split!r} is the test split, whose images are never suggested; "
                "name another --train-split or --test-split"
            )


def suggest(snapshot: Snapshot, options: SuggestOptions, reporter: Reporter) -> pa.Table:
    """List the training images that are most worth labelling next.

    The dataset needs no labels and no splits. As CSV, only `image_id`, `label` and `path` are
    written. Fill in the labels, and give the file to `add --labels`.

    Returns
    -------
    rank, image_id, label, path, frame, group_id
        There is one row for each image, the most useful first. The label is empty.
    labelled_images, candidate_images, leaked_images, failed_images
        How many training images have a label, could be suggested, or were left out.
    features
        Whether the layer features were used beside the vector.

    Examples
    --------
    >>> store.suggest("unlabelled", count=3)["rank"].to_pylist()
    [1, 2, 3]
    """
    images = DatasetImages(snapshot, options.model, options.dataset)
    images.ignore(options.ignore_labels)
    rows, left_out = _training_rows(images, options, reporter)
    is_open = rows["is_open"].to_numpy()
    order = next(shuffles(len(rows), options.seed))
    candidates = np.sort(order[is_open[order]][:_SAMPLE])
    classes = _classes(rows, images.labels())
    labelled = _evenly_by_class(order[classes[order] != NO_CLASS], classes)[:_SAMPLE]
    if len(candidates) < options.count:
        reporter.note(f"Only {counted(len(candidates), 'image')} can still be suggested")

    model, keys = images.model.model, rows["image_key"].to_numpy()
    note_missing_layers(snapshot, model, reporter)
    parts = whole_layer_parts(snapshot, model, keys)
    sample = keys[np.append(labelled, candidates)]
    with reporter.progress("Choosing images", 2) as advance:
        features = standardised(Features(snapshot, model, sample, sample[:0], parts))
        advance(1)
        known, points = np.split(features.take(np.arange(len(features))), [len(labelled)])
        weights = _doubts(features, classes[labelled], points)
        chosen = candidates[medoids(points, known, weights, min(options.count, len(points)))]
        advance(1)

    counts = {
        "labelled_images": int((classes != NO_CLASS).sum()),
        "candidate_images": int(is_open.sum()),
    }
    about = {"features": features_name(parts), "seed": options.seed}
    table = _listed(images, rows.take(chosen))
    return with_constants(table, counts | left_out | about | images.provenance())


def _training_rows(
    images: DatasetImages, options: SuggestOptions, reporter: Reporter
) -> tuple[pa.Table, dict[str, int]]:
    """The usable ones, with `is_open` for those that may be suggested, and counts of the rest."""
    split = split_name(options.train_split or "train")
    splits = [split] if options.train_split or split in images.splits else []
    others = [name for name in images.splits if name != split]
    held_out = [split_name(options.test_split)] if options.test_split else others
    # This refuses while one of them is pending, as its copies are not yet known.
    images.embedded(splits + held_out if splits else (), keep_ignored=True)
    images.check_copies_are_known(reporter)
    if splits and images.without_split:
        reporter.note(
            f"Left out {counted(images.without_split, 'image')} with no split; to choose from "
            f"them too, add their source again with --split {split}"
        )
    rows = images.rows()
    is_training = among(rows["split"], splits or [None])
    is_embedded = is_training & among(rows["status"], ["embedded"])
    is_leak = is_embedded & (images.identities(held_out) if held_out else Identities()).related(
        rows
    )
    is_usable = is_embedded & ~is_leak
    pictures = picture_numbers(rows)
    is_labelled = np.isin(pictures, pictures[rows["label"].is_valid().to_numpy()])
    unlabelled = np.flatnonzero(is_usable & ~is_labelled)
    if not len(unlabelled):
        raise LexiscopeError(
            f"{images.name!r} has no training image left to label ({is_training.sum():,} in all; "
            f"{(is_usable & is_labelled).sum():,} have a label or a labelled copy, and "
            f"{is_leak.sum():,} share a file or a group with a test image, or are copies of one); "
            "add images with no label, or name their split with --train-split"
        )
    is_open = np.zeros(len(rows), np.bool_)
    is_open[unlabelled[np.unique(pictures[unlabelled], return_index=True)[1]]] = True
    return rows.append_column("is_open", [is_open]).filter(is_usable), {
        "leaked_images": int(is_leak.sum()),
        "failed_images": int((is_training & ~is_embedded).sum()),
    }


def _classes(rows: pa.Table, names: set[str]) -> Indices:
    numbers = {name: number for number, name in enumerate(sorted(names))}
    labels = rows["label"].combine_chunks().fill_null("").dictionary_encode()
    known = [numbers.get(fold(label), NO_CLASS) for label in labels.dictionary.to_pylist()]
    return np.array(known, np.intp).take(np.asarray(labels.indices))


def _evenly_by_class(rows: Indices, classes: Indices) -> Indices:
    """The first of each class, then the second, and so on, so that a sample keeps rare classes."""
    rows = rows[np.argsort(classes[rows], kind="stable")]
    places = np.arange(len(rows)) - np.searchsorted(classes[rows], classes[rows])
    return rows[np.argsort(places, kind="stable")]


def _doubts(features: JoinedFeatures, classes: Indices, points: Floats32) -> Floats:
    """Each point's weight: more, the closer its two best classes. The labelled rows come first."""
    names, labels = np.unique(classes, return_inverse=True)
    if len(names) < 2 or len(labels) < _LABELS_FOR_DOUBT * len(names):
        return np.ones(len(points))
    weights, cutoffs = probe(features, np.arange(len(labels)), labels)
    scores = np.sort(points @ weights.T.astype(np.float32) - cutoffs, axis=1)
    margins = np.abs(scores[:, 0]) if len(names) == 2 else scores[:, -1] - scores[:, -2]
    doubts: Floats = 1 - np.searchsorted(np.sort(margins), margins) / len(points)
    return doubts


def _listed(images: DatasetImages, rows: pa.Table) -> pa.Table:
    files = images.catalogue(rows, ["image_id", "path"])
    return pa.table(
        {
            "rank": np.arange(1, len(rows) + 1),
            "image_id": rows["image_id"],
            "label": rows["label"],
            "path": files["path"].take(pc.index_in(rows["image_id"], files["image_id"])),
            "frame": rows["frame"],
            "group_id": rows["group_as_written"],
        }
    )
