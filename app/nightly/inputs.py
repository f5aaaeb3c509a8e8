"""What a prediction or report is made from, so that a run can tell whether it is up to date."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from lexiscope.store import tables
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.steps import digest
from lexiscope.store.version import VERSION


def inputs_of(
    snapshot: Snapshot, datasets: Iterable[str], options: dict[str, Any], files: Iterable[str]
) -> str:
    """A hash of all that an output is made from. Compaction and other datasets do not change it."""
    held: list[object] = [VERSION, options, [file_hash(Path(file)) for file in files]]
    for dataset in datasets:
        held += [
            f.sha256
            for t in (tables.IMAGES, tables.CONCEPTS)
            for f in snapshot.files_of(t, dataset)
        ]
        keys = snapshot.read(tables.IMAGES, dataset, ["image_key"])["image_key"].combine_chunks()
        own = pc.field("image_key").isin(keys)
        held.append(len(snapshot.read(tables.MASK_FEATURES, columns=["image_key"]).filter(own)))
        for model in snapshot.partitions(tables.IMAGE_VECTORS):
            vectors = snapshot.read(tables.IMAGE_VECTORS, model, ["image_key", "ordinal"]).filter(
                own
            )
            failures = snapshot.read(tables.FAILURES, model).filter(pc.field("dataset") == dataset)
            held += [
                len(vectors),
                pc.sum(vectors["ordinal"]).as_py(),
                failures["reason"].to_pylist(),
            ]
    held += [snapshot.read(table).to_pylist() for table in (tables.MODELS, tables.SETS)]
    return digest(*held)


def file_hash(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
