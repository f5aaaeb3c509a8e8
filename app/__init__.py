"""Lexiscope: run the vision-language model once, and ask every later question of a table."""

import os
from typing import TYPE_CHECKING

from lexiscope.store import VERSION
from lexiscope.store.common.errors import LexiscopeError, UsageError

if TYPE_CHECKING:
    from lexiscope.api import Lexiscope
    from lexiscope.estimator import DescriptorClassifier

__version__ = VERSION
__all__ = ["DescriptorClassifier", "LexiscopeError", "UsageError", "__version__", "open"]


def open(
    path: str | os.PathLike[str] | None = None,
    *,
    snapshot: int | str | None = None,
    quiet: bool = False,
) -> "Lexiscope":
    """Open the store at `path`, else at $LEXISCOPE_STORE, else at ./lexiscope-store.

    Nothing is created until something is added. `snapshot` is the number or pin of one to read
    in place of the newest. `quiet` silences progress and messages.
    """
    # Imported here because decoding processes import this package, and need none of it.
    from lexiscope.api import Lexiscope

    return Lexiscope(path, snapshot=snapshot, quiet=quiet)


def __getattr__(name: str) -> "type[DescriptorClassifier]":
    if name != "DescriptorClassifier":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lexiscope.estimator import DescriptorClassifier  # scikit-learn is slow to import

    return DescriptorClassifier
