"""Storing a descriptor set. A set never changes once it has a name."""

from collections.abc import Iterable

import pyarrow.compute as pc

from lexiscope.jobs.descriptors.files import Pair
from lexiscope.store.common import clock
from lexiscope.store.common.errors import LexiscopeError, UsageError
from lexiscope.store.common.names import check_name, fold, tidy, tidy_descriptor
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import DESCRIPTORS, SETS, TEXT_KEYS
from lexiscope.store.vectors import assign_keys
from lexiscope.store.writer import Transaction

MAX_CHARACTERS = 10_000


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


def stored_set(snapshot: Snapshot, name: str) -> tuple[list[Pair], str | None] | None:
    """The set's descriptors and positive class, if it exists."""
    named = pc.field("set_name") == name
    sets = snapshot.read(SETS).filter(named).to_pylist()
    if not sets:
        return None
    rows = snapshot.read(DESCRIPTORS).filter(named).to_pylist()
    return [(row["class_name"], row["descriptor"]) for row in rows], sets[0]["positive"]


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
    row = {
        "set_name": name,
        "positive": positive,
        "origin": origin,
        "created_at": clock.now(),
    }
    transaction.extend(SETS, SETS.from_rows([row]))
