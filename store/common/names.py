"""How the names of datasets, sets, classes and splits are checked and compared."""

import re
import unicodedata
from collections.abc import Collection, Iterable

from lexiscope.store.common.errors import UsageError

USUAL_SPLITS = ("train", "valid", "test")
BANK_SET, WIDER_BANK_SET, CONTROL_SET = "bank", "bank-2", "control"
_SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "validate", "validation", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def tidy(name: str) -> str:
    """Drop stray spaces and compose accents, which macOS stores decomposed in folder names."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def fold(name: str) -> str:
    """The form in which classes and labels are compared; it matches DuckDB's NOCASE."""
    return tidy(name).lower()


def distinct(names: Iterable[str]) -> list[str]:
    """Each once, whatever its case, and without blanks."""
    firsts: dict[str, str] = {}
    for name in filter(None, map(tidy, names)):
        firsts.setdefault(name.lower(), name)
    return list(firsts.values())


def split_name(name: str) -> str:
    return _SPLIT_SPELLINGS.get(fold(name).removesuffix("."), fold(name))


def are_splits(names: Collection[str]) -> bool:
    """Whether there are some, and all are usual names of splits."""
    return bool(names) and all(split_name(name) in USUAL_SPLITS for name in names)


def check_name(kind: str, name: str) -> None:
    if not name or name != name.strip() or not name.isprintable():
        raise UsageError(f"the {kind} name {name!r} must be printable, with no space at either end")


def tidy_descriptor(text: str) -> str:
    """Differences that nobody can see must not make one descriptor count twice."""
    return unicodedata.normalize("NFC", text.replace("\N{NO-BREAK SPACE}", " ")).strip()


def counting_order(name: str) -> tuple[list[str], str]:
    """A sort key that puts `gpt/999` before `gpt/1000`."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)], name
