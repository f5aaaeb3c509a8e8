"""A scratch copy of a store, for a dry run. It reads the real files and writes its own."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from lexiscope.store.folder import StoreFolder


@contextmanager
def scratch_copy(real: StoreFolder) -> Iterator[StoreFolder]:
    snapshot = real.latest_or_empty()
    with tempfile.TemporaryDirectory(prefix="lexiscope-") as scratch:
        folder = StoreFolder(Path(scratch), is_scratch=True)
        folder.prepare()
        if real.patient_key_file.exists():
            shutil.copy(real.patient_key_file, folder.patient_key_file)
        if snapshot.number:
            files = tuple(replace(file, path=str(real.root / file.path)) for file in snapshot.files)
            text = replace(snapshot, files=files).to_json()
            folder.snapshot_path(snapshot.number).write_text(text, encoding="utf-8")
        yield folder
