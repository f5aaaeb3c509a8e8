"""Whether the model sees shape: its similarities against features measured from the masks."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from lexiscope.queries.data.cohorts import DatasetImages
from lexiscope.queries.data.descriptor_sets import embedded_sets, union
from lexiscope.queries.stats.metrics import Floats
from lexiscope.store import views
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.names import tidy_descriptor
from lexiscope.store.common.options import Dataset, Model, Names, Option, Options
from lexiscope.store.common.reporting import counted
from lexiscope.store.descriptor_sets import SHAPE_PHRASES
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import MASK_FEATURES, TEXT_KEYS
from lexiscope.store.vectors import TEXT_AXIS, Keys

FEWEST_MASKS = 3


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
    """Named descriptors are compared with both features; by default, the paper's with its own."""
    masks, counts = _measured_masks(images)
    texts = [tidy_descriptor(text) for text in descriptors]
    if set_pattern is not None:
        sets = embedded_sets(images.snapshot, images.model.model, set_pattern)
        texts += union(set_pattern, sets).keys_by_text
    pairs = [
        (feature, text)
        for feature, phrases in SHAPE_PHRASES.items()
        for text in dict.fromkeys(texts or phrases)
    ]
    text_keys = _embedded_keys(images, [text for _, text in pairs])
    matrix = images.similarities(masks["image_key"].to_numpy(), text_keys)
    rows, points = [], []
    for (feature, text), similarities in zip(pairs, matrix.T, strict=True):
        values = masks[feature].to_numpy()
        rows.append({"feature": feature, "descriptor": text} | _spearman(values, similarities))
        points.append((values.tolist(), similarities.tolist()))
    table = pa.Table.from_pylist([row | counts | images.provenance() for row in rows])
    numbers = [f.with_type(pa.float64()) if pa.types.is_null(f.type) else f for f in table.schema]
    return ShapeStudy(table.cast(pa.schema(numbers)), masks["label"].to_pylist(), points)


def _measured_masks(images: DatasetImages) -> tuple[pa.Table, dict[str, int]]:
    masked = images.masked()
    # Read by the snapshot too, because DuckDB would not notice a damaged page.
    measured = images.snapshot.read(MASK_FEATURES)["image_key"].to_numpy()
    unmeasured = int((~np.isin(masked.image_keys, measured)).sum())
    if unmeasured:
        raise LexiscopeError(
            f"the masks of {counted(unmeasured, 'image')} of {images.name!r} are not yet measured; "
            "run `lexiscope embed`, with the images and masks in place"
        )
    with views.querying(images.snapshot, images.model.model) as connection:
        connection.register("masked", masked.rows)
        masks = connection.sql(
            """SELECT image_key, label, roundness, rectangularity
            FROM masked JOIN mask_features USING (image_id) WHERE dataset = ? ORDER BY image_id""",
            params=[images.name],
        ).to_arrow_table()
    if len(masks) < FEWEST_MASKS:
        raise TooFewMasks(
            f"the shape analysis needs {FEWEST_MASKS} or more embedded images with a mask that is "
            f"not empty, and {images.name!r} has {len(masks)}"
        )
    counts = {"images": len(masks), "empty_masks": len(masked.rows) - len(masks)}
    return masks, counts | {"failed_images": masked.failed}


def _embedded_keys(images: DatasetImages, texts: list[str]) -> Keys:
    stored = images.snapshot.read(TEXT_KEYS).to_pydict()
    keys = dict(zip(stored["descriptor"], stored["text_key"], strict=True))
    embedded = set(TEXT_AXIS.embedded_keys(images.snapshot, images.model.model).tolist())
    for text in texts:
        if keys.get(text) not in embedded:
            first = "" if text in keys else "add it with `lexiscope descriptors import`, and "
            raise LexiscopeError(
                f"the descriptor {text!r} is not embedded; {first}run `lexiscope embed`"
            )
    return np.array([keys[text] for text in texts], np.int32)


def _spearman(first: Floats, second: Floats) -> dict[str, Any]:
    from scipy.stats import spearmanr  # it takes a second to import

    if not (np.ptp(first) and np.ptp(second)):
        return {"spearman": None, "p_value": None}
    result = spearmanr(first, second)
    return {"spearman": float(result.statistic), "p_value": float(result.pvalue)}
