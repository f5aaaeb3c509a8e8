"""What jobs remember of their steps, so that the next night does only what is new."""

import hashlib
import json
from typing import Any

import pyarrow.compute as pc

from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import STEPS
from lexiscope.store.writer import Transaction


def recall(snapshot: Snapshot, step: str) -> Any:
    rows = snapshot.read(STEPS).filter(pc.field("step") == step)
    return json.loads(rows["state"][0].as_py()) if len(rows) else None


def remember(transaction: Transaction, step: str, state: object) -> None:
    if recall(transaction.snapshot, step) != state:
        transaction.delete(STEPS, pc.field("step") == step)
        transaction.extend(STEPS, STEPS.from_rows([{"step": step, "state": json.dumps(state)}]))


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()
