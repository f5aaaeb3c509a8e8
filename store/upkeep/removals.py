"""The record of what `remove` took out, which keeps later jobs from bringing it back."""

import hashlib
import hmac
import shlex
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.image_ids import file_id
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import REMOVALS
from lexiscope.store.upkeep.secret_keys import stored_key

Kind = Literal["dataset", "images", "group", "set", "model"]

_Row = Mapping[str, Any]


def keyed(key: bytes, sha256: str) -> str:
    return hmac.digest(key, sha256.encode(), "sha256").hex()


def with_frame(row: _Row) -> dict[str, Any]:
    """A row of `splits` has its frame only in its id."""
    _, mark, number = row["image_id"].rpartition("#")
    return {**row, "frame": int(number) if mark and number.isdecimal() else None}


class Removals:
    def __init__(self, snapshot: Snapshot, *, unerased: bool = False) -> None:
        rows = snapshot.read(REMOVALS).to_pylist()
        self.rows = rows = [row for row in rows if not (unerased and row["erased"])]
        self._snapshot = snapshot
        self._names = {(row["kind"], row["dataset"], row["name"]) for row in rows}
        self._contents = {(row["dataset"], row["content"]) for row in rows if row["content"]}
        self.datasets = {row["dataset"] for row in rows if row["dataset"]}

    @cached_property
    def _key(self) -> bytes | None:
        """A store of format 2 has no key."""
        return stored_key(self._snapshot, "removals")

    def hashed(self, text: str) -> str:
        """Hash a name. The record outlives an erasure, so it must not reveal any id."""
        sha256 = hashlib.sha256(text.encode()).hexdigest()
        return keyed(self._key, sha256) if self._key else sha256

    def content_mark(self, row: _Row) -> str | None:
        return row["content_hash"] and self.hashed(f"{row['content_hash']} {row.get('frame')}")

    def has(self, kind: Kind, name: str) -> bool:
        """Whether a whole dataset, set or model was removed."""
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
            f"the {kind} {name!r} was removed; to allow it again, run "
            f"`lexiscope remove {kind} {shlex.quote(name)} --undo`"
        )

    def covers(self, dataset: str, row: _Row) -> bool:
        """Whether an image was removed. It is recognised by its id, its group or its bytes."""
        return dataset in self.datasets and (
            ("images", dataset, self.hashed(row["image_id"])) in self._names
            or ("images", dataset, self.hashed(file_id(row))) in self._names
            or ("group", dataset, self.hashed((row["group_id"] or "").lower())) in self._names
            or (dataset, self.content_mark(row)) in self._contents
        )
