"""The folder that is a store, and where things are in it."""

import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from lexiscope.store.common.errors import LexiscopeError, unknown
from lexiscope.store.common.options import PathLike
from lexiscope.store.snapshot import Snapshot, ended_message, snapshot_name

MARKER_NAME = "lexiscope-store.txt"
_MARKER_TEXT = "This folder is a Lexiscope store. Copy or move it whole; edit nothing in it.\n"


def store_root(path: PathLike | None, base: Path = Path()) -> Path:
    """The store that is named, else that of the environment, else the usual one in `base`."""
    return Path(path or os.environ.get("LEXISCOPE_STORE") or base / "lexiscope-store")


class StoreFolder:
    def __init__(
        self, root: Path, shown: int | str | None = None, *, copy_of: Path | None = None
    ) -> None:
        """`shown` is the number or pin of a snapshot to show in place of the newest."""
        self.shown = shown
        self.copy_of = copy_of  # the real store, if this is the scratch copy of a dry run
        self.is_scratch = copy_of is not None  # then nothing may be written elsewhere
        # The writer that this thread holds, which jobs inside a longer job share.
        self.held = threading.local()
        self.root = root.expanduser().resolve()
        self.snapshots = self.root / "snapshots"
        self.tables = self.root / "tables"
        self.staging = self.root / "staging"
        self.lock_file = self.root / "writer.lock"
        self.lease_file = self.root / "writer.lease"
        self.holder_file = self.root / "writer.txt"
        self.patient_key_file = self.root / "patient.key"  # where format 2 kept it
        self._marker = self.root / MARKER_NAME

    def __reduce__(self) -> tuple[type[Self], tuple[Path, int | str | None]]:
        """A copy, as scikit-learn makes of an estimator's store, holds no writer."""
        return type(self), (self.root, self.shown)

    def snapshot_path(self, number: int) -> Path:
        return self.root / snapshot_name(number)

    def latest(self) -> Snapshot:
        """The snapshot to read. Reading takes no lock and writes nothing."""
        return self._newest() if self.shown is None else self.find(self.shown)

    def find(self, name: int | str) -> Snapshot:
        """The snapshot with this number or pin."""
        newest = self._newest()
        if not str(name).isdecimal() and name not in newest.pins:
            raise unknown("pin", str(name), newest.pins, hint="run `lexiscope pin`")
        number = newest.pins.get(str(name)) or int(name)
        if not 0 < number <= newest.number:
            raise LexiscopeError(f"there is no snapshot {number}; the newest is {newest.number}")
        try:
            return Snapshot.load(self.root, self.snapshot_path(number))
        except FileNotFoundError:
            raise LexiscopeError(ended_message(number)) from None

    def _newest(self) -> Snapshot:
        snapshot = self.latest_or_empty()
        if not snapshot.number:
            raise LexiscopeError(
                f"there is no store at {self.root}; `lexiscope add` starts one, and --store "
                "or LEXISCOPE_STORE names another"
            )
        return snapshot

    def latest_or_empty(self) -> Snapshot:
        while numbers := self.numbers():
            try:
                return Snapshot.load(self.root, self.snapshot_path(numbers[-1]))
            except FileNotFoundError:
                if self.numbers() == numbers:  # else a compaction has just replaced it
                    raise
        return Snapshot(self.root)

    def numbers(self) -> list[int]:
        """The numbers of the snapshots, in order."""
        # Not glob: it takes an unreadable folder for an empty one.
        names = os.listdir(self.snapshots) if self.snapshots.is_dir() else ()  # noqa: PTH208
        return sorted(int(name[:-5]) for name in names if re.fullmatch(r"\d{10}\.json", name))

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def prepare(self) -> None:
        """Make the folder a store, unless that would take over someone else's subfolders."""
        folders = (self.snapshots, self.tables, self.staging)
        if not self._marker.exists():
            taken = [folder.name for folder in folders if folder.exists()]
            if taken and not self.latest_or_empty().number:
                raise LexiscopeError(
                    f"{self.root} is not a Lexiscope store, and already has a {taken[0]!r} "
                    "folder; choose another folder for the store"
                )
            self.root.mkdir(parents=True, exist_ok=True)
            self._marker.write_text(_MARKER_TEXT, encoding="utf-8")
        for folder in folders:
            folder.mkdir(exist_ok=True)


def flush(path: Path) -> None:
    """Force a file, or a folder's entries, to disk, so that a commit survives a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def scratch_copy(real: StoreFolder) -> Iterator[StoreFolder]:
    """A store for a dry run. It reads the real files, and writes only files of its own."""
    snapshot = real.latest_or_empty()
    with tempfile.TemporaryDirectory(prefix="lexiscope-") as scratch:
        folder = StoreFolder(Path(scratch), copy_of=real.root)
        folder.prepare()
        for key in real.root.glob("*.key"):
            shutil.copy(key, folder.root)
        if snapshot.number:
            files = tuple(replace(file, path=str(real.root / file.path)) for file in snapshot.files)
            text = replace(snapshot, files=files).to_json()
            folder.snapshot_path(snapshot.number).write_text(text, encoding="utf-8")
        yield folder
