"""A two-dimensional map of images, by their similarities to a set's descriptors."""

import io
import math
import re
from contextlib import redirect_stdout
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import embedded_sets, union
from lexiscope.queries.stats.metrics import Floats
from lexiscope.queries.stats.sampling import shuffles
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.options import (
    AnySplits,
    Dataset,
    IgnoreLabels,
    Model,
    Option,
    Options,
    Pool,
    Seed,
)
from lexiscope.store.common.reporting import Advance, Reporter
from lexiscope.store.descriptor_sets import DescriptorSet
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import Vectors

MIN_IMAGES = 4
_ITERATIONS = 1000
_QUICK_SAMPLE, _QUICK_AXES = 2000, 50
_QUICK: dict[str, Any] = {"max_iter": 500, "angle": 0.8}
_PLACED_AT_ONCE = 32_768


class TooLittleToMap(LexiscopeError):
    """The analysis does not apply to the dataset or set."""


@dataclass(frozen=True)
class TsneOptions(Options):
    dataset: Dataset
    set: Annotated[str, Option("A descriptor set, or a pattern such as 'gpt/*'.", "SET")]
    _: KW_ONLY
    pool: Pool = False
    splits: AnySplits = ()
    ignore_labels: IgnoreLabels = ()
    perplexity: Annotated[
        float | None,
        Option("t-SNE's perplexity. By default it is 30, or less for under 91 images.", minimum=1),
    ] = None
    sample: Annotated[
        int, Option("If there are more images than this, map a random sample.", minimum=MIN_IMAGES)
    ] = 10_000
    seed: Seed = 0
    model: Model = None


def tsne(snapshot: Snapshot, options: TsneOptions, reporter: Reporter) -> pa.Table:
    """Place each image on a t-SNE map of its similarities to a set's descriptors.

    The set needs no classes, and the images need no labels.

    Returns
    -------
    set_name, image_id, label, split, x, y
        There is one row for each set and image.

    Examples
    --------
    >>> len(store.tsne("chest", "chest-xray", sample=12))
    12
    """
    images = DatasetImages(snapshot, options.model, options.dataset)
    images.ignore(options.ignore_labels)
    sets = embedded_sets(snapshot, images.model.model, options.set)
    mapped = [union(options.set, sets)] if options.pool else sets
    return pa.concat_tables(map_images(images, one, options, reporter) for one in mapped)


def map_images(
    images: DatasetImages, descriptors: DescriptorSet, options: TsneOptions, reporter: Reporter
) -> pa.Table:
    seed, perplexity = options.seed, options.perplexity
    embedded = images.embedded(options.splits)
    rows = embedded.rows.take(np.sort(next(shuffles(len(embedded.rows), seed))[: options.sample]))
    image_keys = rows["image_key"].to_numpy()
    text_keys = np.array(list(descriptors.keys_by_text.values()), np.int32)
    different = len(np.unique(image_keys))
    if different < MIN_IMAGES or len(text_keys) < 2:
        raise TooLittleToMap(
            f"t-SNE needs {MIN_IMAGES} different images and 2 descriptors; {images.name!r} has "
            f"{different:,} and {descriptors.name!r} has {len(text_keys):,}"
        )
    if perplexity is None:
        perplexity = _usual_perplexity(len(rows))
    elif perplexity >= len(rows):
        raise LexiscopeError(f"--perplexity must be below the number of images, {len(rows):,}")
    if len(rows) < len(embedded.rows):
        reporter.note(f"Mapping a sample of {len(rows):,} of the {len(embedded.rows):,} images")

    with reporter.progress(f"Mapping {descriptors.name} with t-SNE", _ITERATIONS) as advance:
        points = _fit(images.similarities(image_keys, text_keys), perplexity, seed, advance)
    constants = {
        "set_name": descriptors.name,
        "perplexity": float(perplexity),
        "usable_images": len(embedded.rows),
        "failed_images": embedded.failed,
        "seed": seed,
    }
    return pa.table(
        {name: rows[name] for name in ("image_id", "label", "split")}
        | {"x": points[:, 0], "y": points[:, 1]}
        | {n: pa.repeat(value, len(rows)) for n, value in (constants | images.provenance()).items()}
    )


def quick_map(vectors: Vectors, reporter: Reporter) -> Floats:
    """t-SNE of a sample. Each other image is put among its nearest in the sample."""
    from sklearn.decomposition import PCA
    from sklearn.neighbors import KNeighborsRegressor

    sample = np.sort(next(shuffles(len(vectors), 0))[:_QUICK_SAMPLE])
    if len(np.unique(vectors[sample], axis=0)) < MIN_IMAGES or vectors.shape[1] < 2:
        return np.column_stack([np.arange(len(vectors)), np.zeros(len(vectors))])
    axes = PCA(min(_QUICK_AXES, *vectors[sample].shape), random_state=0).fit(vectors[sample])
    reduced, perplexity = axes.transform(vectors[sample]), _usual_perplexity(len(sample))
    with reporter.progress("Making the map", _QUICK["max_iter"]) as advance:
        points = _fit(reduced, perplexity, 0, advance, **_QUICK)
    nearest, placed = KNeighborsRegressor(3, weights="distance").fit(reduced, points), []
    with reporter.progress("Placing images on the map", len(vectors)) as advance:
        for block in np.array_split(vectors, math.ceil(len(vectors) / _PLACED_AT_ONCE)):
            placed.append(nearest.predict(axes.transform(block)))
            advance(len(block))
    return np.concatenate(placed)


def _usual_perplexity(images: int) -> float:
    return min(30, (images - 1) / 3)


class _IterationLog(io.StringIO):
    """scikit-learn's t-SNE reports its progress only by printing."""

    def __init__(self, advance: Advance) -> None:
        super().__init__()
        self._advance = advance
        self._done = 0

    def write(self, text: str) -> int:
        if reached := re.search(r"Iteration (\d+)", text):
            self.reach(int(reached[1]))
        return len(text)

    def reach(self, iteration: int) -> None:
        self._advance(iteration - self._done)
        self._done = iteration


def _fit(
    vectors: Floats, perplexity: float, seed: int, advance: Advance, **settings: Any
) -> Floats:
    from sklearn.manifold import TSNE  # it takes a second to import

    settings = {"perplexity": perplexity, "max_iter": _ITERATIONS} | settings
    estimator = TSNE(random_state=seed % 2**32, verbose=2, **settings)
    log = _IterationLog(advance)
    # Threads add in varying order, and t-SNE magnifies the last bit into another map.
    with threadpool_limits(1), redirect_stdout(log):
        points: Floats = estimator.fit_transform(vectors).astype(np.float64)
    log.reach(settings["max_iter"])
    return points
