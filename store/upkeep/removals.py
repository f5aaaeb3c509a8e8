"""The record of what `remove` took out, which keeps later jobs from bringing it back."""

import hashlib
import hmac
import shlex
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import pyarrow as pa

from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.image_ids import file_id
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import REMOVALS
from lexiscope.store.upkeep.secret_keys import stored_key

Kind = Literal["dataset", "images", "group", "set", "model"]

_Row = Mapping[str, Any]


def keyed(key: bytes, sha256: str) -> str:
    return hmac.digest(key, sha256.encode(), "sha256").hex()


def with_frames(splits: pa.Table) -> pa.Table:
    """A row of `splits` has its frame only in its id."""
    import pyarrow.compute as pc  # slow to import, and `status` does not need it

    found = pc.extract_regex(splits["image_id"], r"#(?P<frame>\d{1,18})$")
    return splits.append_column("frame", pc.struct_field(found, "frame").cast(pa.int64()))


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

    def covered(self, dataset: str, rows: pa.Table, reporter: Reporter) -> pa.BooleanArray:
        """Which images were removed. One is recognised by its id, its group or its bytes."""
        if dataset not in self.datasets:
            return pa.repeat(False, len(rows))
        ids, groups = (
            {name for *place, name in self._names if place == [kind, dataset]}
            for kind in ("images", "group")
        )

        def covers(row: _Row) -> bool:
            names = {row["image_id"], file_id(row["image_id"], row["frame"])} if ids else ()
            return (
                not ids.isdisjoint(map(self.hashed, names))
                or (bool(groups) and self.hashed((row["group_id"] or "").lower()) in groups)
                or (dataset, self.content_mark(row)) in self._contents
            )

        batches = rows.select(["image_id", "group_id", "content_hash", "frame"]).to_batches(8192)
        flags = (covers(row) for some in batches for row in some.to_pylist())
        return pa.array(reporter.each("Looking for removed images", flags, len(rows)), pa.bool_())
