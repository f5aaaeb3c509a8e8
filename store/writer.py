"""The one writer of a store, which holds its lock and commits its transactions."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from lexiscope.store.common import clock
from lexiscope.store.common.errors import LexiscopeError, UsageError
from lexiscope.store.common.reporting import SILENT, Reporter
from lexiscope.store.data_files import DataFile, crc_path
from lexiscope.store.folder import StoreFolder, flush
from lexiscope.store.lock import locked
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.migration import migrate


class Writer:
    """Holds the store's lock. Get one from `writing`."""

    def __init__(self, folder: StoreFolder, reporter: Reporter) -> None:
        self.folder = folder
        self.reporter = reporter
        self.snapshot = folder.latest_or_empty()

    @contextmanager
    def transaction(self, operation: str) -> Iterator[Transaction]:
        transaction = Transaction(self.folder, self.snapshot, self.reporter)
        try:
            migrate(transaction)
            yield transaction
            if transaction.snapshot != self.snapshot:
                self._commit(transaction.snapshot, operation)
            self.folder.patient_key_file.unlink(missing_ok=True)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise LexiscopeError(
                    f"the disk of {self.folder.root} is full; what was committed is safe, and "
                    "`lexiscope compact` may free some space"
                ) from error
            raise
        finally:
            # This also clears what a killed writer left.
            for leftover in self.folder.staging.iterdir():
                leftover.unlink()

    def _commit(self, draft: Snapshot, operation: str) -> None:
        number = self.snapshot.number + 1
        target = self.folder.snapshot_path(number)
        if max(self.folder.numbers(), default=0) >= number:
            raise LexiscopeError(
                f"another writer committed to {self.folder.root} in spite of the lock; "
                "its file system must support locks across machines"
            )
        snapshot = replace(
            draft,
            number=number,
            operation=operation,
            created_at=clock.now().isoformat(),
            files=tuple(self._move_into_place(file) for file in draft.files),
        )
        flush(self.folder.tables)
        staged = self.folder.staging / target.name
        staged.write_text(snapshot.to_json(), encoding="utf-8")
        flush(staged)
        try:
            staged.replace(target)  # the commit
        finally:
            # Ctrl-C may come just after it, and the job then goes on to save its work.
            self.snapshot = snapshot if target.exists() else self.snapshot
        flush(self.folder.snapshots)

    def _move_into_place(self, file: DataFile) -> DataFile:
        """Move a staged file to its permanent path."""
        if not file.path.startswith(self.folder.staging.name):
            return file
        staged = self.folder.root / file.path
        target = self.folder.tables / file.table / staged.name
        target.parent.mkdir(exist_ok=True)
        flush(staged)
        staged.replace(target)
        if crc_path(staged).exists():
            crc_path(staged).replace(crc_path(target))
        flush(target.parent)
        return replace(file, path=target.relative_to(self.folder.root).as_posix())


@contextmanager
def writing(folder: StoreFolder, reporter: Reporter = SILENT) -> Iterator[Writer]:
    """Take the store's lock, or say who has it."""
    if folder.shown is not None:
        raise UsageError("an old snapshot can only be read; leave out --snapshot")
    if held := getattr(folder.held, "writer", None):
        yield held
        return
    folder.prepare()
    with locked(folder, reporter):
        try:
            folder.held.writer = Writer(folder, reporter)
            yield folder.held.writer
        finally:
            folder.held.writer = None
