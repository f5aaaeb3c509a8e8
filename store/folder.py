"""The folder that is a store, and where things lie in it."""

import os
import secrets
import shutil
from pathlib import Path

from lexiscope.store.errors import LexiscopeError
from lexiscope.store.snapshot import Snapshot

MARKER_NAME = "lexiscope-store.txt"
_MARKER_TEXT = "This folder is a Lexiscope store. Copy or move it whole; edit nothing in it.\n"


class StoreFolder:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.snapshots = self.root / "snapshots"
        self.tables = self.root / "tables"
        self.staging = self.root / "staging"
        self.lock_file = self.root / "writer.lock"
        self.holder_file = self.root / "writer.txt"
        self.patient_key_file = self.root / "patient.key"
        self._marker = self.root / MARKER_NAME

    def snapshot_path(self, number: int) -> Path:
        return self.snapshots / f"{number:010d}.json"

    def latest(self) -> Snapshot:
        """The newest snapshot. Reading takes no lock and writes nothing."""
        snapshot = self.latest_or_empty()
        if not snapshot.number:
            raise LexiscopeError(
                f"there is no store at {self.root}; `lexiscope add` starts one, and --store "
                "or LEXISCOPE_STORE names another"
            )
        return snapshot

    def latest_or_empty(self) -> Snapshot:
        # Not glob: it takes an unreadable folder for an empty one.
        paths = self.snapshots.iterdir() if self.snapshots.is_dir() else ()
        numbers = [int(p.stem) for p in paths if p.suffix == ".json" and p.stem.isdecimal()]
        if not numbers:
            return Snapshot(self.root)
        return Snapshot.load(self.root, self.snapshot_path(max(numbers)))

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def patient_key(self) -> bytes:
        """The secret that keys the hashes of patient ids. Only the writer may ask for it."""
        if not self.patient_key_file.exists():
            staged = self.staging / self.patient_key_file.name
            staged.touch(0o600)
            with staged.open("w", encoding="ascii") as file:
                print(secrets.token_hex(32), file=file, flush=True)
                os.fsync(file.fileno())
            staged.replace(self.patient_key_file)
        return self.patient_key_file.read_bytes().strip()

    def prepare(self) -> None:
        """Make the folder a store, unless that would take over someone else's subfolders."""
        folders = (self.snapshots, self.tables, self.staging)
        if not self._marker.exists():
            taken = [folder.name for folder in folders if folder.exists()]
            if taken and not self.latest_or_empty().number:
                raise LexiscopeError(
                    f"{self.root} is not a Lexiscope store, and already has a {taken[0]!r} "
                    "folder; name another place for the store"
                )
            self.root.mkdir(parents=True, exist_ok=True)
            self._marker.write_text(_MARKER_TEXT, encoding="utf-8")
        for folder in folders:
            folder.mkdir(exist_ok=True)
