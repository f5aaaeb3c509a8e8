"""The record of what `remove` took out, which keeps later jobs from bringing it back."""

import hashlib
import shlex
from collections.abc import Mapping
from typing import Any, Literal

from lexiscope.store.errors import LexiscopeError
from lexiscope.store.image_ids import file_id
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import REMOVALS

Kind = Literal["dataset", "images", "group", "set", "model"]

_Row = Mapping[str, Any]


def hidden(text: str) -> str:
    """The record outlives an erasure, so it holds no id as written."""
    return hashlib.sha256(text.encode()).hexdigest()


def content_mark(row: _Row) -> str | None:
    return row["content_hash"] and hidden(f"{row['content_hash']} {row.get('frame')}")


def with_frame(side: _Row) -> dict[str, Any]:
    """A row of `splits` has its frame only in its id."""
    _, mark, number = side["image_id"].rpartition("#")
    return {**side, "frame": int(number) if mark and number.isdecimal() else None}


class Removals:
    def __init__(self, rows: list[dict[str, Any]]) -> None:
        self.rows = rows
        self._names = {(row["kind"], row["dataset"], row["name"]) for row in rows}
        self._contents = {(row["dataset"], row["content"]) for row in rows if row["content"]}
        self.datasets = {row["dataset"] for row in rows if row["dataset"]}

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Removals":
        return cls(snapshot.read(REMOVALS).to_pylist())

    def has(self, kind: Kind, name: str) -> bool:
        """For a whole dataset, set or model."""
        return (kind, None, name) in self._names

    def names(self, kind: Kind) -> list[str]:
        return [row["name"] for row in self.rows if row["kind"] == kind]

    @property
    def has_images(self) -> bool:
        return bool(self.datasets or self.names("dataset"))

    def refuse(self, kind: Kind, name: str) -> None:
        if self.has(kind, name):
            raise LexiscopeError(self.notice(kind, name))

    @staticmethod
    def notice(kind: Kind, name: str) -> str:
        return (
            f"the {kind} {name!r} was removed; to let it in again, run "
            f"`lexiscope remove {kind} {shlex.quote(name)} --undo`"
        )

    def covers(self, dataset: str, row: _Row) -> bool:
        """An image is known by its id, by its group or, if renamed, by its bytes."""
        return dataset in self.datasets and (
            ("images", dataset, hidden(row["image_id"])) in self._names
            or ("images", dataset, hidden(file_id(row))) in self._names
            or ("group", dataset, hidden((row["group_id"] or "").lower())) in self._names
            or (dataset, content_mark(row)) in self._contents
        )
