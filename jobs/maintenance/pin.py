"""Names that keep snapshots for good."""

from dataclasses import replace

import pyarrow as pa

from lexiscope.store.common.errors import LexiscopeError, UsageError, unknown
from lexiscope.store.common.names import check_name
from lexiscope.store.folder import StoreFolder
from lexiscope.store.writer import writing

_SCHEMA = pa.schema({"pin": pa.string(), "snapshot": pa.int64(), "created_at": pa.string()})


def pin(folder: StoreFolder, name: str, snapshot: int | str | None) -> None:
    check_name("pin", name)
    if name.isdecimal():
        raise UsageError(f"the pin name {name!r} would pass for a snapshot's number; add a letter")
    folder.latest()
    with writing(folder) as writer, writer.transaction("pin") as transaction:
        pins = transaction.snapshot.pins
        number = (writer.snapshot if snapshot is None else folder.find(snapshot)).number
        if pins.get(name, number) != number:
            raise LexiscopeError(
                f"the pin {name!r} already keeps snapshot {pins[name]}; choose another name, or "
                "--remove it first"
            )
        transaction.snapshot = replace(transaction.snapshot, pins={**pins, name: number})


def unpin(folder: StoreFolder, name: str) -> None:
    folder.latest()
    with writing(folder) as writer, writer.transaction("unpin") as transaction:
        pins = dict(transaction.snapshot.pins)
        if pins.pop(name, None) is None:
            raise unknown("pin", name, pins)
        transaction.snapshot = replace(transaction.snapshot, pins=pins)


def list_pins(folder: StoreFolder) -> pa.Table:
    rows = [
        {"pin": name, "snapshot": number, "created_at": folder.find(number).created_at}
        for name, number in folder.latest().pins.items()
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)
