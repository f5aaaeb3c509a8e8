"""The images of a study, and which images must stay together so that nothing leaks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.stats.metrics import NO_CLASS, Flags, Indices
from lexiscope.store.catalogue import picture_names
from lexiscope.store.vectors import Keys

# Two images are related if they are equal in one of these: a file, a patient or a copy.
_RELATIONS = ("content_hash", "group_id", "cluster")

Values: TypeAlias = Sequence[Any] | pa.Array


@dataclass(frozen=True)
class Cohort:
    """The usable images of some splits, in the order of their ids, and counts of the rest."""

    rows: pa.Table
    labels: Indices  # each image's class as an index, or NO_CLASS
    cases: Indices  # equal for related images
    leaked: int = 0
    failed: int = 0
    unlabelled: int = 0
    ignored: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def image_keys(self) -> Keys:
        keys: Keys = self.rows["image_key"].to_numpy()
        return keys

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Of parts that `take` gave."""
        labels, cases = np.hstack([(part.labels, part.cases) for part in parts])
        rows = pa.concat_tables(part.rows for part in parts)
        return replace(parts[0], rows=rows, labels=labels, cases=cases)

    def is_same(self, other: "Cohort") -> bool:
        counts = attrgetter("leaked", "failed", "unlabelled", "ignored")
        has_same_counts = counts(self) == counts(other)
        return (
            has_same_counts
            and np.array_equal(self.labels, other.labels)
            and self.rows == other.rows
        )

    def with_cases_of(self, rows: pa.Table) -> Self:
        """Numbered among these rows, so that several cohorts of them agree."""
        positions = pc.index_in(self.rows["image_id"], rows["image_id"].combine_chunks())
        return replace(self, cases=case_numbers(rows)[positions.to_numpy()])

    def take(self, wanted: Flags) -> Self:
        """Each case keeps its number."""
        rows, labels, cases = self.rows.filter(wanted), self.labels[wanted], self.cases[wanted]
        return replace(self, rows=rows, labels=labels, cases=cases)

    @property
    def class_sizes(self) -> list[int]:
        sizes: list[int] = np.bincount(self.labels[self.labels != NO_CLASS]).tolist()
        return sizes


NO_IMAGES = Cohort(
    pa.table({"image_key": np.empty(0, np.int32)}), np.empty(0, np.intp), np.empty(0, np.intp)
)


class Identities(NamedTuple):
    """The values by which other images can be related to some images."""

    hashes: Values = ()
    groups: Values = ()
    clusters: Values = ()  # of copies

    @classmethod
    def of(cls, rows: pa.Table) -> "Identities":
        return cls(*(pc.unique(rows[name]).drop_null() for name in _RELATIONS))

    def related(self, rows: pa.Table) -> Flags:
        """Which of the rows are related to one of these images."""
        found = [among(rows[name], values) for name, values in zip(_RELATIONS, self, strict=True)]
        flags: Flags = np.logical_or.reduce(found)
        return flags


def case_numbers(rows: pa.Table) -> Indices:
    """Each image's independent case, from 0. Related images are one case, also through others."""
    return _linked(rows.select(_RELATIONS))


def picture_numbers(rows: pa.Table) -> Indices:
    """Equal for copies of one picture. The frames of one file are different pictures."""
    pictures = rows.select(["image_key", "cluster"]).append_column("picture", picture_names(rows))
    return _linked(pictures)


def _linked(rows: pa.Table) -> Indices:
    """One number for the rows that are equal in any column, also through other rows."""
    cases = np.arange(len(rows))
    codes = (column.combine_chunks().dictionary_encode().indices for column in rows.columns)
    relations = [(np.flatnonzero(code.is_valid()), code.drop_null().to_numpy()) for code in codes]
    # Each row takes the lowest number among those related to it, until none changes.
    while True:
        before = cases.copy()
        for positions, values in relations:
            lowest = np.full(len(rows), len(rows))
            np.minimum.at(lowest, values, cases[positions])
            cases[positions] = lowest[values]
        cases = cases[cases]
        if np.array_equal(cases, before):
            return np.unique(cases, return_inverse=True)[1]


def distinct(column: pa.ChunkedArray) -> list[Any]:
    return sorted(pc.unique(column).drop_null().to_pylist())


def among(column: pa.ChunkedArray, values: Values) -> Flags:
    flags: Flags = pc.is_in(column, pa.array(values, column.type)).to_numpy()
    return flags
