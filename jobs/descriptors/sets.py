"""Importing a descriptor set. A set never changes once it has a name."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.jobs.descriptors.files import Pair, read_descriptors
from lexiscope.store.errors import LexiscopeError, UsageError, unknown
from lexiscope.store.folder import StoreFolder
from lexiscope.store.keys import assign_keys
from lexiscope.store.names import check_name, fold, tidy
from lexiscope.store.reporting import Reporter, counted
from lexiscope.store.snapshot import Snapshot
from lexiscope.store.tables import DESCRIPTORS, SETS, TEXT_KEYS
from lexiscope.store.writer import Transaction, writing

MOST_CHARACTERS = 10_000
_BUILTIN_PREFIX = "builtin:"
_BUILTIN_FOLDER = Path(__file__).with_name("builtin")
_CREDIT = "Byra, Rachmadi and Skibbe (2023), Appendix A"
_BUILTIN_CREDITS = {"chest-xray": _CREDIT, "breast-ultrasound": _CREDIT}


def import_descriptors(
    folder: StoreFolder, source: str, name: str | None, positive: str | None, reporter: Reporter
) -> pa.Table:
    """Return the number of descriptors in each class of the set."""
    path, origin = _locate(source)
    name = path.stem if name is None else name
    check_name("set", name)
    if any(character in name for character in "*?["):
        raise UsageError(f"the set name {name!r} has *, ? or [, which --set reads as a pattern")
    pairs = _distinct(path, read_descriptors(path))
    classes = {fold(class_name): class_name for class_name, _ in pairs if class_name}
    if positive is not None and fold(positive) not in classes:
        raise unknown("class", positive, classes.values())
    chosen = next(iter(classes.values()), None) if positive is None else classes[fold(positive)]

    with writing(folder) as writer, writer.transaction("descriptors import") as transaction:
        stored = _stored_set(transaction.snapshot, name)
        if stored is None:
            _store_set(transaction, name, pairs, chosen, origin)
        else:
            stored_pairs, stored_positive = stored
            if set(stored_pairs) != set(pairs):
                raise LexiscopeError(
                    f"the set {name!r} already holds other descriptors, and a set never changes; "
                    "choose another --name"
                )
            if positive is not None and chosen != stored_positive:
                raise LexiscopeError(
                    f"the set {name!r} already has the positive class {stored_positive!r}; "
                    "choose another --name, or give --positive to the analysis"
                )
            chosen = stored_positive
    outcome = "imported" if stored is None else "already in the store"
    reporter.note(f"{name}: {counted(len(pairs), 'descriptor')} from {origin}, {outcome}")
    sizes = Counter(class_name for class_name, _ in pairs)
    return pa.table(
        {
            "set_name": [name] * len(sizes),
            "class": pa.array(list(sizes), pa.string()),
            "descriptors": list(sizes.values()),
            "is_positive": [chosen is not None and class_name == chosen for class_name in sizes],
        }
    )


def _locate(source: str) -> tuple[Path, str]:
    """The file to read, and the origin to record."""
    if not source.startswith(_BUILTIN_PREFIX):
        path = Path(source).expanduser()
        return path, path.name
    name = source.removeprefix(_BUILTIN_PREFIX)
    if name not in _BUILTIN_CREDITS:
        raise unknown("built-in set", name, _BUILTIN_CREDITS)
    return _BUILTIN_FOLDER / f"{name}.json", f"{source} ({_BUILTIN_CREDITS[name]})"


def _distinct(path: Path, pairs: Iterable[Pair]) -> list[Pair]:
    """Drop blanks and surrounding space, spell each class one way, and count a repeat once."""
    spelling: dict[str, str] = {}
    distinct: dict[Pair, None] = {}
    for class_name, text in pairs:
        # Differences that nobody can see must not make one descriptor count twice.
        text = unicodedata.normalize("NFC", text.replace("\N{NO-BREAK SPACE}", " ")).strip()
        class_name = tidy(class_name or "")
        if len(text) > MOST_CHARACTERS:
            raise LexiscopeError(
                f"{path}: the descriptor {text[:30]!r}… has {len(text):,} characters; "
                f"the limit is {MOST_CHARACTERS:,}"
            )
        if any("\ud800" <= character <= "\udfff" for character in class_name + text):
            raise LexiscopeError(f"{path}: {class_name + ' ' + text!a} is not valid Unicode")
        if text:
            distinct[spelling.setdefault(fold(class_name), class_name) or None, text] = None
    if not distinct:
        raise LexiscopeError(f"{path}: there are no descriptors")
    return list(distinct)


def _stored_set(snapshot: Snapshot, name: str) -> tuple[list[Pair], str | None] | None:
    named = pc.field("set_name") == name
    sets = snapshot.read(SETS).filter(named).to_pylist()
    if not sets:
        return None
    rows = snapshot.read(DESCRIPTORS).filter(named).to_pylist()
    return [(row["class_name"], row["descriptor"]) for row in rows], sets[0]["positive"]


def _store_set(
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
    transaction.append(DESCRIPTORS, [DESCRIPTORS.from_rows(rows)])
    row = {
        "set_name": name,
        "positive": positive,
        "origin": origin,
        "created_at": datetime.now(UTC),
    }
    transaction.append(SETS, [SETS.from_rows([row])])
