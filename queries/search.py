"""The images that best match a text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import pyarrow as pa

from lexiscope.queries.neighbours import ImageSearch, ImageSearchOptions
from lexiscope.store.common.options import Dataset, Option
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.models import ModelIdentity
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import Vectors

EmbedText = Callable[[Snapshot, ModelIdentity, str, Reporter], Vectors]


@dataclass(frozen=True)
class SearchOptions(ImageSearchOptions):
    dataset: Dataset
    text: Annotated[str, Option("Any text.", is_argument=True)]


def search(
    snapshot: Snapshot, options: SearchOptions, reporter: Reporter, job: EmbedText
) -> pa.Table:
    """List the images that best match a text.

    If the store lacks the text, the model is loaded to embed it. Nothing is written to the store.

    Returns
    -------
    rank, image_id, similarity, label, split
        There is one row for each image, with the best match first.
    exact
        Whether every image was compared, or the approximate index was used.

    Examples
    --------
    >>> len(store.search("chest", "a cloudy patch", top=5))
    5
    """
    among = ImageSearch(snapshot, options.dataset, options, reporter)
    return among.like_text(job(snapshot, among.images.model, options.text, reporter))
