"""The work that the concept verbs need and a query may not do. See `ConceptJobs`."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from lexiscope.jobs.images.tasks import decode_tasks
from lexiscope.jobs.ingest.tables.concept_files import read_ids
from lexiscope.store.common.files import replacing
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.folder import StoreFolder
from lexiscope.store.predictions import CnnSettings, store_predictions
from lexiscope.store.runs import Run
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.writer import writing

__all__ = ["predict_and_store", "read_ids", "train_cnns"]


def predict_and_store(
    folder: StoreFolder, predict: Callable[[], pa.Table], about: dict[str, str | None]
) -> pa.Table:
    # The lock comes first, or hours of training could find the store busy.
    with writing(folder) as writer:
        run = Run(f"concepts {about['method']}", str(about["dataset"]))
        predicted = predict()
        run.counts["images"] += len(predicted)
        with writer.transaction("concepts") as transaction:
            store_predictions(transaction, predicted, about)
            run.record(transaction)
    return predicted


def train_cnns(
    snapshot: Snapshot,
    dataset: str,
    parts: Iterable[tuple[str, pa.Table, pa.Table]],
    settings: CnnSettings,
    device: str | None,
    feature_maps: Path | None,
    scored: Sequence[str],
    reporter: Reporter,
) -> list[pa.Table]:
    from lexiscope.jobs.concepts.cnn import Cnn  # needs torch

    if feature_maps:
        feature_maps.mkdir(parents=True, exist_ok=True)
    cnn, tables = Cnn(settings, device, reporter, scored), []
    for number, (name, train, test) in enumerate(parts, start=1):
        trained, tested = (
            decode_tasks(snapshot, dataset, rows["image_id"].to_pylist()) for rows in (train, test)
        )
        table, maps = cnn.train_and_predict(name, trained, train["concepts"].to_pylist(), tested)
        tables.append(table)
        if feature_maps:
            for layer, picture in maps.items():
                stem = re.sub(r"\W+", "-", f"{number}-{name[:40]}-layer-{layer}")
                with replacing(feature_maps / f"{stem}.png", binary=True) as stream:
                    picture.save(stream, "PNG")
    return tables
