"""Messages and progress, on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from lexiscope.store.common.reporting import Advance, Reporter, printable

_QUIET_SECONDS = 1.0  # work that ends sooner shows no progress
_TERMINAL_SECONDS = 0.2
_LOG_SECONDS = 10.0
_ERASE_LINE = "\r\x1b[K"


def say(message: str) -> None:
    erase = _ERASE_LINE if sys.stderr.isatty() else ""
    _write(erase + printable(message) + "\n")


def _write(text: str) -> None:
    # Ctrl-C also ends a `tee` that reads this, just when the job has work to save.
    with suppress(OSError):
        print(text, end="", file=sys.stderr, flush=True)


class ConsoleReporter(Reporter):
    """Progress is one line that a terminal redraws; a log gets a plain line now and then."""

    def note(self, message: str) -> None:
        say(message)

    @contextmanager
    def progress(self, activity: str, total: int) -> Iterator[Advance]:
        live = sys.stderr.isatty()
        started = time.monotonic()
        due = started + _QUIET_SECONDS
        done = 0
        shown = False

        def advance(count: int) -> None:
            nonlocal done, due, shown
            done += count
            now = time.monotonic()
            if now < due or not done or done >= total:
                return
            due, shown = now + (_TERMINAL_SECONDS if live else _LOG_SECONDS), True
            left = _clock((total - done) * (now - started) / done)
            line = f"{_so_far(activity, done, total, now - started)}, {left} left"
            if live:
                _write(_ERASE_LINE + printable(line))
            else:
                say(line)

        try:
            yield advance
        finally:
            if shown:
                seconds = time.monotonic() - started
                say(f"{_so_far(activity, done, total, seconds)}, took {_clock(seconds)}")


def _so_far(activity: str, done: int, total: int, seconds: float) -> str:
    return f"{activity}: {done:,} of {total:,} ({done / total:.0%}), {done / seconds:,.1f}/s"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
