"""What a prediction or report is made from, so that a run can tell whether it is up to date."""

from pathlib import Path

from lexiscope.nightly.config import Entry
from lexiscope.store import VERSION
from lexiscope.store.common.files import hash_file
from lexiscope.store.predictions import count_predictions
from lexiscope.store.runs import analysis_inputs, digest
from lexiscope.store.snapshot import Snapshot


def inputs_of(snapshot: Snapshot, entry: Entry) -> str:
    """Compaction and other datasets do not change this hash."""
    options = entry.options
    read = (path for option, path in entry.verb.files(options) if option.name != "output")
    files = [_file_hash(path) for path in read if Path(path).is_file()]
    return digest(VERSION, entry.given, files, *analysis_inputs(snapshot, datasets_of(entry)))


def products_of(snapshot: Snapshot, entry: Entry) -> str:
    """A hash of its output file, and of how many predictions it has stored."""
    stored = count_predictions(snapshot, entry.options.dataset, entry.given.get("method"))
    return digest(_file_hash(str(entry.output)), stored)


def datasets_of(entry: Entry) -> list[str]:
    return [entry.given[key] for key in ("dataset", "test_dataset") if key in entry.given]


def _file_hash(path: str) -> str | None:
    return hash_file(Path(path)) if Path(path).is_file() else None
