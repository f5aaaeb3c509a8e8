"""The rows of the nightly checks. An alarm stays unreported until a run has come to its end."""

from collections.abc import Callable
from typing import Any

import pyarrow.compute as pc

from lexiscope.store.common import clock
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import NIGHTS
from lexiscope.store.transaction import Transaction

_FEW_CASES = 10


def add_night(transaction: Transaction, row: dict[str, Any]) -> None:
    stamp = {"checked_at": clock.now(), "unreported": row["alarm"]}
    transaction.extend(NIGHTS, NIGHTS.from_rows([row | stamp]))


def unreported_alarms(snapshot: Snapshot) -> list[dict[str, Any]]:
    rows = snapshot.read(NIGHTS).filter(pc.field("unreported"))
    return list(rows.to_pylist(maps_as_pydicts="strict"))


def mark_reported(transaction: Transaction) -> None:
    if unreported_alarms(transaction.snapshot):
        _rewrite(transaction, lambda row: {"unreported": False})


def blank_details(transaction: Transaction) -> None:
    """For an erasure: what may describe one patient, or quote a removed set."""

    def blanks(row: dict[str, Any]) -> dict[str, Any]:
        of_few = ("predicted", "new_figures") if row["new_cases"] < _FEW_CASES else ()
        return dict.fromkeys(("phrases", *of_few))

    _rewrite(transaction, blanks)


def _rewrite(transaction: Transaction, changes: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    rows = transaction.snapshot.read(NIGHTS).to_pylist()
    transaction.overwrite(NIGHTS, NIGHTS.from_rows([row | changes(row) for row in rows]))
