"""Skipping a source that has not changed since the last `add`, with one `stat` for each file."""

import posixpath
from contextlib import suppress

import pyarrow.compute as pc

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.formats import image_endings
from lexiscope.jobs.images.loader import INPUT_COLUMNS, ImageInput, Loader
from lexiscope.jobs.ingest.catalogue.hashing import is_current
from lexiscope.jobs.ingest.catalogue.rows import where
from lexiscope.jobs.ingest.image_files.contents import file_names
from lexiscope.jobs.ingest.options import SourceOptions
from lexiscope.jobs.io import paths, storage
from lexiscope.store import VERSION
from lexiscope.store.catalogue import catalogue_checksums, read_images, read_sources
from lexiscope.store.runs import digest, save_step_state, step_state
from lexiscope.store.transaction import Transaction

# Raise it when unchanged files may give other labels, splits or groups.
_READING_VERSION = 3


class SourceState:
    """Make it before the source is read, so that a change during the reading shows next time."""

    def __init__(
        self, transaction: Transaction, dataset: str, source: str, options: SourceOptions
    ) -> None:
        self._transaction = transaction
        self._dataset = dataset
        self._source = source
        self._step = f"read {digest(dataset, source)}"
        self._files_digest = None
        with suppress(ImageFault, OSError):  # reading the source reports the same fault
            if not any(map(paths.is_remote, (source, *options.mask_folders))):
                self._files_digest = _digest_files(source, options)

    def unchanged_images(self) -> int:
        """How many the source has, or 0 if anything may have changed."""
        snapshot = self._transaction.snapshot
        if not self._files_digest or step_state(snapshot, self._step) != self._state():
            return 0
        rows = read_images(snapshot, self._dataset, ["source", "fingerprint", *INPUT_COLUMNS])
        rows = where(rows, pc.equal(rows["source"], self._source))
        return len(rows) if is_current(rows, self._transaction.reporter) else 0

    def save(self) -> None:
        """Call it only if every image is in the catalogue, so that each has a fingerprint."""
        save_step_state(self._transaction, self._step, self._state())

    def _state(self) -> str:
        snapshot = self._transaction.snapshot
        sources = (row["source"] for row in read_sources(snapshot, self._dataset))
        # This source may have to replace another that no longer exists.
        gone = [path for path in sources if not paths.is_remote(path) and not paths.exists(path)]
        return digest(self._files_digest, catalogue_checksums(snapshot, self._dataset), gone)


def _digest_files(source: str, options: SourceOptions) -> str:
    """Covers the options, the names of all files, and the stamps of those that are not images."""
    if options.read_as == "yolo" and not paths.is_folder(source):
        source = posixpath.dirname(source)  # its boxes are in the files around it
    names: list[str] = []
    others, endings = [], tuple(image_endings())
    for top in (source, *options.mask_folders):
        if storage.is_folder(top):
            names += (inside := file_names(top))
            others += [f"{top}/{name}" for name in inside if not name.lower().endswith(endings)]
        else:  # one stamp covers all that is in an archive
            others.append(top)
    others += [*options.label_files, *options.concept_files, *options.metadata_files]
    others += options.split_files.values()
    with Loader() as loader:
        stamps = [loader.settled_fingerprint(ImageInput(path, (), 0)) for path in others]
    return digest(VERSION, _READING_VERSION, options.given(), names, stamps)
