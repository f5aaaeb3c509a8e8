"""Pins: names that keep snapshots permanently."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import pyarrow as pa

from lexiscope.store.common.errors import LexiscopeError, UsageError, unknown
from lexiscope.store.common.names import check_name
from lexiscope.store.common.options import Option, Options
from lexiscope.store.folder import StoreFolder
from lexiscope.store.writer import writing

_SCHEMA = pa.schema({"pin": pa.string(), "snapshot": pa.int64(), "created_at": pa.string()})


@dataclass(frozen=True)
class PinOptions(Options):
    name: Annotated[
        str | None, Option("The pin's name. With none, the pins are listed.", is_argument=True)
    ] = None
    _: KW_ONLY
    snapshot: Annotated[
        int | str | None, Option("The snapshot to keep. By default it is the newest.", "N")
    ] = None
    remove: Annotated[bool, Option("Take the pin away.")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name is None and (self.remove or self.snapshot is not None):
            raise UsageError("give the pin a name")
        if self.remove and self.snapshot is not None:
            raise UsageError("--remove takes only the pin's name; leave out --snapshot")


def pin(folder: StoreFolder, options: PinOptions) -> pa.Table:
    """Keep a snapshot permanently, under a name that --snapshot accepts.

    Returns
    -------
    pin, snapshot, created_at
        There is one row for each pin of the store.

    Examples
    --------
    >>> store.pin("paper")["pin"].to_pylist()
    ['paper']
    """
    if options.name is not None and options.remove:
        _unpin(folder, options.name)
    elif options.name is not None:
        _pin(folder, options.name, options.snapshot)
    rows = [
        {"pin": name, "snapshot": number, "created_at": folder.find(number).created_at}
        for name, number in folder.latest().pins.items()
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _pin(folder: StoreFolder, name: str, snapshot: int | str | None) -> None:
    check_name("pin", name)
    if name.isdecimal():
        raise UsageError(f"the pin name {name!r} looks like a snapshot's number; add a letter")
    folder.latest()  # a mistyped --store must not start a new one
    with writing(folder) as writer, writer.transaction("pin") as transaction:
        pins = transaction.snapshot.pins
        number = (writer.snapshot if snapshot is None else folder.find(snapshot)).number
        if pins.get(name, number) != number:
            raise LexiscopeError(
                f"the pin {name!r} already keeps snapshot {pins[name]}; choose another name, or "
                "--remove it first"
            )
        transaction.update(pins={**pins, name: number})


def _unpin(folder: StoreFolder, name: str) -> None:
    folder.latest()
    with writing(folder) as writer, writer.transaction("unpin") as transaction:
        pins = dict(transaction.snapshot.pins)
        if pins.pop(name, None) is None:
            raise unknown("pin", name, pins)
        transaction.update(pins=pins)
