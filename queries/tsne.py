"""A two-dimensional map of images, by their similarities to a set's descriptors."""

import io
import math
import re
from collections.abc import Sequence
from contextlib import redirect_stdout

import numpy as np
import pyarrow as pa
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from lexiscope.queries.classify.draws import check_seed, shuffles
from lexiscope.queries.data.cohorts import DatasetImages
from lexiscope.queries.data.descriptor_sets import DescriptorSet
from lexiscope.queries.stats.metrics import Floats
from lexiscope.store.common.errors import LexiscopeError, UsageError
from lexiscope.store.common.reporting import Advance, Reporter

FEWEST_IMAGES = 4
_ITERATIONS = 1000


class TooLittleToMap(LexiscopeError):
    """The analysis does not apply to the dataset or set."""


def tsne(
    images: DatasetImages,
    descriptors: DescriptorSet,
    reporter: Reporter,
    *,
    seed: int,
    sample: int,
    splits: Sequence[str] = (),
    perplexity: float | None = None,
) -> pa.Table:
    """A row for each image, or for each of a seeded `sample` of them. Labels play no part."""
    check_seed(seed)
    if sample < FEWEST_IMAGES:
        raise UsageError(f"--sample must be {FEWEST_IMAGES} or more, not {sample}")
    if perplexity is not None and not (math.isfinite(perplexity) and perplexity >= 1):
        raise UsageError(f"--perplexity must be 1 or more, not {perplexity}")
    embedded = images.embedded(splits)
    rows = embedded.rows.take(np.sort(next(shuffles(len(embedded.rows), seed))[:sample]))
    image_keys = rows["image_key"].to_numpy()
    text_keys = np.array(list(descriptors.keys_by_text.values()), np.int32)
    different = len(np.unique(image_keys))
    if different < FEWEST_IMAGES or len(text_keys) < 2:
        raise TooLittleToMap(
            f"t-SNE needs {FEWEST_IMAGES} different images and 2 descriptors; {images.name!r} has "
            f"{different:,} and {descriptors.name!r} has {len(text_keys):,}"
        )
    if perplexity is None:
        perplexity = min(30, (len(rows) - 1) / 3)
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


class _IterationLog(io.StringIO):
    """scikit-learn's t-SNE tells of its progress only by printing."""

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


def _fit(vectors: Floats, perplexity: float, seed: int, advance: Advance) -> Floats:
    estimator = TSNE(
        perplexity=perplexity, max_iter=_ITERATIONS, random_state=seed % 2**32, verbose=2
    )
    log = _IterationLog(advance)
    # Threads add in varying order, and t-SNE magnifies the last bit into another map.
    with threadpool_limits(1), redirect_stdout(log):
        points: Floats = estimator.fit_transform(vectors).astype(np.float64)
    log.reach(_ITERATIONS)
    return points
