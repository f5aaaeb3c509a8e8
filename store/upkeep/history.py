"""A store's old snapshots: which are retained, and freeing the rest."""

import re
from collections.abc import Container, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise

import pyarrow as pa

from lexiscope.store.common import clock
from lexiscope.store.data_files import crc_path, damage_to
from lexiscope.store.folder import StoreFolder, flush
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import IMAGES

_DATA_FILE_NAME = re.compile(r"[0-9a-f]{32}\.(parquet|faiss)")


def history(folder: StoreFolder) -> list[Snapshot]:
    """All the snapshots, oldest first."""
    return [Snapshot.load(folder.root, folder.snapshot_path(n)) for n in folder.numbers()]


def combined(snapshots: list[Snapshot], without: Container[int] = ()) -> Snapshot:
    """The last snapshot, with the files of them all, oldest first. `without` leaves some out."""
    kept = (one for one in snapshots if one.number not in without)
    files = {file.path: file for one in kept for file in one.files}
    return replace(snapshots[-1], files=tuple(files.values()))


def past_catalogues(folder: StoreFolder, dataset: str, columns: list[str]) -> Iterator[pa.Table]:
    """Each version of a dataset's catalogue that can still be read, newest first."""
    past = combined(history(folder))
    for file in reversed(past.files_of(IMAGES, dataset)):
        if not damage_to(folder.root, file):
            yield past.read_files(IMAGES, [file], columns)


def expired(snapshots: list[Snapshot], keep_days: float) -> set[int]:
    """Time counts from when a snapshot was superseded, as a reader may have opened it then."""
    since, pinned = clock.now() - timedelta(days=keep_days), set(snapshots[-1].pins.values())
    return {
        old.number
        for old, new in pairwise(snapshots)
        if old.number not in pinned and datetime.fromisoformat(new.created_at) <= since
    }


def free(folder: StoreFolder, snapshots: list[Snapshot], ended: set[int]) -> int:
    """End snapshots, and delete the files that no other lists. Return their size.

    `snapshots` must be all that there are, and the caller must hold the lock.
    """
    for number in sorted(ended):
        folder.snapshot_path(number).unlink()
    flush(folder.snapshots)  # no snapshot may outlive its files
    needed = {file.path for file in combined(snapshots, without=ended).files}
    freed = 0
    # Files that a killed writer never committed go too.
    for path in [*folder.tables.glob("*/*"), *folder.staging.glob("*")]:
        if (
            _DATA_FILE_NAME.fullmatch(path.name)
            and path.relative_to(folder.root).as_posix() not in needed
        ):
            freed += path.stat().st_size
            crc_path(path).unlink(missing_ok=True)
            path.unlink()
    return freed
