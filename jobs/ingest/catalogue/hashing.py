"""Hashing the files that have changed, so that each row's content key matches its files."""

import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.images.faults import MAX_FRAMES, ImageFault
from lexiscope.jobs.images.loader import (
    INPUT_COLUMNS,
    ImageInput,
    Loader,
    in_chunks,
    is_plainly_unchanged,
)
from lexiscope.jobs.images.tasks import ROWS_PER_BATCH, iterate
from lexiscope.jobs.ingest.catalogue.rows import Flags, input_files, where, with_column
from lexiscope.jobs.io.paths import S3_PREFIX
from lexiscope.store.common.reporting import Advance, Reporter
from lexiscope.store.tables import IMAGE_KEYS, NO_FILE
from lexiscope.store.transaction import Transaction
from lexiscope.store.vectors import key_column

IDENTITY_COLUMNS = ("fingerprint", "content_hash", "input_hash", "image_key")
_HASHING_THREADS = 4
_FILES_PER_HASHING_TASK = 32
_TASKS_AT_ONCE = 256
# Where a file takes less, threads mostly wait for one another, and are slower than one.
_QUICK_SECONDS = 1e-4

# Fingerprint, content hash and input hash.
_Outcome = tuple[str, str, str] | ImageFault


def identify(
    transaction: Transaction, images: pa.Table, reporter: Reporter, suspect: Collection[str] = ()
) -> tuple[pa.Table, dict[int, ImageFault]]:
    """Hash and key the files whose fingerprint has changed, or whose path is `suspect`.

    Returns the rows brought up to date, and the faults of unreadable ones by position.
    Unreadable rows keep their old key.
    """
    faults, is_stale = {}, np.zeros(len(images), bool)
    with Loader() as loader:
        with reporter.progress("Checking files", len(images)) as advance:
            for position, fault in _changed(images, suspect, loader, advance):
                if fault:
                    faults[position] = fault
                else:
                    is_stale[position] = True
        hashed = []
        for outcomes in _hash_all(images, is_stale, loader, reporter):
            faults |= {at: fault for at, fault in outcomes if isinstance(fault, ImageFault)}
            if rows := [row for at, row in outcomes if at not in faults]:
                hashed.append(pa.table(list(zip(*rows, strict=True)), IDENTITY_COLUMNS[:3]))
    if not hashed:
        return images, faults
    is_stale[list(faults)] = False
    return with_keys(transaction, images, is_stale, pa.concat_tables(hashed)), faults


def missing_files(images: pa.Table, reporter: Reporter) -> dict[int, ImageFault]:
    """Those faults of `identify` that show without reading a file."""
    with Loader() as loader, reporter.progress("Checking files", len(images)) as advance:
        images = with_column(images, "fingerprint", images["fingerprint"].fill_null(""))
        changed = _changed(images, (), loader, advance)
        return {at: fault for at, fault in changed if fault}


def is_current(images: pa.Table, reporter: Reporter) -> bool:
    """Whether every row's files still have its fingerprint."""
    with Loader() as loader, reporter.progress("Checking files", len(images)) as advance:
        return next(_changed(images, (), loader, advance), None) is None


def _changed(
    images: pa.Table, suspect: Collection[str], loader: Loader, advance: Advance
) -> Iterator[tuple[int, ImageFault | None]]:
    """The position of each row whose files have changed, with its fault if it has one.

    The files of a row with no fingerprint are not looked at, as hashing will do that.
    """
    loader.prefetch_stamps(_remote_files(images))
    for first in range(0, len(images), ROWS_PER_BATCH):
        rows = images.slice(first, ROWS_PER_BATCH)
        # One `stat` is enough for an unchanged file that has no mask and the usual display.
        is_plain = pc.equal(pc.list_value_length(rows["masks"]), 0)
        for name in ("window", "orientation"):
            is_plain = pc.and_(is_plain, rows[name].is_null())
        is_plain = pc.and_not(is_plain, rows["pad"].fill_null(False)).to_pylist()
        fingerprints = rows["fingerprint"].to_pylist()
        yield from ((first + at, None) for at, known in enumerate(fingerprints) if known is None)
        candidates = enumerate(zip(rows["path"].to_pylist(), fingerprints, is_plain, strict=True))
        positions = [
            at
            for at, (path, fingerprint, plain) in candidates
            if fingerprint not in (None, NO_FILE)
            and not (
                plain
                and fingerprint
                and path not in suspect
                and is_plainly_unchanged(path, fingerprint)
            )
        ]
        chosen = rows.select(INPUT_COLUMNS).take(pa.array(positions, pa.int64()))
        for at, fields in zip(positions, iterate(chosen, INPUT_COLUMNS), strict=True):
            image = ImageInput(*fields)
            try:
                if loader.fingerprint(image) != fingerprints[at] or image.path in suspect:
                    yield first + at, None
            except ImageFault as fault:
                yield first + at, fault.without_traceback()
        advance(len(rows))


def with_known_identities(images: pa.Table, earlier: pa.Table) -> pa.Table:
    """Give the rows that have no fingerprint what is known of the same files."""
    is_new = np.asarray(images["fingerprint"].is_null())
    if not len(earlier) or not is_new.any():
        return images
    has_file = pc.not_equal(earlier["fingerprint"].fill_null(""), NO_FILE)
    earlier = where(earlier.select([*INPUT_COLUMNS, *IDENTITY_COLUMNS]), has_file)
    positions = pc.index_in(input_files(images), input_files(earlier)).filter(is_new)
    return _with_identities(images, is_new, earlier.select(IDENTITY_COLUMNS).take(positions))


def with_keys(
    transaction: Transaction, images: pa.Table, chosen: Flags, identities: pa.Table
) -> pa.Table:
    """Give the chosen rows these fingerprints and hashes, and the keys that go with them."""
    if not len(identities):
        return images
    pa.default_memory_pool().release_unused()  # `add` is at its largest here
    keys = key_column(transaction, IMAGE_KEYS, identities["input_hash"])
    return _with_identities(images, chosen, identities.append_column("image_key", keys))


def without_identities(images: pa.Table, positions: Collection[int]) -> pa.Table:
    chosen = np.zeros(len(images), bool)
    chosen[list(positions)] = True
    blanks = {name: pa.nulls(len(positions), images[name].type) for name in IDENTITY_COLUMNS}
    return _with_identities(images, chosen, pa.table(blanks))


def _with_identities(images: pa.Table, chosen: Flags, identities: pa.Table) -> pa.Table:
    """`identities` has a row for each chosen one."""
    for name in identities.column_names if len(identities) else ():
        values = identities[name]
        if len(values) < len(images):
            values = pc.replace_with_mask(images[name], chosen, values.combine_chunks())
        images = with_column(images, name, values)
    return images


def _remote_files(images: pa.Table) -> Iterator[str]:
    for rows in images.select(["path", "masks", "fingerprint"]).to_batches(ROWS_PER_BATCH):
        rows = rows.filter(pc.not_equal(rows["fingerprint"].fill_null(""), NO_FILE))
        for column in (rows["path"], pc.list_flatten(rows["masks"])):
            yield from column.filter(pc.starts_with(column, S3_PREFIX)).to_pylist()


def _hash_all(
    images: pa.Table, chosen: Flags, loader: Loader, reporter: Reporter
) -> Iterator[list[tuple[int, _Outcome]]]:
    """By position, some thousands at a time."""
    rows = iterate(where(images.select(INPUT_COLUMNS), chosen), INPUT_COLUMNS)
    stale = zip(map(int, np.flatnonzero(chosen)), map(ImageInput._make, rows), strict=True)
    chunks = in_chunks(stale, lambda row: row[1], _FILES_PER_HASHING_TASK, MAX_FRAMES)

    def hash_chunk(chunk: list[tuple[int, ImageInput]]) -> list[tuple[int, _Outcome]]:
        return [(position, _hash(image, loader)) for position, image in chunk]

    with (
        reporter.progress("Hashing files", int(chosen.sum())) as advance,
        ThreadPoolExecutor(_HASHING_THREADS) as threads,
    ):
        while some := list(islice(chunks, _TASKS_AT_ONCE)):
            started = time.perf_counter()
            outcomes = hash_chunk(some[0])
            advance(len(outcomes))
            is_quick = time.perf_counter() - started < _QUICK_SECONDS * len(outcomes)
            for done in (map if is_quick else threads.map)(hash_chunk, some[1:]):
                outcomes += done
                advance(len(done))
            yield outcomes


def _hash(image: ImageInput, loader: Loader) -> _Outcome:
    try:
        # The fingerprint comes first, so that a write during the hashing shows next time.
        fingerprint = loader.settled_fingerprint(image)
        digests = loader.load(image).digests
        return fingerprint, digests[0], image.input_hash(digests)
    except ImageFault as fault:
        return fault.without_traceback()
