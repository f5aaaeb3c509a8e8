"""What a prediction or report is made from, so that a run can tell whether it is up to date."""

from pathlib import Path

import pyarrow.compute as pc

from lexiscope.nightly.config import Entry
from lexiscope.store import VERSION, tables
from lexiscope.store.catalogue import with_copies
from lexiscope.store.common.files import hash_file
from lexiscope.store.models import stored_models
from lexiscope.store.runs import digest
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.vectors import TEXT_AXIS


def inputs_of(snapshot: Snapshot, entry: Entry) -> str:
    """Compaction and other datasets do not change this hash."""
    options = entry.options
    read = (path for own, path in entry.verb.files(options) if own.name != "output")
    files = [_file_hash(path) for path in read if Path(path).is_file()]
    datasets = [_state_of(snapshot, dataset) for dataset in datasets_of(entry)]
    shared = [snapshot.read(table).to_pylist() for table in (tables.MODELS, tables.SETS)]
    texts = [TEXT_AXIS.count(snapshot, model) for model in stored_models(snapshot)]
    return digest(VERSION, entry.given, files, datasets, shared, texts)


def products_of(snapshot: Snapshot, entry: Entry) -> str:
    """Its file, and the rows that concept detection also stores."""
    stored = snapshot.read(tables.PREDICTIONS, entry.options.dataset, ["method"])[
        "method"
    ].to_pylist()
    return digest(_file_hash(str(entry.output)), stored.count(entry.given.get("method")))


def datasets_of(entry: Entry) -> list[str]:
    return [entry.given[key] for key in ("dataset", "test_dataset") if key in entry.given]


def _state_of(snapshot: Snapshot, dataset: str) -> list[object]:
    files = (f for t in (tables.IMAGES, tables.CONCEPTS) for f in snapshot.files_of(t, dataset))
    images = snapshot.read(tables.IMAGES, dataset, ["image_key", "content_hash", "frame"])
    own = pc.field("image_key").isin(images["image_key"].combine_chunks())
    masks = snapshot.read(tables.MASK_FEATURES, columns=["image_key"]).filter(own)
    clusters = with_copies(snapshot, images)["cluster"].to_pylist()
    state: list[object] = [[file.sha256 for file in files], len(masks), clusters]
    for model in stored_models(snapshot):
        vectors = snapshot.read(tables.IMAGE_VECTORS, model, ["image_key", "ordinal"]).filter(own)
        failures = snapshot.read(tables.FAILURES, model).filter(pc.field("dataset") == dataset)
        state += [len(vectors), pc.sum(vectors["ordinal"]).as_py(), failures["reason"].to_pylist()]
    return state


def _file_hash(path: str) -> str | None:
    return hash_file(Path(path)) if Path(path).is_file() else None
