"""How long work tells its caller about progress, without knowing about terminals."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

Advance = Callable[[int], None]

_Item = TypeVar("_Item")
_ITEMS_PER_STEP = 1024


class Reporter:
    """Prints nothing. The application passes a subclass that writes to standard error."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    @contextmanager
    def progress(self, activity: str, total: int) -> Iterator[Advance]:
        """Yield a function to call with the size of each finished piece of `total`."""
        yield lambda done: None

    def each(self, activity: str, items: Iterable[_Item], total: int) -> Iterator[_Item]:
        """The items, with progress as they are taken. For many items that take little time."""
        items = iter(items)
        with self.progress(activity, total) as advance:
            while some := list(islice(items, _ITEMS_PER_STEP)):
                yield from some
                advance(len(some))


SILENT = Reporter()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Spell out control characters, so that users' text cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
