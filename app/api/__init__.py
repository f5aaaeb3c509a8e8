"""The Python API. The command line is a thin layer over it.

Each verb imports its own machinery, so that a quick query does not pay for the rest.
"""

import os
from pathlib import Path

import pyarrow as pa

from lexiscope.api.analyses import Analyses
from lexiscope.api.jobs import Jobs
from lexiscope.api.tables import Tables
from lexiscope.api.upkeep import Upkeep
from lexiscope.arguments import PathLike
from lexiscope.render.console import ConsoleReporter
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder

_VARIABLE, _USUAL_NAME = "LEXISCOPE_STORE", "lexiscope-store"


class Lexiscope(Jobs, Tables, Analyses, Upkeep):
    """A store. Each call sees one snapshot, and every verb returns an Arrow table."""

    def __init__(
        self, path: PathLike | None, *, snapshot: int | str | None = None, quiet: bool = False
    ) -> None:
        self._is_named = bool(path)
        folder = StoreFolder(Path(path or os.environ.get(_VARIABLE) or _USUAL_NAME), snapshot)
        super().__init__(folder, Reporter() if quiet else ConsoleReporter())

    def __repr__(self) -> str:
        shown = self._folder.shown
        return (
            f"lexiscope.open({str(self.path)!r}{'' if shown is None else f', snapshot={shown!r}'})"
        )

    def run(self, config: PathLike = "lexiscope.toml", *, dry_run: bool = False) -> pa.Table:
        """Bring all that the file declares up to date. A failed step is a row, and raises nothing.

        If this store was opened with no path, it is the file's store from here on.
        """
        from lexiscope.nightly.config import read_config
        from lexiscope.nightly.running import rehearse, run

        path = Path(config).expanduser().absolute()
        declared = read_config(path)
        if not self._is_named:
            root = declared.store or os.environ.get(_VARIABLE) or path.parent / _USUAL_NAME
            self._folder = StoreFolder(Path(root), self._folder.shown)
        if dry_run:
            return rehearse(self._folder, declared, self._on, self._reporter)
        return run(self._folder, path, declared, self._on, self._reporter)

    def _on(self, folder: StoreFolder) -> "Lexiscope":
        store = Lexiscope(folder.root)
        store._folder, store._reporter = folder, self._reporter
        return store
