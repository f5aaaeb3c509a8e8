"""The built-in sets that are made by rule. Like any set they must never change."""

import hashlib
import json
from itertools import product
from pathlib import Path
from string import ascii_lowercase

CONTROL_STRINGS = 1000


def bank_phrases() -> list[str]:
    """Every way to fill the patterns of bank-words.json from its word lists."""
    recipe = json.loads((Path(__file__).with_name("builtin") / "bank-words.json").read_bytes())
    phrases = (
        " ".join(words)
        for pattern in recipe["patterns"]
        for words in product(*(recipe["words"][name].split(", ") for name in pattern))
    )
    return list(dict.fromkeys(phrases))


def control_strings() -> list[str]:
    """Two words of four to eight random letters, about as long as a real descriptor."""
    return [f"{_word(2 * number)} {_word(2 * number + 1)}" for number in range(CONTROL_STRINGS)]


def _word(number: int) -> str:
    length, *letters = hashlib.sha256(f"control {number}".encode()).digest()
    return "".join(ascii_lowercase[byte % 26] for byte in letters[: 4 + length % 5])
