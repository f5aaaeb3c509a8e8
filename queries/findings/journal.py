"""What a report notes as it works: the commands behind its figures, and what it leaves out."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa

from lexiscope.store.common.errors import DamageError, LexiscopeError
from lexiscope.store.common.options import Options
from lexiscope.store.common.reporting import Advance, Reporter


class Command(NamedTuple):
    section: str
    verb: str
    options: Options


class Journal(Reporter):
    """Many analyses load the same images, so it passes each note on only once."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._notes: set[str] = set()
        self.commands: list[Command] = []
        self.obstacles: dict[str, LexiscopeError] = {}

    def note(self, message: str) -> None:
        if message not in self._notes:
            self._notes.add(message)
            self._reporter.note(message)

    @contextmanager
    def progress(self, activity: str, total: int) -> Iterator[Advance]:
        with self._reporter.progress(activity, total) as advance:
            yield advance

    def record(self, section: str, verb: str, options: Options) -> None:
        self.commands.append(Command(section, verb, options))
        pa.default_memory_pool().release_unused()  # the next analysis may need it for numpy

    @contextmanager
    def optional(self, part: str) -> Iterator[None]:
        """An analysis that nobody asked for by name is left out if it refuses these images."""
        recorded = len(self.commands)
        try:
            yield
        except DamageError:
            raise
        except LexiscopeError as reason:
            del self.commands[recorded:]
            self.obstacles[part] = reason
            self.note(f"Left out {part}: {reason}")
