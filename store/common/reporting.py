"""How long work tells its caller about progress, without knowing about terminals."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


class Reporter:
    """Prints nothing. The application passes a subclass that writes to standard error."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    @contextmanager
    def progress(self, activity: str, total: int) -> Iterator[Advance]:
        """Yield a function to call with the size of each finished piece of `total`."""
        yield lambda done: None


SILENT = Reporter()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Spell out control characters, so that users' text cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
