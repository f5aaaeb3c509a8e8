"""The split that --test-fraction makes: stratified, seeded, free of leaks, and never changed."""

import hashlib
from collections import defaultdict
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lexiscope.jobs.images.tasks import iterate
from lexiscope.jobs.ingest.catalogue.rows import (
    Flags,
    among,
    counts,
    filled,
    joined,
    mapped,
    where,
    with_column,
)
from lexiscope.jobs.ingest.joining.groups import (
    check_no_patient_in_names,
    check_no_unused_identifier,
)
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.store.catalogue import read_splits
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.tables import NO_FILE, SPLITS
from lexiscope.store.transaction import Transaction

TRAIN, TEST = "train", "test"


def check_split_options(options: SourceOptions, previous: SourceOptions) -> None:
    fraction = options.test_fraction
    if fraction is None and not previous.test_fraction:
        if options.seed is not None:
            raise UsageError("--seed is for --test-fraction", fix={"seed": None})
        return
    if options.split:
        raise UsageError("a source takes --split or --test-fraction, not both", fix={"split": None})
    before = (previous.test_fraction, previous.seed or 0)
    if previous.test_fraction and before != (fraction, options.seed or 0):
        raise LexiscopeError(
            f"the split was made with --test-fraction {before[0]} and --seed {before[1]}, and "
            "cannot be changed; for a different split, add the source as a new dataset; its images "
            "will not be embedded again"
        )


def make_split(
    transaction: Transaction,
    dataset: str,
    rows: pa.Table,
    others: pa.Table,
    options: SourceOptions,
    reporter: Reporter,
) -> pa.Table:
    """Split those of `rows` that have no split. `others` are the dataset's other images."""
    if options.test_fraction is None:
        return rows
    if filled(rows["split"]).all():
        has_test = TEST in counts(rows["split"].filter(filled(rows["label"])))
        raise LexiscopeError(
            f"every image already has a split ({listing(sorted(counts(rows['split'])))}); "
            'leave out --test-fraction, or add --split-column "" to ignore those splits',
            fix={"test_fraction": None, "seed": None} if has_test else {"split_column": ""},
        )
    images = pa.concat_tables([rows.select(others.column_names), others])
    unsplit = ~filled(images["split"]) & (np.arange(len(images)) < len(rows))
    past = read_splits(transaction.snapshot, dataset)
    if (unsplit & ~among(images["image_id"], past["image_id"])).any():
        check_no_unused_identifier(images, options)
        check_no_patient_in_names(images, options)
    splits = assign_splits(images, unsplit, past, options.test_fraction, options.seed or 0)
    images = with_column(images, "split", splits)
    if not len(past) and not {TRAIN, TEST} <= counts(splits).keys():
        raise LexiscopeError(
            f"--test-fraction {options.test_fraction} would leave the train or test split empty, "
            "because there are too few images or groups; if all the DICOM files have the same "
            'Patient ID, add --group-pattern ""'
        )
    # The split of an unreadable image is not stored, as its copies and patient are not yet known.
    readable = where(images.select(past.column_names), unsplit & filled(images["content_hash"]))
    if len(past):
        readable = readable.filter(~among(joined(*readable.columns), joined(*past.columns)))
    if len(readable):
        transaction.overwrite(SPLITS, pa.concat_tables([past, readable]), dataset)
    _report(images, reporter)
    return with_column(rows, "split", splits[: len(rows)])


def assign_splits(
    images: pa.Table, unsplit: Flags, past: pa.Table, fraction: float, seed: int
) -> pa.ChunkedArray:
    """The split of every image. `past` are the stored splits, also of deleted images."""
    splits = pc.if_else(unsplit, _restored(images, past), images["split"])
    units = _units(pa.concat_tables([_links(images), _links(past)]))
    known = pa.table(
        {"unit": units, "split": pa.chunked_array(splits.chunks + past["split"].chunks)}
    )
    ends = known.group_by("unit").aggregate([("split", "min"), ("split", "max")]).sort_by("unit")
    # An image that links both splits goes to train, where analyses leave it out.
    of_unit = pc.if_else(pc.equal(ends["split_min"], ends["split_max"]), ends["split_min"], TRAIN)
    units = units[: len(images)]
    splits = pc.if_else(unsplit, pc.coalesce(splits, of_unit.take(units)), splits)
    rows = pa.table(
        {
            "unit": units,
            "name": pc.coalesce(images["content_hash"], images["image_id"]),
            "class": mapped(images["label"], fold).fill_null(""),
            "split": splits,
        }
    )
    tested = np.isin(units, _tested_units(where(rows, unsplit), fraction, seed))
    return pc.if_else(unsplit, pc.coalesce(splits, pc.if_else(tested, TEST, TRAIN)), splits)


def _restored(images: pa.Table, past: pa.Table) -> pa.ChunkedArray:
    """A renamed image is known by its bytes, and an edited one by its id. The latest counts."""
    splits, past = images["split"], past.take(np.arange(len(past))[::-1])
    for columns in (["image_id", "content_hash"], ["content_hash"], ["image_id"]):
        if len(past) and splits.null_count:
            now, before = (
                pc.binary_join_element_wise(*rows.select(columns).columns, "\0")
                for rows in (images, past)
            )
            found = pc.index_in(now, before, skip_nulls=True)
            splits = pc.coalesce(splits, past["split"].take(found))
    return splits


def _links(rows: pa.Table) -> pa.Table:
    """Rows that have the same value in any of these columns belong in one split."""
    files = pa.nulls(len(rows), pa.string())
    if "path" in rows.column_names:  # frames or patches of a file that is not here
        files = pc.if_else(pc.equal(rows["fingerprint"], NO_FILE), rows["path"], None)
    groups = mapped(rows["group_id"], lambda group: group.lower() or None)
    return pa.table({"bytes": rows["content_hash"], "file": files, "group": groups})


def _units(links: pa.Table) -> NDArray[np.int32]:
    """A number for each row, from 0. Rows that are linked, directly or not, have the same."""
    from scipy.sparse import coo_array  # slow to import, and most sources need none
    from scipy.sparse.csgraph import connected_components

    rows = np.arange(len(links), dtype=np.int32)
    firsts = [pc.coalesce(pc.index_in(c, c, skip_nulls=True), rows) for c in links.columns]
    edges = np.tile(rows, len(firsts)), np.concatenate(firsts)
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(len(rows), len(rows)))
    return np.asarray(connected_components(graph, directed=False)[1])


def _tested_units(rows: pa.Table, fraction: float, seed: int) -> list[int]:
    """Of those with no split, each that keeps its classes' test shares nearest the fraction."""
    totals = counts(rows["class"])
    shortfall: defaultdict[str, float] = defaultdict(float)  # of test images, by class
    for name, split in iterate(rows.filter(filled(rows["split"])), ["class", "split"]):
        shortfall[name] += fraction - (split == TEST)
    tested = []
    parts = _in_order(where(rows, rows["split"].is_null()), seed)
    for unit, own in groupby(iterate(parts, ["unit", "class", "count_all"]), itemgetter(0)):
        sizes = [(name, size) for _, name, size in own]
        for name, size in sizes:
            shortfall[name] += fraction * size
        # The fall in the sum of squared errors of the shares, if the unit is tested.
        if sum((2 * shortfall[name] - size) * size / totals[name] for name, size in sizes) > 1e-9:
            tested.append(unit)
            for name in (name for name, size in sizes for _ in range(size)):
                shortfall[name] -= 1  # one by one, as other rounding could change a seed's split
    return tested


def _in_order(rows: pa.Table, seed: int) -> pa.Table:
    """The number of images for each unit and class, in the order in which units are placed.

    That goes by content, so that neither names nor the key of patient hashes matter. Large units go
    first: once small ones have made the shares right, a large one would never be tested.
    """
    units = rows.group_by("unit").aggregate([("name", "min"), ([], "count_all")])
    keys = (
        bytes([255 - size.bit_length()]) + hashlib.sha256(f"{seed} {name}".encode()).digest()
        for name, size in iterate(units, ["name_min", "count_all"])
    )
    ordered = units["unit"].take(pc.sort_indices(pa.array(keys, pa.binary())))
    parts = rows.group_by(["unit", "class"]).aggregate([([], "count_all")])
    parts = parts.append_column("place", pc.index_in(parts["unit"], ordered))
    return parts.sort_by([("place", "ascending"), ("class", "ascending")])


def _report(images: pa.Table, reporter: Reporter) -> None:
    tested, trained = (among(images["split"], pa.array([split])) for split in (TEST, TRAIN))
    shared = [among(link, link.filter(tested)) for link in _links(images).columns]
    if leaking := int((trained & np.any(shared, axis=0)).sum()):
        reporter.note(
            f"{counted(leaking, 'image')} of the train split will be left out of training, because "
            "a test image now has the same bytes or group"
        )
    classes = [set(map(fold, counts(images["label"].filter(some)))) for some in (tested, trained)]
    if missing := sorted(classes[0] ^ classes[1]):
        reporter.note(
            "These classes have too few images or groups to be in both the train and the test "
            f"split: {listing(missing)}"
        )
