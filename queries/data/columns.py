"""A column of metadata, as categories or as numbers."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.stats.metrics import NO_CLASS, Floats, Indices
from lexiscope.store.catalogue import read_images
from lexiscope.store.common.errors import UsageError, unknown
from lexiscope.store.common.names import counting_order, fold, tidy
from lexiscope.store.snapshot import Snapshot

MAX_GRADES = 8  # a column with more different numbers is a quantity, such as age
NO_VALUE = "(missing)"  # what a result calls the images that have none
_OF_CATALOGUE = ("label", "split", "source")
_MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "not available")
_DECIMAL_COMMA, _THOUSANDS = (
    re.compile(r"-?\d+,\d+"),
    re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"),
)
_EACH_VALUE = "each"
_QUARTILES = (0.25, 0.5, 0.75)


class Categories(NamedTuple):
    names: list[str]
    codes: Indices  # each image's index in `names`, or NO_CLASS if it has no value

    def texts(self) -> pa.Array:
        return pa.array(self.names, pa.string()).take(
            pa.array(self.codes, mask=self.codes == NO_CLASS)
        )


@dataclass(frozen=True)
class Column:
    """Some images' values. Those that differ only in case or spacing are one, as 1 and 1.0 are."""

    name: str
    cells: pa.Array  # text, and null where it is missing
    cut_points: Sequence[float] | None = None  # as the user gave them; empty to keep each value

    @cached_property
    def values(self) -> Categories:
        encoded = self.cells.dictionary_encode()
        cells = map(tidy, encoded.dictionary.to_pylist())
        written = _without_commas(["" if fold(cell) in _MISSING else cell for cell in cells])
        spellings = {_sort_key(text): text for text in sorted(written, reverse=True) if text}
        code_of = {key: code for code, key in enumerate(sorted(spellings))}
        codes = np.array([*(code_of.get(_sort_key(text), NO_CLASS) for text in written), NO_CLASS])
        positions = encoded.indices.fill_null(-1).to_numpy()
        return Categories([spellings[key] for key in code_of], codes[positions])

    @cached_property
    def numbers(self) -> Floats:
        """NaN where a cell is missing, or is text such as `unknown`."""
        names, codes = self.values
        numbers: Floats = np.array([*map(_number, names), np.nan])[codes]
        return numbers

    @cached_property
    def is_quantity(self) -> bool:
        if self.cut_points is not None:
            return False
        numbers = sum(not math.isnan(_number(name)) for name in self.values.names)
        return numbers > max(MAX_GRADES, len(self.values.names) - numbers)

    @cached_property
    def categories(self) -> Categories:
        """A quantity is cut at its quartiles. Text among numbers is a category as it stands."""
        is_number = ~np.isnan(self.numbers)
        cuts = sorted(set(self.cut_points or ()))
        if self.is_quantity:
            cuts = _quartiles(self.numbers[is_number])
        if not cuts:
            return self.values
        between = (f"{_written(low)} to under {_written(high)}" for low, high in pairwise(cuts))
        bins = [f"under {_written(cuts[0])}", *between, f"{_written(cuts[-1])} or more"]
        codes = np.where(self.values.codes == NO_CLASS, NO_CLASS, self.values.codes + len(bins))
        codes[is_number] = np.searchsorted(cuts, self.numbers[is_number], side="right")
        used, codes[codes != NO_CLASS] = np.unique(codes[codes != NO_CLASS], return_inverse=True)
        names = bins + self.values.names
        return Categories([names[code] for code in used], codes)

    def as_labels(self) -> pa.Array:
        if self.is_quantity:  # its quartiles would depend on the test images
            raise UsageError(
                f"{self.name!r} has many different numbers; say where to cut it into classes, as "
                f"in {self.name}:{_written(np.nanmedian(self.numbers))}, or write "
                f"{self.name}:{_EACH_VALUE} to keep each value"
            )
        return self.categories.texts()


class Metadata:
    """The columns of some images of a dataset, in the order of their ids as given."""

    def __init__(self, snapshot: Snapshot, dataset: str, image_ids: pa.ChunkedArray) -> None:
        rows = read_images(snapshot, dataset, ["image_id", "metadata", *_OF_CATALOGUE])
        keys = (key for part in rows["metadata"].chunks for key in part.keys.unique().to_pylist())
        self._keys = sorted(set(keys))
        self._rows = rows.take(pc.index_in(image_ids, rows["image_id"].combine_chunks()))

    @property
    def names(self) -> list[str]:
        """Those that the user's tables gave, each in one spelling."""
        return list({fold(key): key for key in self._keys}.values())

    def __contains__(self, written: str) -> bool:
        known = {*map(fold, self._keys), *_OF_CATALOGUE}
        return fold(written) in known or fold(written.rpartition(":")[0]) in known

    def column(self, written: str) -> Column:
        """`age:40,60` says where to cut the numbers, and `site:each` keeps each of them."""
        if written not in self:
            known = [*self.names, *_OF_CATALOGUE]
            raise unknown("column", written, known, hint="add it with `lexiscope add --metadata`")
        if cells := self._cells(written):
            return Column(tidy(written), pc.coalesce(*cells).combine_chunks())
        name, _, cuts = written.rpartition(":")
        cut_points = [] if fold(cuts) == _EACH_VALUE else list(map(_number, cuts.split(",")))
        column = Column(tidy(name), self.column(name).cells, cut_points)
        if np.isnan(cut_points).any():
            raise UsageError(
                f"cannot cut {name!r} at {cuts!r}; write numbers, as in {name}:40,60, or write "
                f"{name}:{_EACH_VALUE} to keep each value"
            )
        if cut_points and np.isnan(column.numbers).all():
            raise UsageError(f"{name!r} has no numbers to cut at {cuts}; name the column alone")
        return column

    def _cells(self, name: str) -> list[pa.ChunkedArray]:
        """One for each spelling of the name, since each source may have its own."""
        keys = [key for key in self._keys if fold(key) == fold(name)]
        found = [pc.map_lookup(self._rows["metadata"], key, "first") for key in keys]
        return found or [self._rows[own] for own in _OF_CATALOGUE if own == fold(name)]


def _quartiles(numbers: Floats) -> list[float]:
    """Each is a value that occurs, and is above the lowest, so that no bin is empty."""
    above_lowest = numbers[numbers > numbers.min()].min()
    cuts = np.quantile(numbers, _QUARTILES, method="higher").clip(above_lowest)
    return sorted(set(cuts.tolist()))


def _without_commas(cells: list[str]) -> list[str]:
    """Commas group thousands only if every number of the column that has one can be read so."""
    if all(map(_THOUSANDS.fullmatch, filter(_DECIMAL_COMMA.fullmatch, cells))):
        return [cell.replace(",", "") if _THOUSANDS.fullmatch(cell) else cell for cell in cells]
    return [cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells]


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        return math.nan
    # Python would read 1_2 as 12.
    return number if math.isfinite(number) and "_" not in text else math.nan


def _written(number: float) -> str:
    return f"{number:.15g}"


def _sort_key(text: str) -> tuple[float, tuple[str, ...], str]:
    """Numbers come first, by size. Two long identifiers may round to one float."""
    number = _number(text)
    if math.isnan(number):
        return math.inf, tuple(counting_order(fold(text))[0]), fold(text)
    return number, (), text if abs(number) >= 2**53 else ""
