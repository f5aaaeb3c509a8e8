"""The split that --test-fraction makes: stratified, seeded, free of leaks, and never changed."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator

from lexiscope.jobs.ingest.catalogue import Row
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

_Link = tuple[str, str]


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
    rows: list[Row],
    others: list[Row],
    options: SourceOptions,
    reporter: Reporter,
) -> None:
    """Split those of `rows` that have no split. `others` are the dataset's other images."""
    if options.test_fraction is None:
        return
    unsplit = [row for row in rows if not row["split"]]
    if not unsplit:
        has_test = any(row["split"] == TEST and row["label"] for row in rows)
        raise LexiscopeError(
            f"every image already has a split ({listing(sorted({row['split'] for row in rows}))}); "
            'leave out --test-fraction, or add --split-column "" to ignore those splits',
            fix={"test_fraction": None, "seed": None} if has_test else {"split_column": ""},
        )
    past = read_splits(transaction.snapshot, dataset).to_pylist()
    assigned = {row["image_id"] for row in past}
    if any(row["image_id"] not in assigned for row in unsplit):
        check_no_unused_identifier(rows + others, options)
        check_no_patient_in_names(rows + others, options)
    assign_splits(rows + others, unsplit, past, options.test_fraction, options.seed or 0)
    if not past and not {TRAIN, TEST} <= {row["split"] for row in rows + others}:
        raise LexiscopeError(
            f"--test-fraction {options.test_fraction} would leave the train or test split empty, "
            "because there are too few images or groups; if all the DICOM files have the same "
            'Patient ID, add --group-pattern ""'
        )
    # The split of an unreadable image is not stored, as its copies and patient are not yet known.
    readable = [row for row in unsplit if row["content_hash"]]
    chosen = (tuple(row[name] for name in SPLITS.schema.names) for row in past + readable)
    records = [dict(zip(SPLITS.schema.names, one, strict=True)) for one in dict.fromkeys(chosen)]
    if len(records) > len(past):
        transaction.overwrite(SPLITS, SPLITS.from_rows(records), dataset)
    _report(rows + others, reporter)


def assign_splits(
    images: list[Row], unsplit: list[Row], past: list[Row], fraction: float, seed: int
) -> None:
    """`unsplit` are among `images`. `past` are the stored splits, also of deleted images."""
    _restore(unsplit, past)
    wanted = {id(row) for row in unsplit}
    free = []
    for unit in _units(images + past):
        new = [row for row in unit if id(row) in wanted and not row["split"]]
        splits = {row["split"] for row in unit} - {None}
        if new and not splits:
            free.append(new)
        for row in new if splits else ():
            # An image that links both splits goes to train, where analyses leave it out.
            row["split"] = min(splits) if len(splits) == 1 else TRAIN
    _distribute(free, [row for row in unsplit if row["split"]], fraction, seed)


def _restore(unsplit: list[Row], past: list[Row]) -> None:
    """A renamed image is known by its bytes, and an edited one by its id."""
    for columns in (("image_id", "content_hash"), ("content_hash",), ("image_id",)):
        splits = {tuple(row[name] for name in columns): row["split"] for row in past}
        for row in unsplit:
            known = tuple(row[name] for name in columns)
            row["split"] = row["split"] or (splits.get(known) if all(known) else None)


def _links(row: Row) -> Iterator[_Link]:
    if row["content_hash"]:
        yield "bytes", row["content_hash"]
    if row.get("fingerprint") == NO_FILE:  # frames or patches of a file that is not here
        yield "file", row["path"]
    if row["group_id"]:
        yield "group", row["group_id"].lower()


def _units(rows: list[Row]) -> Iterator[list[Row]]:
    """The rows that groups and identical files join, directly or not."""
    linked: defaultdict[_Link, list[int]] = defaultdict(list)
    for position, row in enumerate(rows):
        for link in _links(row):
            linked[link].append(position)
    seen: set[int] = set()
    for start in range(len(rows)):
        if start in seen:
            continue
        unit = [start]
        seen.add(start)
        for position in unit:
            for link in _links(rows[position]):
                unit += (joined := [other for other in linked.pop(link, ()) if other not in seen])
                seen.update(joined)
        yield [rows[position] for position in unit]


def _distribute(units: list[list[Row]], assigned: list[Row], fraction: float, seed: int) -> None:
    """Each unit goes to the split that keeps its classes' test shares nearest the fraction."""

    def stratum(row: Row) -> str:
        return fold(row["label"] or "")

    def order(unit: list[Row]) -> tuple[int, bytes]:
        # By content, so that neither names nor the key of patient hashes matter. Large units go
        # first: once small ones have made the shares right, a large one would never be tested.
        name = min(row["content_hash"] or row["image_id"] for row in unit)
        return -len(unit).bit_length(), hashlib.sha256(f"{seed} {name}".encode()).digest()

    totals = Counter(stratum(row) for unit in (assigned, *units) for row in unit)
    shortfall: defaultdict[str, float] = defaultdict(float)  # of test images, by class
    for row in assigned:
        shortfall[stratum(row)] += fraction - (row["split"] == TEST)
    for unit in sorted(units, key=order):
        sizes = sorted(Counter(map(stratum, unit)).items())
        for name, size in sizes:
            shortfall[name] += fraction * size
        # The fall in the sum of squared errors of the shares, if the unit is tested.
        gain = sum((2 * shortfall[name] - size) * size / totals[name] for name, size in sizes)
        tested = gain > 1e-9
        for row in unit:
            row["split"] = TEST if tested else TRAIN
            shortfall[stratum(row)] -= tested


def _report(images: list[Row], reporter: Reporter) -> None:
    tested = [row for row in images if row["split"] == TEST]
    trained = [row for row in images if row["split"] == TRAIN]
    links = {link for row in tested for link in _links(row)}
    if leaking := sum(not links.isdisjoint(_links(row)) for row in trained):
        reporter.note(
            f"{counted(leaking, 'image')} of the train split will be left out of training, because "
            "a test image now has the same bytes or group"
        )
    classes = [{fold(row["label"]) for row in rows if row["label"]} for rows in (tested, trained)]
    if missing := sorted(classes[0] ^ classes[1]):
        reporter.note(
            "These classes have too few images or groups to be in both the train and the test "
            f"split: {listing(missing)}"
        )
