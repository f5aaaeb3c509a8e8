"""Whether words mean what they say: similarities against what is known of the images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Annotated

import numpy as np
import pyarrow as pa

from lexiscope.queries.association import Association, nulled
from lexiscope.queries.data.cohorts import case_numbers
from lexiscope.queries.data.datasets import DatasetImages
from lexiscope.queries.data.descriptor_sets import (
    embedded_sets,
    embedded_size,
    embedded_text_keys,
    union,
)
from lexiscope.queries.data.result_rows import with_constants
from lexiscope.queries.data.variables import Variable, read_variables
from lexiscope.queries.stats.bootstrap import MIN_CASES, RECOMMENDED_CASES
from lexiscope.queries.stats.metrics import Floats, Indices
from lexiscope.queries.stats.ranks import Ranks
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.names import CONTROL_SET, fold, tidy_descriptor
from lexiscope.store.common.options import (
    Dataset,
    IgnoreLabels,
    Model,
    Names,
    Option,
    Options,
    Splits,
)
from lexiscope.store.common.reporting import Advance, Reporter, counted
from lexiscope.store.common.threads import in_parallel
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import Keys

MANY_VALUES = 50  # of more, the rare ones are left out
_PAIRS_PER_READ = 16_000_000
_PAIRS_PER_BATCH = 100_000  # few enough to stay in the processor's cache

Descriptors = Annotated[
    Names, Option("Use this descriptor, which must be embedded.", "TEXT", "--descriptor")
]
WholeSet = Annotated[str | None, Option("Use every descriptor of this set or pattern.", "SET")]


@dataclass(frozen=True)
class AssociateOptions(Options):
    dataset: Dataset
    set: WholeSet = None
    _: KW_ONLY
    columns: Annotated[
        Names,
        Option(
            "A column of the metadata, or label, split, source, concepts, roundness or "
            "rectangularity. age:40,60 cuts numbers into bins, and site:each keeps cells whole.",
            "COLUMN",
            "--column",
        ),
    ] = field()
    descriptors: Descriptors = ()
    splits: Splits = ()
    ignore_labels: IgnoreLabels = ()
    model: Model = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.columns:
            raise UsageError("there is no column to compare with; name one with --column")
        if self.set is None and not self.descriptors:
            raise UsageError("there is no descriptor to try; give --set or --descriptor")


def associate(snapshot: Snapshot, options: AssociateOptions, reporter: Reporter) -> pa.Table:
    """Measure how closely each descriptor follows a column, such as a finding or the scanner.

    The images of one patient count as one. For the ranks, import builtin:control and embed it.

    Returns
    -------
    column, value, descriptor
        There is one row for each value and descriptor, the strongest first. Numbers have no value.
    auc, auc_low, auc_high
        How well the similarity tells the value from the column's others, with the 95% interval.
    spearman, spearman_low, spearman_high
        For numbers, their correlation with the similarity.
    p_value, q_value
        The two-sided p value, and the same corrected for all the rows by Benjamini-Hochberg.
    control_rank, controls
        The descriptor's place among that many meaningless strings; 1 is stronger than them all.
    images, units, value_images, value_units
        How many images and independent units were used, and how many have the value.

    Examples
    --------
    >>> found = store.associate("chest", "chest-xray", columns="label")
    >>> sorted(set(found["value"].to_pylist()))
    ['NORMAL', 'PNEUMONIA']
    """
    from scipy.stats import false_discovery_control  # it takes a second to import

    images = DatasetImages(snapshot, options.model, options.dataset)
    images.ignore(options.ignore_labels)
    embedded = images.embedded(options.splits)
    images.check_copies_are_known(reporter)
    metadata, cases = images.metadata(embedded.rows), case_numbers(embedded.rows)
    analyses = [
        Association(_comparable(variable, cases, reporter), cases)
        for written in {fold(name): name for name in options.columns}.values()
        for variable in read_variables(images, embedded.rows, metadata, written)
    ]
    texts = named_texts(images, options.descriptors, options.set)
    keys, controls = keys_of(images, texts, "the association"), _control_keys(images, reporter)

    with reporter.progress("Measuring descriptors", len(keys)) as advance:
        figures = measured(images, embedded.rows, keys, analyses, Association.figures, advance)
    of_controls = [np.empty((len(own), 0)) for own in figures]
    if len(controls):
        with reporter.progress("Measuring control strings", len(controls)) as advance:
            effects = Association.effects
            of_controls = measured(images, embedded.rows, controls, analyses, effects, advance)
    table = pa.concat_tables(
        rows
        for one, own, others in zip(analyses, figures, of_controls, strict=True)
        for rows in one.tables(pa.array(texts), own, others, np.isin(keys, controls))
    )
    q_values = table["p_value"].to_numpy().copy()
    tested = ~np.isnan(q_values)
    q_values[tested] = false_discovery_control(q_values[tested])
    table = table.add_column(table.column_names.index("p_value") + 1, "q_value", nulled(q_values))
    _note_few_units(analyses, reporter)
    provenance = {
        "set_name": options.set,
        "tests": int(tested.sum()),
        "failed_images": embedded.failed,
        "ignored_images": len(images.rows(options.splits)) - len(embedded.rows) - embedded.failed,
        "splits": ",".join(options.splits) or "all",
    }
    return with_constants(table, provenance | images.provenance())


def named_texts(images: DatasetImages, texts: Sequence[str], set_pattern: str | None) -> list[str]:
    named = [tidy_descriptor(text) for text in texts]
    if set_pattern is not None:
        sets = embedded_sets(images.snapshot, images.model.model, set_pattern)
        named += union(set_pattern, sets).keys_by_text
    return list(dict.fromkeys(named))


def keys_of(images: DatasetImages, texts: Sequence[str], user: str) -> Keys:
    model = images.model.model
    return embedded_text_keys(images.snapshot, model, texts, user=user, file="a file of them")


def measured(
    images: DatasetImages,
    rows: pa.Table,
    text_keys: Keys,
    analyses: list[Association],
    measure: Callable[[Association, Ranks], Floats],
    advance: Advance,
) -> list[Floats]:
    """For each analysis, its measure of every descriptor, along the last axis."""

    def of_batch(scores: Floats) -> list[Floats]:
        unlike = {one.images: one for one in analyses}
        ranks = {known: one.ranks(scores) for known, one in unlike.items()}
        return [measure(one, ranks[one.images]) for one in analyses]

    parts, batches = [], _batches(images, rows["image_key"].to_numpy(), text_keys)
    for part in in_parallel(partial(of_batch, scores) for scores in batches):
        parts.append(part)
        advance(part[0].shape[-1])
    return [np.concatenate(own, axis=-1) for own in zip(*parts, strict=True)]


def _comparable(variable: Variable, cases: Indices, reporter: Reporter) -> Variable:
    """Without the values that every image has, nor the rare ones among many."""
    name, cases = variable.name, cases[variable.known]
    if not len(cases):
        raise LexiscopeError(f"none of these images has a value of {name!r}; name another column")
    if variable.numbers is not None:
        return variable
    values = {v: own for v, own in variable.values.items() if len(np.unique(own)) < len(cases)}
    if not values:
        raise LexiscopeError(
            f"these images do not differ in {name!r} ({listing(variable.values)}); name another "
            "column, or use more images"
        )
    if len(values) > MANY_VALUES:
        common = {v: own for v, own in values.items() if len(np.unique(cases[own])) >= MIN_CASES}
        if not common:
            raise LexiscopeError(
                f"{name!r} has {len(values):,} values, and {MIN_CASES} units share none of them; "
                "name a column that is not an identifier"
            )
        if rare := len(values) - len(common):
            reporter.note(
                f"Left out {counted(rare, 'value')} of {name!r} that under {MIN_CASES} units have"
            )
        values = common
    return replace(variable, values=values)


def _control_keys(images: DatasetImages, reporter: Reporter) -> Keys:
    texts = []
    if embedded_size(images.snapshot, images.model.model, CONTROL_SET):
        texts = named_texts(images, (), CONTROL_SET)
    else:
        reporter.note(
            "Left out the rank among meaningless strings; run `lexiscope descriptors import "
            f"builtin:{CONTROL_SET}` and `lexiscope embed`"
        )
    return keys_of(images, texts, "the control")


def _batches(images: DatasetImages, image_keys: Keys, text_keys: Keys) -> Iterator[Floats]:
    """Some descriptors × all images at a time."""
    per_read, step = (max(1, n // len(image_keys)) for n in (_PAIRS_PER_READ, _PAIRS_PER_BATCH))
    for start in range(0, len(text_keys), per_read):
        block = images.similarities(image_keys, text_keys[start : start + per_read]).T
        for first in range(0, len(block), step):
            yield np.ascontiguousarray(block[first : first + step])


def _note_few_units(analyses: list[Association], reporter: Reporter) -> None:
    units = {name: count for one in analyses for name, count in one.fewest_units.items()}
    if none := [name for name, count in units.items() if count < MIN_CASES]:
        reporter.note(f"With under {MIN_CASES} units, these have no p value: {listing(none)}")
    if few := [name for name, count in units.items() if MIN_CASES <= count < RECOMMENDED_CASES]:
        reporter.note(
            f"With under {RECOMMENDED_CASES} units, these may have too narrow intervals: "
            f"{listing(few)}"
        )
