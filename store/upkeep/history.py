"""A store's old snapshots: which are retained, and freeing the rest."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import pairwise

from lexiscope.store.common import clock
from lexiscope.store.data_files import crc_path
from lexiscope.store.folder import StoreFolder, flush
from lexiscope.store.snapshot import Snapshot

KEEP_DAYS = 7.0
MAX_KEEP_DAYS = 36_500
_OUR_FILE = re.compile(r"[0-9a-f]{32}\.parquet")


def history(folder: StoreFolder) -> list[Snapshot]:
    """Oldest first."""
    return [Snapshot.load(folder.root, folder.snapshot_path(n)) for n in folder.numbers()]


def expired(snapshots: list[Snapshot], keep_days: float) -> set[int]:
    """Time counts from when a snapshot was superseded, as a reader may have opened it then."""
    since, pinned = clock.now() - timedelta(days=keep_days), set(snapshots[-1].pins.values())
    return {
        old.number
        for old, new in pairwise(snapshots)
        if old.number not in pinned and datetime.fromisoformat(new.created_at) <= since
    }


def free(folder: StoreFolder, snapshots: list[Snapshot], ended: Iterable[int]) -> int:
    """End snapshots, and delete the files that no other lists. Returns their bytes.

    `snapshots` must be all that there are, and the caller must hold the lock.
    """
    ended = set(ended)
    for number in sorted(ended):
        folder.snapshot_path(number).unlink()
    flush(folder.snapshots)  # no snapshot may outlive its files
    needed = {file.path for one in snapshots if one.number not in ended for file in one.files}
    freed = 0
    # Files that a killed writer never committed go too.
    for path in [*folder.tables.glob("*/*.parquet"), *folder.staging.glob("*.parquet")]:
        if (
            _OUR_FILE.fullmatch(path.name)
            and path.relative_to(folder.root).as_posix() not in needed
        ):
            freed += path.stat().st_size
            crc_path(path).unlink(missing_ok=True)
            path.unlink()
    return freed
