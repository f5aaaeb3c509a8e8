"""Telling, with a `stat` for each file, that reading a source again would change nothing."""

from contextlib import suppress

import pyarrow.compute as pc

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.formats import image_endings
from lexiscope.jobs.images.loader import INPUT_COLUMNS, ImageInput, Loader
from lexiscope.jobs.ingest.catalogue.hashing import is_current
from lexiscope.jobs.ingest.image_files.trees import file_names
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.io import paths
from lexiscope.store import VERSION, tables
from lexiscope.store.runs import digest, save_step_state, step_state
from lexiscope.store.transaction import Transaction


class LastReading:
    """Make it before the source is read, so that a change during the reading shows next time."""

    def __init__(
        self, transaction: Transaction, dataset: str, source: str, options: SourceOptions
    ) -> None:
        self._transaction = transaction
        self._dataset = dataset
        self._source = source
        self._step = f"read {digest(dataset, source)}"
        self._outside = None
        with suppress(ImageFault, OSError):  # the reading meets the same fault, and reports it
            self._outside = None if paths.is_remote(source) else _all_but_images(source, options)

    def unchanged_images(self) -> int:
        """How many the source has, or 0 if anything may have changed."""
        snapshot = self._transaction.snapshot
        if not self._outside or step_state(snapshot, self._step) != self._state():
            return 0
        rows = snapshot.read(
            tables.IMAGES, self._dataset, ["source", "fingerprint", *INPUT_COLUMNS]
        )
        rows = rows.filter(pc.field("source") == self._source)
        return len(rows) if is_current(rows) else 0

    def save(self) -> None:
        """Only if every listed image is in the catalogue, whose fingerprints then watch them."""
        save_step_state(self._transaction, self._step, self._state())

    def _state(self) -> str:
        snapshot = self._transaction.snapshot
        own = (table for table in tables.BY_DATASET if table is not tables.PREDICTIONS)
        files = [file for table in own for file in snapshot.files_of(table, self._dataset)]
        files += snapshot.files_of(tables.REMOVALS)
        # This source may have to take the place of another that has gone.
        sources = snapshot.read(tables.SOURCES, self._dataset)["source"].to_pylist()
        gone = [
            other for other in sources if not paths.is_remote(other) and not paths.exists(other)
        ]
        return digest(self._outside, [file.sha256 for file in files], gone)


def _all_but_images(source: str, options: SourceOptions) -> str:
    names, others = [], [source]
    if paths.is_folder(source):
        names, endings = file_names(source), tuple(image_endings())
        others = [f"{source}/{name}" for name in names if not name.lower().endswith(endings)]
    others += [*options.concept_files, *options.metadata_files]
    with Loader() as loader:
        stamps = [loader.settled_fingerprint(ImageInput(path, (), 0)) for path in others]
    return digest(VERSION, options.given(), names, stamps)
