"""Descriptor sets, their members, and the key of each text. A stored set never changes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.store.common import clock
from lexiscope.store.common.errors import LexiscopeError, UsageError
from lexiscope.store.common.names import check_name, fold, tidy, tidy_descriptor
from lexiscope.store.models import image_only_models
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import DESCRIPTORS, GENERATIONS, SETS, TEXT_KEYS, TEXT_VECTORS
from lexiscope.store.transaction import Transaction
from lexiscope.store.vectors import TEXT_AXIS, Vectors, assign_keys, stored_keys, vectors_of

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

MAX_CHARACTERS = 10_000

# A descriptor as written, after its class or None.
Pair = tuple[str | None, str]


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
        """The first spelling of each class, under the form in which classes are compared."""
        classes: dict[str, str] = {}
        for member in self.members:
            if member.class_name:
                classes.setdefault(fold(member.class_name), member.class_name)
        return classes

    @property
    def pairs(self) -> list[Pair]:
        return [(member.class_name, member.descriptor) for member in self.members]

    @property
    def keys_by_text(self) -> dict[str, int]:
        return {member.descriptor: member.text_key for member in self.members}


@dataclass(frozen=True)
class StoredSet(DescriptorSet):
    positive: str | None
    origin: str


def set_names(snapshot: Snapshot) -> list[str]:
    """In the order in which the sets were stored."""
    return list(snapshot.column(SETS, "set_name").to_pylist())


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
    return stored_keys(snapshot, TEXT_KEYS, texts)


def texts_to_embed(snapshot: Snapshot, model: str) -> pa.Table:
    """The `text_key` and `descriptor` of each text that awaits a vector of this model."""
    if model in image_only_models(snapshot):
        return TEXT_KEYS.schema.empty_table()
    embedded = TEXT_AXIS.embedded_keys(snapshot, model)
    return snapshot.read(TEXT_KEYS).filter(~pc.field("text_key").isin(embedded))


def stored_text(snapshot: Snapshot, model: str, text: str) -> tuple[Vectors, list[bool]] | None:
    """The text's vector as one row, and whether the text was truncated. None if it has none."""
    keys = np.array(list(text_keys(snapshot, [text]).values()), np.int32)
    rows = snapshot.read(TEXT_VECTORS, model, ["text_key", "truncated"])
    truncated = rows.filter(pc.field("text_key").isin(keys))["truncated"].to_pylist()
    return (vectors_of(snapshot, TEXT_AXIS, model, keys), truncated) if truncated else None


def read_replies(snapshot: Snapshot, prefix: str) -> list[dict[str, Any]]:
    """The outcome and request of each LLM reply for a set whose name starts with `prefix`."""
    rows = snapshot.read(GENERATIONS, columns=["set_name", "outcome", "llm", "prompt", "settings"])
    return list(rows.filter(pc.starts_with(pc.field("set_name"), prefix)).to_pylist())


def check_set_name(name: str) -> None:
    check_name("set", name)
    if any(character in name for character in "*?["):
        raise UsageError(f"the set name {name!r} has *, ? or [, which --set reads as a pattern")


def distinct_pairs(where: str, pairs: Iterable[Pair]) -> list[Pair]:
    """Drop blanks and surrounding space, spell each class one way, and count a repeat once."""
    spelling: dict[str, str] = {}
    distinct: dict[Pair, None] = {}
    for class_name, text in pairs:
        class_name, text = tidy(class_name or ""), tidy_descriptor(text)
        if len(text) > MAX_CHARACTERS:
            raise LexiscopeError(
                f"{where}: the descriptor {text[:30]!r}… has {len(text):,} characters; "
                f"the limit is {MAX_CHARACTERS:,}"
            )
        if any("\ud800" <= character <= "\udfff" for character in class_name + text):
            raise LexiscopeError(f"{where}: {class_name + ' ' + text!a} is not valid Unicode")
        if text:
            distinct[spelling.setdefault(fold(class_name), class_name) or None, text] = None
    if not distinct:
        raise LexiscopeError(f"{where}: there are no descriptors")
    return list(distinct)


def store_set(
    transaction: Transaction, name: str, pairs: list[Pair], positive: str | None, origin: str
) -> None:
    keys = assign_keys(transaction, TEXT_KEYS, (text for _, text in pairs))
    rows = [
        {
            "set_name": name,
            "class_name": class_name,
            "position": position,
            "descriptor": text,
            "text_key": keys[text],
        }
        for position, (class_name, text) in enumerate(pairs, start=1)
    ]
    transaction.extend(DESCRIPTORS, DESCRIPTORS.from_rows(rows))
    row = {"set_name": name, "positive": positive, "origin": origin, "created_at": clock.now()}
    transaction.extend(SETS, SETS.from_rows([row]))
