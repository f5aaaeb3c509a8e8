"""What could be a shortcut: each metadata column, the source, the picture's size and a mask."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.auditing.classes import Labelled, common_values
from lexiscope.queries.auditing.out_of_fold import balanced_sample
from lexiscope.queries.data.columns import MAX_GRADES, NO_VALUE, Categories, Column
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.stats.metrics import NO_CLASS, Indices
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.snapshot import Snapshot

ReadSizes = Callable[[Snapshot, str, Sequence[str], Reporter], list[list[int]]]

_MAX_DECODED = 500
_YES_AND_NO = ("yes", "no", "true", "false", "positive", "negative", "present", "absent")
_SERIAL_SHARE = 0.95  # whole numbers that differ for so many of the cases are identifiers
# Such a column says how a picture was made, so it is never just another name for the label.
_ACQUISITION = re.compile(
    "scanner|device|machine|camera|manufacturer|vendor|hospital|institution|cent(re|er)|protocol"
    "|projection|(?<![a-z])(site|clinic|view|source|origin|dataset|batch|stain)(?![a-z])"
)


class Attribute(NamedTuple):
    name: str
    rows: Indices  # the labelled images that take part
    values: Categories  # of those
    is_acquisition: bool


def recorded_attributes(
    images: DatasetImages, labelled: Labelled, reporter: Reporter
) -> list[Attribute]:
    """Those that vary, without identifiers, free text and columns that hold the labels."""
    rows, everyone = labelled.rows, np.arange(len(labelled.rows))
    metadata = images.metadata(rows)
    found = []
    with reporter.progress("Reading columns", len(metadata.names)) as advance:
        for column in map(metadata.column, metadata.names):
            is_acquisition = bool(_ACQUISITION.search(column.name.lower()))
            if not (_is_serial(column, labelled.cases) or _holds_labels(column, labelled.names)):
                found.append(Attribute(column.name, everyone, column.categories, is_acquisition))
            advance(1)
    listed = images.catalogue(rows, ["image_id", "source"])
    sources = listed["source"].take(pc.index_in(rows["image_id"], listed["image_id"]))
    masked = Categories(["no", "yes"], rows["masked"].fill_null(False).to_numpy().astype(np.intp))
    found += [
        Attribute("source", everyone, Column("", sources.combine_chunks()).values, True),
        Attribute("has mask", everyone, masked, True),
    ]
    return [kept for one in found if (kept := _with_common_values(one, labelled.cases))]


def _is_serial(column: Column, cases: Indices) -> bool:
    has_number = ~np.isnan(column.numbers)
    numbers = np.unique(column.numbers[has_number])
    is_each_new = len(numbers) >= _SERIAL_SHARE * len(np.unique(cases[has_number]))
    return column.is_quantity and is_each_new and not (numbers % 1).any()


def _holds_labels(column: Column, classes: list[str]) -> bool:
    """As a second reader's column does. Classes such as 0 and 1 could be any column's values."""
    words = {fold(name) for name in classes if len(name) > 1 and name.lower() not in _YES_AND_NO}
    return len(words & set(map(fold, column.values.names))) > len(classes) / 2


def picture_size(
    images: DatasetImages,
    labelled: Labelled,
    read_sizes: ReadSizes,
    generator: np.random.Generator,
    reporter: Reporter,
) -> Attribute | None:
    """Of a sample. Many different sizes are cut into bins by their number of pixels."""
    with_file = np.flatnonzero(labelled.rows["has_file"].to_numpy())
    labels = labelled.labels()[with_file]
    sample = with_file[balanced_sample(labels, _MAX_DECODED, generator)]
    ids = labelled.rows["image_id"].take(sample).to_pylist()
    read = read_sizes(images.snapshot, images.name, ids, reporter) if ids else []
    sizes = np.array(read, np.int64).reshape(-1, 2)
    is_read = sizes.all(axis=1)
    if lost := int((~is_read).sum()):
        reporter.note(
            f"Cannot read {lost:,} of {counted(len(ids), 'picture')} now, so their size is not "
            "checked as a shortcut; put the files back, or run `lexiscope add` again"
        )
    sizes = sizes[is_read]
    if len(np.unique(sizes, axis=0)) <= MAX_GRADES:
        values = Column("", pa.array([f"{w} × {h}" for w, h in sizes], pa.string())).values
    else:
        names, codes = Column("", pa.array(sizes.prod(axis=1)).cast(pa.string())).categories
        values = Categories([f"{name} pixels" for name in names], codes)
    return _with_common_values(
        Attribute("picture size", sample[is_read], values, True), labelled.cases
    )


def _with_common_values(attribute: Attribute, cases: Indices) -> Attribute | None:
    """Images with a rare value are left out. If that is most of them, it is no category."""
    names, codes = attribute.values
    is_missing = codes == NO_CLASS
    codes = np.where(is_missing, len(names), codes)
    common = common_values(codes, cases[attribute.rows])
    kept = np.isin(codes, common)
    if len(common) < 2 or kept[~is_missing].mean() < 0.5:
        return None
    values = Categories([*names, NO_VALUE], codes[kept])
    return attribute._replace(rows=attribute.rows[kept], values=values)
