"""What is known of each image beside its pixels: a column, its concepts or its mask's shape."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.data.columns import Column, Metadata
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.records import check_has_concepts, mask_features, with_concepts
from lexiscope.queries.stats.metrics import NO_CLASS, Flags, Floats, Indices
from lexiscope.store.common.names import fold, tidy
from lexiscope.store.descriptor_sets import SHAPE_PHRASES

_CONCEPTS = ("concepts", "findings")
_JOINERS = re.compile("[&|;]")
_AFTER_HEADING = " - "


@dataclass(frozen=True)
class Variable:
    """An image may have several values, a number, or both."""

    name: str
    known: Flags  # the images that count; the rest is about these alone
    values: dict[str, Indices] = field(default_factory=dict)  # the images that have each
    numbers: Floats | None = None

    @classmethod
    def of_numbers(cls, name: str, numbers: Floats) -> "Variable":
        known = ~np.isnan(numbers)
        return cls(name, known, numbers=numbers[known])

    @classmethod
    def of_lists(cls, name: str, lists: pa.ChunkedArray) -> "Variable":
        """An empty list has none of the values, and a null is not known."""
        known = lists.drop_null().combine_chunks()
        names, codes = Column(name, known.flatten()).values
        images = pc.list_parent_indices(known).to_numpy()
        return cls(name, lists.is_valid().to_numpy(), _holders(names, codes, images))

    def has(self, value: str) -> Flags:
        flags = np.zeros(self.known.sum(), np.bool_)
        flags[self.values[value]] = True
        return flags


def read_variables(
    images: DatasetImages, rows: pa.Table, metadata: Metadata, written: str
) -> list[Variable]:
    """A column of grades gives two: its values, and its numbers. `rows` are in order of id."""
    snapshot, model, name = images.snapshot, images.model.model, fold(written)
    if name in _CONCEPTS and written not in metadata:
        check_has_concepts(snapshot, images.name)
        annotated = with_concepts(snapshot, model, images.name, rows)
        return [Variable.of_lists(name, annotated["concepts"])]
    if name in SHAPE_PHRASES and written not in metadata:
        masks = mask_features(snapshot, model, images.name, rows.filter(rows["masked"]))
        positions = pc.index_in(rows["image_id"], masks["image_id"].combine_chunks())
        return [Variable.of_numbers(name, masks[name].take(positions).to_numpy())]
    column = metadata.column(written)
    numbers = Variable.of_numbers(column.name, column.numbers)
    if column.is_quantity:
        return [numbers]
    names, codes = column.categories
    known = codes != NO_CLASS
    is_whole = column.cut_points is not None
    if not is_whole and (parts := split_cells(names)) != [[one] for one in names]:
        lists = pa.chunked_array([parts]).take(pa.array(codes, mask=~known))
        return [Variable.of_lists(column.name, lists)]
    values = Variable(column.name, known, _holders(names, codes[known], np.arange(known.sum())))
    # Beside "4a", the grades 3 and 5 are no scale. Beside "unknown" they are.
    grades = len(np.unique(column.numbers[numbers.known]))
    is_scale = not is_whole and 2 < grades == sum(bool(re.search(r"\d", one)) for one in names)
    return [numbers, values] if is_scale else [values]


def split_cells(cells: Sequence[str]) -> list[list[str]]:
    """The values in each of a column's distinct cells.

    Cells are split only if they then share a value, so the stain "H&E" stays whole. In "blurred -
    angular&lobed", the heading is a value too, if "angular" also stands without it.
    """
    split = [[*filter(None, map(tidy, _JOINERS.split(cell)))] or [cell] for cell in cells]
    uses = Counter(chain.from_iterable(set(map(fold, parts)) for parts in split))
    if max(uses.values(), default=0) < 2:
        return [[cell] for cell in cells]
    halves = (part.partition(_AFTER_HEADING) for part in uses)
    headings = {heading for heading, _, rest in halves if rest in uses}

    def with_heading_apart(part: str) -> list[str]:
        heading, _, rest = part.partition(_AFTER_HEADING)
        return [heading, rest] if rest and fold(heading) in headings else [part]

    return [[value for part in parts for value in with_heading_apart(part)] for parts in split]


def _holders(names: list[str], codes: Indices, images: Indices) -> dict[str, Indices]:
    order = np.argsort(codes, kind="stable")
    starts = np.searchsorted(codes[order], np.arange(len(names)))
    return dict(zip(names, np.split(images[order], starts)[1:], strict=True))
