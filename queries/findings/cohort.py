"""Which images a report analysed and what they are like, without naming anyone.

Metadata often holds names, dates and record numbers, and a report is made to be passed on. So it
shows a column only if the user names it, or if its name says that it describes a case.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.auditing.classes import MIN_CASES, common_values
from lexiscope.queries.classify.options import EVERY_SPLIT
from lexiscope.queries.classify.study_loading import Datasets
from lexiscope.queries.data.cohorts import Cohort, case_numbers
from lexiscope.queries.data.columns import NO_VALUE, Column
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.findings.options import FindingsOptions
from lexiscope.queries.findings.validation import Validation
from lexiscope.queries.stats.metrics import NO_CLASS, Indices
from lexiscope.store.common.errors import UsageError, listing
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import Reporter

_DESCRIBING = re.compile(
    "age|sex|gender|race|ethnicity|bmi|site|locali[sz]ation|laterality|side|organ|cent(re|er)"
    "|scanner|manufacturer|vendor|modality|view|projection|plane|stain|grade|stage|birads|density"
    "|composition|shape|margin|echogenicity|posterior|halo|calcifications?"
)
_IDENTIFYING = re.compile(
    "(name|u?id|number|no|code|date|time|birth|path|file|filename|folder|url|address|contact|email"
    "|phone|doctor|physician|investigator|note|comment|text)s?"
)
_MAX_VALUES = 10


class Arm(NamedTuple):
    """The images of one role in the study, and what became of those that were not analysed."""

    role: str  # training, test or embedded
    images: DatasetImages
    split: str | None  # None for them all
    found: int
    left_out: dict[str, int]  # by the column of `evaluate` that counts them
    rows: pa.Table  # those that were analysed


class Flow(NamedTuple):
    """A dataset's images are those of its arms, and those outside them."""

    dataset: str
    found: int
    outside: dict[str, int]
    arms: list[Arm]


@dataclass(frozen=True)
class Characteristic:
    """One column of metadata. Each list has an entry for each arm."""

    name: str
    counts: dict[str, list[int]]  # by value
    quartiles: list[list[float] | None]  # of a quantity


def shown_columns(datasets: Datasets, options: FindingsOptions, reporter: Reporter) -> list[str]:
    """It refuses an unknown column before any time is spent."""
    train, test = (images.metadata(images.rows()) for images in datasets)
    names = {fold(name): name for name in (*train.names, *test.names)}
    named = [*options.columns, *options.by]
    for written in named:
        column = (test if written in options.by or written not in train else train).column(written)
        is_path = fold(column.name) == "source" and any(
            "source" not in map(fold, own.names) for own in (train, test)
        )
        if is_path and not options.show_paths:
            raise UsageError("the column 'source' holds paths; to show them, give --show-paths")
        names.pop(fold(column.name), None)
    usual = [] if options.columns else [name for name in names.values() if _describes(name)]
    if not options.columns and (hidden := [name for name in names.values() if name not in usual]):
        reporter.note(
            f"Left out the columns {listing(hidden)}, which might identify someone; choose which "
            "to show with --column"
        )
    return list({fold(name): name for name in (*usual, *named)}.values())


def _describes(name: str) -> bool:
    words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return any(map(_DESCRIBING.fullmatch, words)) and not any(map(_IDENTIFYING.fullmatch, words))


def flows(datasets: Datasets, validation: Validation | None) -> list[Flow]:
    if validation is None:
        images, embedded = datasets.train, datasets.train.embedded(keep_ignored=True)
        failed = {"failed_images": embedded.failed}
        arms = [Arm("embedded", images, None, len(images.rows()), failed, embedded.rows)]
    else:
        row = validation.overall
        arms = [_arm("test", datasets.test, row["test_split"], validation.test)]
        if len(validation.train):
            arms.insert(0, _arm("training", datasets.train, row["train_split"], validation.train))
    found = []
    for images in dict.fromkeys(arm.images for arm in arms):
        own, rows = [arm for arm in arms if arm.images is images], images.rows()
        outside = {}
        if used := [arm.split for arm in own if arm.split]:
            others = rows.filter(pc.field("split").is_valid() & ~pc.field("split").isin(used))
            outside = {"unsplit_images": images.without_split, "other_split_images": len(others)}
        found.append(Flow(images.name, len(rows), outside, own))
    return found


def _arm(role: str, images: DatasetImages, split: str, cohort: Cohort) -> Arm:
    labelled = cohort.labels != NO_CLASS
    left_out = {
        "unlabelled_images": cohort.unlabelled + int((~labelled).sum()),
        "ignored_images": cohort.ignored,
        "failed_images": cohort.failed,
        "leaked_images": cohort.leaked,
    }
    named = None if split == EVERY_SPLIT else split
    found = len(images.rows([named] if named else []))
    return Arm(role, images, named, found, left_out, cohort.rows.filter(labelled))


@dataclass(frozen=True)
class CohortTable:
    cases: list[int]  # for each arm
    characteristics: list[Characteristic]  # the labels first


def cohort_table(arms: list[Arm], columns: list[str]) -> CohortTable:
    by_arm = [case_numbers(arm.rows) for arm in arms]
    in_arm = np.repeat(np.arange(len(arms)), list(map(len, by_arm)))
    cases = np.concatenate(by_arm) * len(arms) + in_arm
    labels = pa.concat_arrays([arm.rows["label"].combine_chunks() for arm in arms])
    label = Column("label", labels, cut_points=())
    found = [_counted(label, np.arange(len(label.values.names)), in_arm, len(arms))]
    metadata = [arm.images.metadata(arm.rows) for arm in arms]
    for written in (name for name in columns if fold(name) != "label"):
        parts = [own.column(written) if written in own else None for own in metadata]
        if len(cases) and (known := next(filter(None, parts), None)):
            cells = [
                part.cells if part else pa.nulls(len(arm.rows), pa.string())
                for part, arm in zip(parts, arms, strict=True)
            ]
            column = Column(known.name, pa.concat_arrays(cells), known.cut_points)
            found.append(_characteristic(column, cases, in_arm, len(arms)))
    shown = [one for one in found if one.quartiles or one.counts.keys() - {NO_VALUE, "(other)"}]
    return CohortTable([len(np.unique(own)) for own in by_arm], shown)


def _characteristic(column: Column, cases: Indices, in_arm: Indices, arms: int) -> Characteristic:
    """A value that only a few patients have could identify them, so it counts as another."""
    if column.is_quantity:
        known = ~np.isnan(column.numbers)
        quartiles = [
            np.quantile(column.numbers[own], [0.25, 0.5, 0.75]).tolist()
            if len(np.unique(cases[own])) >= MIN_CASES
            else None
            for own in (known & (in_arm == arm) for arm in range(arms))
        ]
        missing = np.bincount(in_arm[~known], minlength=arms).tolist()
        return Characteristic(column.name, {NO_VALUE: missing} if any(missing) else {}, quartiles)
    codes = column.categories.codes
    known = codes != NO_CLASS
    common = common_values(codes[known], cases[known])
    commonest = np.argsort(-np.bincount(codes[known])[common], kind="stable")[:_MAX_VALUES]
    return _counted(column, np.sort(common[commonest]), in_arm, arms)


def _counted(column: Column, shown: Indices, in_arm: Indices, arms: int) -> Characteristic:
    names, codes = column.categories
    members = {names[code]: codes == code for code in shown}
    members |= {"(other)": ~np.isin(codes, [*shown, NO_CLASS]), NO_VALUE: codes == NO_CLASS}
    counts = {name: np.bincount(in_arm[own], minlength=arms) for name, own in members.items()}
    return Characteristic(
        column.name, {n: own.tolist() for n, own in counts.items() if own.any()}, []
    )
