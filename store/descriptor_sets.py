"""Descriptor sets, their members, and the key of each text. A stored set never changes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store.common.names import fold
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import DESCRIPTORS, SETS, TEXT_KEYS

# The built-in set that jobs store and the shape analysis looks for.
SHAPE_SET = "shape"

# Each mask feature with the phrases that Byra, Rachmadi and Skibbe (2023) compare it with.
SHAPE_PHRASES = {
    "roundness": (
        "round",
        "round object",
        "round shape",
        "an object, which has round shape",
        "a photo of a round object",
        "a circle",
    ),
    "rectangularity": ("rectangular shape",),
}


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


def set_names(snapshot: Snapshot) -> list[str]:
    """In the order in which the sets were stored."""
    return list(snapshot.read(SETS, columns=["set_name"])[0].to_pylist())


def read_sets(snapshot: Snapshot, names: Sequence[str]) -> list[StoredSet]:
    """The sets of these names, in this order. A name that is not stored is left out."""
    named = pc.field("set_name").isin(pa.array(names, pa.string()))
    stored = {row["set_name"]: row for row in snapshot.read(SETS).filter(named).to_pylist()}
    if not stored:
        return []
    members = defaultdict(list)
    for row in snapshot.read(DESCRIPTORS).filter(named).sort_by("position").to_pylist():
        members[row["set_name"]].append(Member(*(row[field] for field in Member._fields)))
    return [
        StoredSet(name, members[name], stored[name]["positive"], stored[name]["origin"])
        for name in names
        if name in stored
    ]


def text_keys(snapshot: Snapshot, texts: Iterable[str] | None = None) -> dict[str, int]:
    """The key of each of these texts that the store has, or of all its texts."""
    rows = snapshot.read(TEXT_KEYS)
    if texts is not None:
        rows = rows.filter(pc.is_in(rows["descriptor"], pa.array(list(texts), pa.string())))
    return dict(zip(rows["descriptor"].to_pylist(), rows["text_key"].to_pylist(), strict=True))
