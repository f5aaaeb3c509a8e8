"""The descriptor sets that come with Lexiscope."""

import hashlib
import json
from collections.abc import Callable
from itertools import product
from pathlib import Path
from string import ascii_lowercase

from lexiscope.jobs.descriptors.files import read_descriptors
from lexiscope.store.common.errors import unknown
from lexiscope.store.common.names import BANK_SET, CONTROL_SET, WIDER_BANK_SET
from lexiscope.store.descriptor_sets import SHAPE_PHRASES, Pair, read_sets, store_set
from lexiscope.store.transaction import Transaction
from lexiscope.store.upkeep.removals import Removals

SHAPE_SET = "shape"
CONTROL_STRINGS = 1000


def bank_phrases() -> list[str]:
    return _composed(BANK_SET)


def wider_bank_phrases() -> list[str]:
    """The bank, words for colour images, and likenesses to everyday things."""
    return list(dict.fromkeys(bank_phrases() + _composed(WIDER_BANK_SET)))


def _composed(name: str) -> list[str]:
    """Every way to fill the patterns of NAME-words.json from its word lists."""
    recipe = json.loads((Path(__file__).with_name("builtin") / f"{name}-words.json").read_bytes())
    phrases = (
        " ".join(words)
        for pattern in recipe["patterns"]
        for words in product(*(recipe["words"][slot].split(", ") for slot in pattern))
    )
    return list(dict.fromkeys(phrases))


def control_strings() -> list[str]:
    """Two words of four to eight random letters, about as long as a real descriptor."""
    return [f"{_word(2 * number)} {_word(2 * number + 1)}" for number in range(CONTROL_STRINGS)]


def _word(number: int) -> str:
    length, *letters = hashlib.sha256(f"control {number}".encode()).digest()
    return "".join(ascii_lowercase[byte % 26] for byte in letters[: 4 + length % 5])


PREFIX = "builtin:"
_PAPER = "Byra, Rachmadi and Skibbe (2023)"
_CREDITS = {
    "chest-xray": f"{_PAPER}, Appendix A",
    "breast-ultrasound": f"{_PAPER}, Appendix A",
    SHAPE_SET: _PAPER,
    BANK_SET: "composed from word lists",
    WIDER_BANK_SET: "composed from word lists",
    CONTROL_SET: "random letters",
}
_CLASSLESS: dict[str, Callable[[], list[str]]] = {
    SHAPE_SET: lambda: [text for texts in SHAPE_PHRASES.values() for text in texts],
    BANK_SET: bank_phrases,
    WIDER_BANK_SET: wider_bank_phrases,
    CONTROL_SET: control_strings,
}


def read_builtin(name: str) -> tuple[list[Pair], str]:
    """The set's descriptors, and the origin to record."""
    if name not in _CREDITS:
        raise unknown("built-in set", name, _CREDITS)
    origin = f"{PREFIX}{name} ({_CREDITS[name]})"
    if name in _CLASSLESS:
        return [(None, text) for text in _CLASSLESS[name]()], origin
    return read_descriptors(Path(__file__).with_name("builtin") / f"{name}.json"), origin


def add_shape_set(transaction: Transaction) -> None:
    """Add it unless it exists or was removed. A user's own set called `shape` keeps its name."""
    pairs, origin = read_builtin(SHAPE_SET)
    for name in (SHAPE_SET, PREFIX + SHAPE_SET):
        if Removals(transaction.snapshot).has("set", name):
            return
        stored = read_sets(transaction.snapshot, [name])
        if not stored:
            store_set(transaction, name, pairs, None, origin)
        if not stored or stored[0].pairs == pairs:
            return
