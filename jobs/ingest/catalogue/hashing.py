"""Hashing the files that have changed, so that each row's content key matches its files."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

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
from lexiscope.jobs.io.paths import S3_PREFIX
from lexiscope.store.common.reporting import Advance, Reporter
from lexiscope.store.tables import IMAGE_KEYS, IMAGES, NO_FILE
from lexiscope.store.transaction import Transaction
from lexiscope.store.vectors import assign_keys

IDENTITY_COLUMNS = ("fingerprint", "content_hash", "input_hash", "image_key")
_HASHING_THREADS = 4
_FILES_PER_HASHING_TASK = 32

# Fingerprint, content hash and input hash.
Identity = tuple[str, str, str]


def identify(
    transaction: Transaction, images: pa.Table, reporter: Reporter, suspect: Collection[str] = ()
) -> tuple[pa.Table, dict[int, ImageFault]]:
    """Hash and key the files whose fingerprint has changed, or whose path is `suspect`.

    Returns the rows brought up to date, and the faults of unreadable ones by position.
    Unreadable rows keep their old key.
    """
    identities: dict[int, Identity] = {}
    with Loader() as loader:
        with reporter.progress("Checking files", len(images)) as advance:
            changed = dict(_changed(images, suspect, loader, advance))
        faults = {at: fault for at, fault in changed.items() if isinstance(fault, ImageFault)}
        stale = [(at, image) for at, image in changed.items() if isinstance(image, ImageInput)]
        for position, outcome in _hash_all(stale, loader, reporter):
            if isinstance(outcome, ImageFault):
                faults[position] = outcome
            else:
                identities[position] = outcome
    return with_keys(transaction, images, identities), faults


def missing_files(images: pa.Table, reporter: Reporter) -> dict[int, ImageFault]:
    """Those faults of `identify` that show without reading a file."""
    with Loader() as loader, reporter.progress("Checking files", len(images)) as advance:
        column = images.column_names.index("fingerprint")
        images = images.set_column(column, "fingerprint", images["fingerprint"].fill_null(""))
        changed = _changed(images, (), loader, advance)
        return {at: fault for at, fault in changed if isinstance(fault, ImageFault)}


def is_current(images: pa.Table) -> bool:
    """Whether every row's files still have its fingerprint."""
    with Loader() as loader:
        return next(_changed(images, (), loader, lambda _: None), None) is None


def _changed(
    images: pa.Table, suspect: Collection[str], loader: Loader, advance: Advance
) -> Iterator[tuple[int, ImageInput | ImageFault]]:
    """The position of each row whose files have changed, with its input or else its fault.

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
        candidates = enumerate(zip(rows["path"].to_pylist(), fingerprints, is_plain, strict=True))
        positions = [
            at
            for at, (path, fingerprint, plain) in candidates
            if fingerprint != NO_FILE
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
                is_new = fingerprints[at] is None
                if is_new or loader.fingerprint(image) != fingerprints[at] or image.path in suspect:
                    yield first + at, image
            except ImageFault as fault:
                yield first + at, fault.without_traceback()
        advance(len(rows))


def with_keys(
    transaction: Transaction, images: pa.Table, identities: dict[int, Identity]
) -> pa.Table:
    """Give the rows at these positions their identities, and the keys that go with them."""
    if not identities:
        return images
    keys = assign_keys(transaction, IMAGE_KEYS, (identity[2] for identity in identities.values()))
    updates = {at: (*identity, keys[identity[2]]) for at, identity in identities.items()}
    return _with_identities(images, updates)


def without_identities(images: pa.Table, positions: Collection[int]) -> pa.Table:
    blank = (None,) * len(IDENTITY_COLUMNS)
    return _with_identities(images, dict.fromkeys(positions, blank)) if positions else images


def _with_identities(images: pa.Table, updates: dict[int, tuple[Any, ...]]) -> pa.Table:
    """Set the `IDENTITY_COLUMNS` of the rows at the given positions."""
    for index, name in enumerate(IDENTITY_COLUMNS):
        values = images[name].to_pylist()
        for position, identity in updates.items():
            values[position] = identity[index]
        field = IMAGES.schema.field(name)
        column = pa.array(values, field.type)
        images = images.set_column(images.column_names.index(name), field, column)
    return images


def _remote_files(images: pa.Table) -> list[str]:
    images = images.filter(pc.coalesce(pc.field("fingerprint"), "") != NO_FILE)
    return [
        path
        for column in (images["path"], pc.list_flatten(images["masks"]))
        for path in column.filter(pc.starts_with(column, S3_PREFIX)).to_pylist()
    ]


def _hash_all(
    stale: list[tuple[int, ImageInput]], loader: Loader, reporter: Reporter
) -> Iterator[tuple[int, Identity | ImageFault]]:
    chunks = in_chunks(stale, lambda row: row[1], _FILES_PER_HASHING_TASK, MAX_FRAMES)

    def hash_chunk(chunk: list[tuple[int, ImageInput]]) -> list[tuple[int, Identity | ImageFault]]:
        return [(position, _hash(image, loader)) for position, image in chunk]

    with (
        reporter.progress("Hashing files", len(stale)) as advance,
        ThreadPoolExecutor(_HASHING_THREADS) as threads,
    ):
        for outcomes in threads.map(hash_chunk, chunks):
            yield from outcomes
            advance(len(outcomes))


def _hash(image: ImageInput, loader: Loader) -> Identity | ImageFault:
    try:
        # The fingerprint comes first, so that a write during the hashing shows next time.
        fingerprint = loader.settled_fingerprint(image)
        digests = loader.load(image).digests
        return fingerprint, digests[0], image.input_hash(digests)
    except ImageFault as fault:
        return fault.without_traceback()
