"""Whether the model sees shape: its similarities against features measured from the masks."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import pyarrow as pa

from lexiscope.queries.associate import Descriptors, WholeSet, keys_of, measured, named_texts
from lexiscope.queries.association import Association
from lexiscope.queries.data.cohorts import case_numbers
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.records import mask_features
from lexiscope.queries.data.result_rows import result_table
from lexiscope.queries.data.variables import Variable
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.options import Dataset, Model, Options
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.descriptor_sets import SHAPE_PHRASES
from lexiscope.store.snapshot import Snapshot

MIN_MASKS = 3
_USER = "the shape analysis"


class TooFewMasks(LexiscopeError):
    """The analysis does not apply to the dataset."""


@dataclass(frozen=True)
class ShapeStudy:
    correlations: pa.Table
    images: DatasetImages
    masks: pa.Table  # with the images' labels and features

    def points(self, at: int) -> tuple[list[float], list[float]]:
        """For a row of `correlations`, each image's feature and similarity."""
        (row,) = self.correlations.slice(at, 1).to_pylist()
        text_keys = keys_of(self.images, [row["descriptor"]], _USER)
        similarities = self.images.similarities(self.masks["image_key"].to_numpy(), text_keys)
        return self.masks[row["feature"]].to_pylist(), similarities[:, 0].tolist()


@dataclass(frozen=True)
class ShapeOptions(Options):
    dataset: Dataset
    set: WholeSet = None
    _: KW_ONLY
    descriptors: Descriptors = ()
    model: Model = None


def shape(snapshot: Snapshot, options: ShapeOptions, reporter: Reporter) -> pa.Table:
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
    return study_shape(images, reporter, options.descriptors, options.set).correlations


def study_shape(
    images: DatasetImages,
    reporter: Reporter,
    descriptors: Sequence[str] = (),
    set_pattern: str | None = None,
) -> ShapeStudy:
    """Named descriptors are compared with both features, and the default ones each with one."""
    snapshot, model, masked = images.snapshot, images.model.model, images.masked()
    masks = mask_features(snapshot, model, images.name, masked.rows)
    if len(masks) < MIN_MASKS:
        raise TooFewMasks(
            f"the shape analysis needs {MIN_MASKS} or more embedded images with a mask that is "
            f"not empty, and {images.name!r} has {len(masks)}"
        )
    named, cases = named_texts(images, descriptors, set_pattern), case_numbers(masks)
    rows = []
    for feature, phrases in SHAPE_PHRASES.items():
        texts, values = named or phrases, masks[feature].to_numpy()
        text_keys = keys_of(images, texts, _USER)
        analyses = [Association(Variable.of_numbers(feature, values), cases)]
        with reporter.progress(f"Measuring {feature}", len(texts)) as advance:
            ((figures,),) = measured(
                images, masks, text_keys, analyses, Association.figures, advance
            )
        for text, own in zip(texts, figures.T.tolist(), strict=True):
            spearman, _, _, p_value = (None if math.isnan(one) else one for one in own)
            rows.append(
                {"feature": feature, "descriptor": text, "spearman": spearman, "p_value": p_value}
            )
    empty = len(masked.rows) - len(masks)
    counts = {"images": len(masks), "empty_masks": empty, "failed_images": masked.failed}
    table = result_table([row | counts | images.provenance() for row in rows])
    return ShapeStudy(table, images, masks)
