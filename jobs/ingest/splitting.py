"""The split that --test-fraction makes: stratified, seeded, free of leaks, and never changed."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator

from lexiscope.jobs.ingest.catalogue.rows import Row
from lexiscope.jobs.ingest.joining.groups import check_no_unused_identifier
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.store.common.errors import LexiscopeError, UsageError, listing
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.tables import NO_FILE, SPLITS
from lexiscope.store.transaction import Transaction

TRAIN, TEST = "train", "test"

_Tie = tuple[str, str]


def check_split_options(options: SourceOptions, earlier: SourceOptions) -> None:
    fraction = options.test_fraction
    if fraction is None and not earlier.test_fraction:
        if options.seed is not None:
            raise UsageError("--seed is for --test-fraction")
        return
    if options.split:
        raise UsageError("a source takes --split or --test-fraction, not both")
    before = (earlier.test_fraction, earlier.seed or 0)
    if earlier.test_fraction and before != (fraction, options.seed or 0):
        raise LexiscopeError(
            f"the split was made with --test-fraction {before[0]} and --seed {before[1]}, and "
            "never changes; for another, add the source as a new dataset, which needs no embedding"
        )


def split_and_remember(
    transaction: Transaction,
    dataset: str,
    rows: list[Row],
    others: list[Row],
    options: SourceOptions,
    reporter: Reporter,
) -> None:
    """Give a side to each of `rows` that has no split. `others` are the dataset's other images."""
    if options.test_fraction is None:
        return
    unsplit = [row for row in rows if not row["split"]]
    if not unsplit:
        raise LexiscopeError(
            f"every image already has a split ({listing(sorted({row['split'] for row in rows}))}); "
            'leave out --test-fraction, or set them aside with --split-column ""'
        )
    stored = transaction.snapshot.read(SPLITS, dataset)
    past = stored.to_pylist()
    dealt = {side["image_id"] for side in past}
    if any(row["image_id"] not in dealt for row in unsplit):
        check_no_unused_identifier(rows + others, options)
    assign_sides(rows + others, unsplit, past, options.test_fraction, options.seed or 0)
    if not past and not {TRAIN, TEST} <= {row["split"] for row in rows + others}:
        raise LexiscopeError(
            f"--test-fraction {options.test_fraction} would leave a side empty, as there are too "
            'few images or groups; if all DICOM files have one Patient ID, add --group-pattern ""'
        )
    # An image that cannot be read has not shown its copies and patient yet, nor been used.
    readable = [row for row in unsplit if row["content_hash"]]
    chosen = (tuple(row[name] for name in SPLITS.schema.names) for row in past + readable)
    records = [dict(zip(SPLITS.schema.names, one, strict=True)) for one in dict.fromkeys(chosen)]
    if len(records) > len(past):
        transaction.overwrite(SPLITS, SPLITS.from_rows(records), dataset)
    _report(rows + others, reporter)


def assign_sides(
    images: list[Row], unsplit: list[Row], past: list[Row], fraction: float, seed: int
) -> None:
    """`unsplit` are among `images`. `past` are earlier choices, of images perhaps gone since."""
    _recall(unsplit, past)
    wanted = {id(row) for row in unsplit}
    free = []
    for unit in _units(images + past):
        new = [row for row in unit if id(row) in wanted and not row["split"]]
        sides = {row["split"] for row in unit} - {None}
        if new and not sides:
            free.append(new)
        for row in new if sides else ():
            # An image that ties two sides together trains, and analyses then leave it out.
            row["split"] = min(sides) if len(sides) == 1 else TRAIN
    _deal(free, [row for row in unsplit if row["split"]], fraction, seed)


def _recall(unsplit: list[Row], past: list[Row]) -> None:
    """A renamed image is known by its bytes, and an edited one by its id."""
    for columns in (("image_id", "content_hash"), ("content_hash",), ("image_id",)):
        sides = {tuple(row[name] for name in columns): row["split"] for row in past}
        for row in unsplit:
            known = tuple(row[name] for name in columns)
            row["split"] = row["split"] or (sides.get(known) if all(known) else None)


def _ties(row: Row) -> Iterator[_Tie]:
    if row["content_hash"]:
        yield "bytes", row["content_hash"]
    if row.get("fingerprint") == NO_FILE:  # frames or patches of a file that is not here
        yield "file", row["path"]
    if row["group_id"]:
        yield "group", row["group_id"].lower()


def _units(rows: list[Row]) -> Iterator[list[Row]]:
    """The rows that groups and identical files join, directly or not."""
    tied: defaultdict[_Tie, list[int]] = defaultdict(list)
    for position, row in enumerate(rows):
        for tie in _ties(row):
            tied[tie].append(position)
    seen: set[int] = set()
    for start in range(len(rows)):
        if start in seen:
            continue
        unit = [start]
        seen.add(start)
        for position in unit:
            for tie in _ties(rows[position]):
                unit += (joined := [other for other in tied.pop(tie, ()) if other not in seen])
                seen.update(joined)
        yield [rows[position] for position in unit]


def _deal(units: list[list[Row]], placed: list[Row], fraction: float, seed: int) -> None:
    """Each unit goes to the side that keeps its classes' test shares nearest the fraction."""

    def stratum(row: Row) -> str:
        return fold(row["label"] or "")

    def turn(unit: list[Row]) -> tuple[int, bytes]:
        # By content, so that neither names nor the key of patient hashes matter. Large units go
        # first: among small ones, which keep the shares right, none would ever be tested.
        name = min(row["content_hash"] or row["image_id"] for row in unit)
        return -len(unit).bit_length(), hashlib.sha256(f"{seed} {name}".encode()).digest()

    totals = Counter(stratum(row) for unit in (placed, *units) for row in unit)
    owed: defaultdict[str, float] = defaultdict(float)
    for row in placed:
        owed[stratum(row)] += fraction - (row["split"] == TEST)
    for unit in sorted(units, key=turn):
        sizes = sorted(Counter(map(stratum, unit)).items())
        for name, size in sizes:
            owed[name] += fraction * size
        # The fall in the sum of squared errors of the shares, if the unit is tested.
        tested = sum((2 * owed[name] - size) * size / totals[name] for name, size in sizes) > 1e-9
        for row in unit:
            row["split"] = TEST if tested else TRAIN
            owed[stratum(row)] -= tested


def _report(images: list[Row], reporter: Reporter) -> None:
    tested = [row for row in images if row["split"] == TEST]
    trained = [row for row in images if row["split"] == TRAIN]
    ties = {tie for row in tested for tie in _ties(row)}
    if leaking := sum(not ties.isdisjoint(_ties(row)) for row in trained):
        reporter.note(
            f"Tied to a test image by bytes or group since the split was made, and so left out of "
            f"training: {counted(leaking, 'image')}"
        )
    sides = [{fold(row["label"]) for row in side if row["label"]} for side in (tested, trained)]
    if lopsided := sorted(sides[0] ^ sides[1]):
        reporter.note(f"Too few images or groups to be on both sides: {listing(lopsided)}")
