"""Keeping the catalogue's content keys true to the files."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.decoding.inputs import ImageFault, ImageInput
from lexiscope.jobs.decoding.pool import DecodeTask
from lexiscope.store.keys import assign_keys
from lexiscope.store.reporting import Reporter
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import IMAGE_KEYS, IMAGES
from lexiscope.store.writer import Transaction

IDENTITY_COLUMNS = ("fingerprint", "content_hash", "input_hash", "image_key")
_ROWS_AT_ONCE = 8192
_HASHING_THREADS = 4
_FILES_PER_HASHING_TASK = 32

# Fingerprint, content hash and input hash.
_Identity = tuple[str, str, str]


def iterate(rows: pa.Table, columns: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """The rows as tuples, without turning a whole catalogue into Python objects at once."""
    for batch in rows.select(columns).to_batches(_ROWS_AT_ONCE):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def decode_tasks(snapshot: Snapshot, dataset: str, image_ids: Sequence[str]) -> list[DecodeTask]:
    """For the very bytes that were catalogued, in the order asked for."""
    columns = ["image_id", "path", "masks", "margin", "input_hash"]
    rows = snapshot.read(IMAGES, dataset, columns).filter(pc.field("image_id").isin(image_ids))
    tasks = {
        image_id: DecodeTask(ImageInput(path, masks, margin), input_hash)
        for image_id, path, masks, margin, input_hash in iterate(rows, columns)
    }
    return [tasks[image_id] for image_id in image_ids]


def identify(
    transaction: Transaction, images: pa.Table, reporter: Reporter, suspect: Collection[str] = ()
) -> tuple[pa.Table, dict[int, ImageFault]]:
    """Hash and key the files whose fingerprint has changed, or whose path is `suspect`.

    Returns the rows brought up to date, and the faults of unreadable ones by position.
    Those keep the key that they had.
    """
    faults: dict[int, ImageFault] = {}
    stale: list[tuple[int, ImageInput]] = []
    rows = iterate(images, ["path", "masks", "margin", "fingerprint"])
    with reporter.progress("Checking files", len(images)) as advance:
        for position, (path, masks, margin, fingerprint) in enumerate(rows):
            image_input = ImageInput(path, masks, margin)
            try:
                if image_input.fingerprint() != fingerprint or path in suspect:
                    stale.append((position, image_input))
            except ImageFault as fault:
                faults[position] = fault.bare()
            advance(1)

    identities: dict[int, _Identity] = {}
    for position, outcome in _hash_all(stale, reporter):
        if isinstance(outcome, ImageFault):
            faults[position] = outcome
        else:
            identities[position] = outcome
    if not identities:
        return images, faults

    keys = assign_keys(transaction, IMAGE_KEYS, (identity[2] for identity in identities.values()))
    updates = {
        position: (*identity, keys[identity[2]]) for position, identity in identities.items()
    }
    return _with_identities(images, updates), faults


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
        images = images.set_column(
            images.column_names.index(name), field, pa.array(values, field.type)
        )
    return images


def _hash_all(
    stale: list[tuple[int, ImageInput]], reporter: Reporter
) -> Iterator[tuple[int, _Identity | ImageFault]]:
    step = _FILES_PER_HASHING_TASK
    chunks = (stale[start : start + step] for start in range(0, len(stale), step))
    with (
        reporter.progress("Hashing files", len(stale)) as advance,
        ThreadPoolExecutor(_HASHING_THREADS) as threads,
    ):
        for outcomes in threads.map(lambda chunk: [(at, _hash(i)) for at, i in chunk], chunks):
            yield from outcomes
            advance(len(outcomes))


def _hash(image_input: ImageInput) -> _Identity | ImageFault:
    try:
        # The fingerprint comes first, so that a write during the hashing shows next time.
        fingerprint = image_input.fingerprint()
        image_input.wait_until_settled()
        return (fingerprint, *image_input.hashes(image_input.read()))
    except ImageFault as fault:
        return fault.bare()
