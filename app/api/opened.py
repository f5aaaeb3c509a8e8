"""What every verb has at hand."""

from pathlib import Path

from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder


class OpenedStore:
    def __init__(self, folder: StoreFolder, reporter: Reporter) -> None:
        self._folder = folder
        self._reporter = reporter

    @property
    def path(self) -> Path:
        return self._folder.root
