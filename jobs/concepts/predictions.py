"""Keeping what a method predicted."""

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.runs import Run
from lexiscope.store.common import clock
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import PREDICTIONS
from lexiscope.store.writer import Writer

_PREDICTED = ["image_id", "image_key", "concepts", "scores", "settings"]


def store_predictions(
    writer: Writer, predicted: pa.Table, about: dict[str, str | None], run: Run
) -> None:
    """In place of that method's and model's earlier ones for these images.

    `about` has the `dataset`, `method`, `model` and `inputs`.
    """
    constants = about | {"predicted_at": clock.now()}
    columns = {name: predicted[name] for name in _PREDICTED}
    columns |= {name: [value] * len(predicted) for name, value in constants.items()}
    rows = pa.table(columns, schema=PREDICTIONS.schema)
    earlier = writer.snapshot.read(PREDICTIONS, about["dataset"])
    same_model = pc.coalesce(pc.field("model"), "") == (about["model"] or "")
    replaced = pc.field("image_id").isin(rows["image_id"].combine_chunks())
    kept = earlier.filter(~((pc.field("method") == about["method"]) & same_model & replaced))
    run.counts["images"] += len(rows)
    with writer.transaction("concepts") as transaction:
        transaction.overwrite(PREDICTIONS, pa.concat_tables([kept, rows]), about["dataset"])
        run.record(transaction)


def stored_predictions(snapshot: Snapshot, dataset: str, inputs: str) -> pa.Table:
    """Those that were made from exactly these inputs."""
    rows = snapshot.read(PREDICTIONS, dataset).filter(pc.field("inputs") == inputs)
    return rows.select(_PREDICTED).sort_by("image_id")
