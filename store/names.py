"""How the names of datasets, sets, classes and splits are checked and compared."""

import unicodedata

from lexiscope.store.errors import UsageError

USUAL_SPLITS = ("train", "valid", "test")
_SPLIT_SYNONYMS = {"training": "train", "val": "valid", "validation": "valid", "testing": "test"}


def tidy(name: str) -> str:
    """Drop stray spaces and compose accents, which macOS stores decomposed in folder names."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def fold(name: str) -> str:
    """The form in which classes and labels are compared; it matches DuckDB's NOCASE."""
    return tidy(name).lower()


def split_name(name: str) -> str:
    return _SPLIT_SYNONYMS.get(fold(name), fold(name))


def check_name(kind: str, name: str) -> None:
    if not name or name != name.strip() or not name.isprintable():
        raise UsageError(f"the {kind} name {name!r} must be printable, with no space at either end")
