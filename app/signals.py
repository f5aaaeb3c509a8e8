"""Ending on a scheduler's signal as on Ctrl-C, so that a job saves what it has done."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def ending_as_on_ctrl_c() -> Iterator[None]:
    """The exit status is then the shell's for that signal, such as 143 for SIGTERM."""
    # What nohup has chosen stands.
    endings = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    endings = endings if threading.current_thread() is threading.main_thread() else []
    received = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # these often come twice, and a second would abandon the saving
            raise KeyboardInterrupt

    for ending in endings:
        signal.signal(ending, interrupt)
    try:
        yield
    finally:
        for ending in endings:
            signal.signal(ending, signal.SIG_DFL)
        if received:
            sys.exit(128 + received[0])
