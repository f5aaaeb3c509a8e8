"""The file system through which DuckDB reads a snapshot, as it checks no checksum itself."""

from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem

from lexiscope.store.integrity import CheckedFile, damage_message
from lexiscope.store.snapshot import DataFile, Snapshot

_PROTOCOL = "lexiscope"
_NEVER_CHANGED = datetime(2000, 1, 1, tzinfo=UTC)


def checked_url(file: DataFile) -> str:
    return f"{_PROTOCOL}://{file.path.rpartition('/')[2]}"


class CheckedFiles(AbstractFileSystem):  # type: ignore[misc]
    protocol = _PROTOCOL
    cachable = False

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self._root = snapshot.root
        self._files = {self._strip_protocol(checked_url(file)): file for file in snapshot.files}

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        name = self._strip_protocol(path)
        return {"name": name, "size": self._files[name].size, "type": "file"}

    def modified(self, path: str) -> datetime:
        return _NEVER_CHANGED

    def open(self, path: str, *_: Any, **__: Any) -> CheckedFile:
        return _NamedInErrors(self._root, self._files[self._strip_protocol(path)])


class _NamedInErrors(CheckedFile):
    def read(self, size: int = -1) -> bytes:
        try:
            return super().read(size)
        except OSError as error:
            raise OSError(damage_message(self._path, error)) from None
