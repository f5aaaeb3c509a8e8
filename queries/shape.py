"""Whether the model sees shape: its similarities against features measured from the masks."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa

from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import embedded_sets, embedded_text_keys, union
from lexiscope.queries.data.records import mask_features
from lexiscope.queries.data.result_rows import Row, result_table
from lexiscope.queries.stats.metrics import Floats
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.names import tidy_descriptor
from lexiscope.store.common.options import Dataset, Model, Names, Option, Options
from lexiscope.store.descriptor_sets import SHAPE_PHRASES
from lexiscope.store.snapshot import Snapshot

MIN_MASKS = 3


class TooFewMasks(LexiscopeError):
    """The analysis does not apply to the dataset."""


@dataclass(frozen=True)
class ShapeStudy:
    correlations: pa.Table
    # The images' labels, and for each row of `correlations` their feature and similarity.
    labels: list[str | None]
    points: list[tuple[list[float], list[float]]]


@dataclass(frozen=True)
class ShapeOptions(Options):
    dataset: Dataset
    set: Annotated[str | None, Option("Use every descriptor of this set or pattern.", "SET")] = None
    _: KW_ONLY
    descriptors: Annotated[
        Names, Option("Use this descriptor, which must be embedded.", "TEXT", "--descriptor")
    ] = ()
    model: Model = None


def shape(snapshot: Snapshot, options: ShapeOptions) -> pa.Table:
    """Correlate the similarities of shape words with the roundness and rectangularity of masks.

    By default it uses the phrases of Byra, Rachmadi and Skibbe (2023). Descriptors that you name
    are compared with both features.

    Returns
    -------
    feature, descriptor, spearman, p_value
        There is one row for each feature and descriptor.
    images, empty_masks, failed_images
        How many images were used, and how many were left out.

    Examples
    --------
    >>> store.shape("lesions", descriptors="round shape")["feature"].to_pylist()
    ['roundness', 'rectangularity']
    """
    images = DatasetImages(snapshot, options.model, options.dataset)
    return study_shape(images, options.descriptors, options.set).correlations


def study_shape(
    images: DatasetImages, descriptors: Sequence[str] = (), set_pattern: str | None = None
) -> ShapeStudy:
    """Named descriptors are compared with both features, and the default ones each with one."""
    snapshot, model, masked = images.snapshot, images.model.model, images.masked()
    masks = mask_features(snapshot, model, images.name, masked.rows)
    if len(masks) < MIN_MASKS:
        raise TooFewMasks(
            f"the shape analysis needs {MIN_MASKS} or more embedded images with a mask that is "
            f"not empty, and {images.name!r} has {len(masks)}"
        )
    texts = [tidy_descriptor(text) for text in descriptors]
    if set_pattern is not None:
        texts += union(set_pattern, embedded_sets(snapshot, model, set_pattern)).keys_by_text
    pairs = [
        (feature, text)
        for feature, phrases in SHAPE_PHRASES.items()
        for text in dict.fromkeys(texts or phrases)
    ]
    texts = [text for _, text in pairs]
    text_keys = embedded_text_keys(
        snapshot, model, texts, user="the shape analysis", file="a file of them"
    )
    matrix = images.similarities(masks["image_key"].to_numpy(), text_keys)
    rows, points = [], []
    for (feature, text), similarities in zip(pairs, matrix.T, strict=True):
        values = masks[feature].to_numpy()
        rows.append({"feature": feature, "descriptor": text} | _spearman(values, similarities))
        points.append((values.tolist(), similarities.tolist()))
    empty = len(masked.rows) - len(masks)
    counts = {"images": len(masks), "empty_masks": empty, "failed_images": masked.failed}
    table = result_table([row | counts | images.provenance() for row in rows])
    return ShapeStudy(table, masks["label"].to_pylist(), points)


def _spearman(first: Floats, second: Floats) -> Row:
    from scipy.stats import spearmanr  # it takes a second to import

    if not (np.ptp(first) and np.ptp(second)):
        return {"spearman": None, "p_value": None}
    result = spearmanr(first, second)
    return {"spearman": float(result.statistic), "p_value": float(result.pvalue)}
