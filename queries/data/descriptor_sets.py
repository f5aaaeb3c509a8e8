"""Finding the descriptor sets that an analysis names."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store.common.errors import LexiscopeError, listing, unknown
from lexiscope.store.common.names import counting_order, fold
from lexiscope.store.common.reporting import counted
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import DESCRIPTORS, SETS
from lexiscope.store.vectors import TEXT_AXIS


class Member(NamedTuple):
    class_name: str | None
    descriptor: str
    text_key: int


@dataclass(frozen=True)
class DescriptorSet:
    name: str
    members: list[Member]

    @property
    def classes(self) -> dict[str, str]:
        """Each class as it is compared, with its first spelling."""
        classes: dict[str, str] = {}
        for member in self.members:
            if member.class_name:
                classes.setdefault(fold(member.class_name), member.class_name)
        return classes

    @property
    def keys_by_text(self) -> dict[str, int]:
        return {member.descriptor: member.text_key for member in self.members}


@dataclass(frozen=True)
class StoredSet(DescriptorSet):
    positive: str | None
    origin: str


def matching_sets(snapshot: Snapshot, pattern: str) -> list[StoredSet]:
    stored = {row["set_name"]: row for row in snapshot.read(SETS).to_pylist()}
    names = sorted((name for name in stored if fnmatchcase(name, pattern)), key=counting_order)
    if not names:
        if any(name.startswith(f"{pattern}/") for name in stored):
            raise LexiscopeError(f"{pattern!r} is several sets; name them as {pattern + '/*'!r}")
        raise unknown("set", pattern, stored, hint="run `lexiscope descriptors import`")
    rows = snapshot.read(DESCRIPTORS).filter(pc.field("set_name").isin(pa.array(names)))
    members = defaultdict(list)
    for row in rows.sort_by("position").to_pylist():
        members[row["set_name"]].append(Member(*(row[field] for field in Member._fields)))
    return [StoredSet(n, members[n], stored[n]["positive"], stored[n]["origin"]) for n in names]


def embedded_sets(
    snapshot: Snapshot, model: str, pattern: str, *, with_classes: bool = False
) -> list[StoredSet]:
    """`with_classes` passes over sets that have none, such as `shape`, if others match."""
    sets = matching_sets(snapshot, pattern)
    if with_classes:
        sets = [one for one in sets if one.classes] or sets
    embedded = set(TEXT_AXIS.embedded_keys(snapshot, model).tolist())
    for one in sets:
        if pending := {member.text_key for member in one.members} - embedded:
            raise LexiscopeError(
                f"set {one.name!r} has {counted(len(pending), 'descriptor')} not yet embedded; "
                "run `lexiscope embed`"
            )
    return sets


def union(name: str, sets: Sequence[DescriptorSet]) -> DescriptorSet:
    """A phrase takes its first spelling, or "Round" and "round" would weigh double."""
    firsts: dict[tuple[str, str], Member] = {}
    members = [
        firsts.setdefault((fold(member.class_name or ""), fold(member.descriptor)), member)
        for one in sets
        for member in one.members
    ]
    return DescriptorSet(name, members)


def common_positive(pattern: str, sets: Sequence[StoredSet]) -> str | None:
    own = {fold(one.positive): one.positive for one in sets if one.positive}
    if len(own) > 1:
        raise LexiscopeError(
            f"the sets in {pattern!r} have different positive classes; "
            f"choose with --positive: {listing(own.values())}"
        )
    return next(iter(own.values()), None)
