"""A store's old snapshots: which are retained, and freeing the rest."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise

import pyarrow as pa

from lexiscope.store.common import clock
from lexiscope.store.data_files import DataFile, crc_path, damage_to
from lexiscope.store.folder import StoreFolder, flush
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import IMAGES

_DATA_FILE_NAME = re.compile(r"[0-9a-f]{32}\.parquet")


def history(folder: StoreFolder) -> list[Snapshot]:
    """All the snapshots, oldest first."""
    return [Snapshot.load(folder.root, folder.snapshot_path(n)) for n in folder.numbers()]


def past_catalogues(folder: StoreFolder, dataset: str, columns: list[str]) -> Iterator[pa.Table]:
    """Each version of a dataset's catalogue that can still be read, newest first."""
    snapshots = history(folder)
    for file in reversed(catalogue_files(snapshots)[dataset]):
        if not damage_to(folder.root, file):
            yield snapshots[-1].read_files(IMAGES, [file], columns)


def catalogue_files(snapshots: list[Snapshot]) -> dict[str | None, list[DataFile]]:
    """Each version of each dataset's catalogue, oldest first."""
    files = {file.path: file for snapshot in snapshots for file in snapshot.files_of(IMAGES)}
    by_dataset = defaultdict(list)
    for file in files.values():
        by_dataset[file.partition].append(file)
    return by_dataset


def expired(snapshots: list[Snapshot], keep_days: float) -> set[int]:
    """Time counts from when a snapshot was superseded, as a reader may have opened it then."""
    since, pinned = clock.now() - timedelta(days=keep_days), set(snapshots[-1].pins.values())
    return {
        old.number
        for old, new in pairwise(snapshots)
        if old.number not in pinned and datetime.fromisoformat(new.created_at) <= since
    }


def bytes_to_free(snapshots: list[Snapshot], ended: set[int]) -> int:
    """The size of the files that only these snapshots list."""
    needed = _needed_paths(snapshots, ended)
    sizes = {file.path: file.size for snapshot in snapshots for file in snapshot.files}
    return sum(size for path, size in sizes.items() if path not in needed)


def free(folder: StoreFolder, snapshots: list[Snapshot], ended: set[int]) -> int:
    """End snapshots, and delete the files that no other lists. Return their size.

    `snapshots` must be all that there are, and the caller must hold the lock.
    """
    for number in sorted(ended):
        folder.snapshot_path(number).unlink()
    flush(folder.snapshots)  # no snapshot may outlive its files
    needed = _needed_paths(snapshots, ended)
    freed = 0
    # Files that a killed writer never committed go too.
    for path in [*folder.tables.glob("*/*.parquet"), *folder.staging.glob("*.parquet")]:
        if (
            _DATA_FILE_NAME.fullmatch(path.name)
            and path.relative_to(folder.root).as_posix() not in needed
        ):
            freed += path.stat().st_size
            crc_path(path).unlink(missing_ok=True)
            path.unlink()
    return freed


def _needed_paths(snapshots: list[Snapshot], ended: set[int]) -> set[str]:
    return {file.path for one in snapshots if one.number not in ended for file in one.files}
