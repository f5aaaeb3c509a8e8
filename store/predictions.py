"""The concepts that a method predicted, each with a hash of all that it was computed from."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store.common import clock
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import PREDICTIONS
from lexiscope.store.transaction import Transaction

_PREDICTED = ["image_id", "image_key", "concepts", "scores", "settings"]


@dataclass(frozen=True)
class CnnSettings:
    """The defaults are the paper's. The field names are stored and hashed, so do not rename one."""

    size: int = 600
    epochs: int = 3
    seed: int = 0
    batch_size: int = 32
    threshold: float = 0.5
    most_concepts: int = 20


def store_predictions(
    transaction: Transaction, predicted: pa.Table, about: dict[str, str | None]
) -> None:
    """Replace the earlier predictions of the same method and model for these images.

    `about` has the `dataset`, `method`, `model` and `inputs`.
    """
    constants = about | {"predicted_at": clock.now()}
    columns = {name: predicted[name] for name in _PREDICTED}
    columns |= {name: [value] * len(predicted) for name, value in constants.items()}
    rows = pa.table(columns, schema=PREDICTIONS.schema)
    earlier = transaction.snapshot.read(PREDICTIONS, about["dataset"])
    same_model = pc.coalesce(pc.field("model"), "") == (about["model"] or "")
    replaced = pc.field("image_id").isin(rows["image_id"].combine_chunks())
    kept = earlier.filter(~((pc.field("method") == about["method"]) & same_model & replaced))
    transaction.overwrite(PREDICTIONS, pa.concat_tables([kept, rows]), about["dataset"])


def stored_predictions(snapshot: Snapshot, dataset: str, inputs: str) -> pa.Table:
    """The predictions that were made from exactly these inputs."""
    rows = snapshot.read(PREDICTIONS, dataset).filter(pc.field("inputs") == inputs)
    return rows.select(_PREDICTED).sort_by("image_id")


def count_predictions(snapshot: Snapshot, dataset: str, method: str | None) -> int:
    return int(snapshot.column(PREDICTIONS, "method", dataset).to_pylist().count(method))
