"""The lock that gives a store one writer. It ends with the process, however that ends."""

import errno
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import filelock

from lexiscope.store.common import clock
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder

# Longer than a network file system may go on showing a file's old time.
LEASE_SECONDS = 90.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(folder: StoreFolder, reporter: Reporter) -> Iterator[None]:
    folder.holder_file.touch()
    try:
        lock = _acquire(folder, reporter)
    except filelock.Timeout:
        raise LexiscopeError(
            f"{_holder(folder)} is writing to the store at {folder.root}"
        ) from None
    try:
        since = clock.now().astimezone().isoformat(" ", "seconds")
        with suppress(OSError):  # on a full disk, `compact` must still get in
            holder = f"process {os.getpid()} on {platform.node()} (since {since})"
            folder.holder_file.write_text(holder, encoding="utf-8")
        yield
    finally:
        lock.release()


def _acquire(folder: StoreFolder, reporter: Reporter) -> filelock.BaseFileLock:
    lock = filelock.FileLock(folder.lock_file, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
        return lock
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
    # As on Lustre. A killed job no longer renews its lease, and the next job takes it over.
    lease = filelock.SoftFileLease(folder.lease_file, lease_duration=LEASE_SECONDS)
    try:
        lease.acquire(timeout=LEASE_SECONDS / 90)
    except filelock.Timeout:
        reporter.note(
            f"Waiting {LEASE_SECONDS:.0f} s to see whether {_holder(folder)} is still running"
        )
        lease.acquire(timeout=1.1 * LEASE_SECONDS)
    return lease


def _holder(folder: StoreFolder) -> str:
    return folder.holder_file.read_text(encoding="utf-8") or "another process"
