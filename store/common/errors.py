"""The errors that Lexiscope raises on purpose."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches

_MAX_LISTED = 12


class LexiscopeError(Exception):
    """The work could not be done. The message is one line that names the cause.

    `fix` has the options, by their Python names, with which the call would probably work. None
    leaves one out. `add` ends its message with that command.
    """

    def __init__(self, *args: object, fix: Mapping[str, object] | None = None) -> None:
        super().__init__(*args)
        self.fix = fix or {}


class DamageError(LexiscopeError):
    """A file of the store is damaged, so nothing may go on without it."""


class UsageError(LexiscopeError):
    """An option is wrong, whatever the store holds."""


class OptionError(UsageError, TypeError):
    """One option is unknown, missing or wrong. Each front end can name it in its own spelling."""

    def __init__(self, name: str, spelling: str, problem: str) -> None:
        super().__init__(name, spelling, problem)
        self.name, self.spelling, self.problem = name, spelling, problem

    def __str__(self) -> str:
        return f"{self.spelling} {self.problem}"


def listing(names: Iterable[str]) -> str:
    """Join names for a message, cutting a long list short."""
    names = list(names)
    shown = ", ".join(names[:_MAX_LISTED]) or "none"
    hidden = len(names) - _MAX_LISTED
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown


def unknown(kind: str, name: str, choices: Iterable[str], *, hint: str = "") -> LexiscopeError:
    """The error for a name that is not among the choices. `hint` says how to make a first one."""
    names = sorted(set(choices))
    if not names:
        return LexiscopeError(f"unknown {kind} {name!r}: there is none yet{hint and '; ' + hint}")
    if len(names) > _MAX_LISTED:
        names = get_close_matches(name, names, n=len(names), cutoff=0)
    return LexiscopeError(f"unknown {kind} {name!r}; choose from: {listing(names)}")
