"""What gets one prediction: each image, or each group."""

from typing import Annotated, Literal

import numpy as np
import pyarrow as pa

from lexiscope.queries.stats.metrics import NO_CLASS, Floats, Indices
from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.options import Option
from lexiscope.store.common.reporting import counted
from lexiscope.store.vectors import Keys

MIXED = -2
Unit = Annotated[
    Literal["image", "group"],
    Option("With group, each patient or volume gets one prediction, from its images' mean score."),
]


def check_has_groups(rows: pa.Table, dataset: str) -> None:
    if rows["group_id"].null_count == len(rows):
        raise LexiscopeError(
            f"--unit group needs groups, and these images of {dataset!r} have none; give them with "
            "`lexiscope add --group-column` or `--group-pattern`"
        )


class Units:
    """In the order of their first images. An image with no group is a unit by itself."""

    def __init__(self, rows: pa.Table, unit: Unit) -> None:
        self._rows = rows
        firsts = np.arange(len(rows))
        if unit == "group":
            groups = rows["group_id"].combine_chunks().dictionary_encode().indices
            grouped, codes = np.flatnonzero(groups.is_valid()), groups.drop_null().to_numpy()
            firsts[grouped] = grouped[np.unique(codes, return_index=True)[1]][codes]
        self.firsts, self.sizes = np.unique(firsts, return_counts=True)
        self.order = np.argsort(firsts, kind="stable")  # of the images, unit by unit
        self.starts = self.sizes.cumsum() - self.sizes

    def __len__(self) -> int:
        return len(self.firsts)

    def mean(self, values: Floats) -> Floats:
        """Along the last axis."""
        if len(self) == len(self.order):
            return values
        means: Floats = np.add.reduceat(values[..., self.order], self.starts, axis=-1) / self.sizes
        return means

    def lowest(self, keys: Keys) -> Keys:
        """For each image, the lowest of its unit's keys."""
        lowest = np.empty_like(keys)
        lowest[self.order] = np.minimum.reduceat(keys[self.order], self.starts).repeat(self.sizes)
        return lowest

    def shared(self, codes: Indices) -> Indices:
        """The code of those of a unit's images that have one, or MIXED."""
        ordered = codes[self.order]
        highest = np.maximum.reduceat(ordered, self.starts)
        known = np.where(ordered == NO_CLASS, highest.repeat(self.sizes), ordered)
        return np.where(np.minimum.reduceat(known, self.starts) == highest, highest, MIXED)

    def labels(self, labels: Indices) -> Indices:
        shared = self.shared(labels)
        if len(mixed := self.firsts[shared == MIXED]):
            names = listing(self._rows["group_as_written"].take(mixed).to_pylist())
            raise LexiscopeError(
                f"--unit group needs one label for each group, and the labels are mixed in "
                f"{counted(len(mixed), 'group')}: {names}; use --unit image, or a --target that "
                "describes the whole group"
            )
        return shared
