"""The `lexiscope` command: its subcommands, and how errors become exit statuses."""

import atexit
import gc
import io
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import pyarrow as pa
import typer

from lexiscope import LexiscopeError, UsageError, __version__
from lexiscope.cli import (
    analyses,
    classifying,
    concepts,
    descriptors,
    reading,
    searching,
    sources,
    upkeep,
    writing,
)
from lexiscope.cli.options import Store, with_snapshot
from lexiscope.cli.repeats import Command, Group
from lexiscope.render.console import say

app = typer.Typer(
    cls=Group,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)
sets = typer.Typer(no_args_is_help=True, help="Import or generate descriptor sets.")
sets.command("import", cls=Command)(descriptors.import_descriptors)
sets.command(cls=Command)(descriptors.generate)
app.add_typer(sets, name="descriptors")
detection = typer.Typer(no_args_is_help=True, help="Detect concepts, several to an image.")
for verb in (with_snapshot(concepts.evaluate), with_snapshot(concepts.predict), concepts.score):
    detection.command(cls=Command)(verb)
app.add_typer(detection, name="concepts")
for command in (
    writing.demo,
    sources.add,
    writing.embed,
    sources.import_vectors,
    upkeep.run,
    upkeep.compact,
    upkeep.pin,
    upkeep.remove,
):
    app.command(cls=Command)(command)
for query in (
    upkeep.verify,
    reading.export,
    reading.status,
    reading.sql,
    classifying.evaluate,
    classifying.compare,
    classifying.select,
    classifying.predict,
    classifying.ablate,
    analyses.variability,
    analyses.shape,
    analyses.tsne,
    searching.neighbours,
    searching.search,
    searching.audit,
    analyses.report,
):
    app.command(cls=Command)(with_snapshot(query))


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


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"lexiscope {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    store: Store = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Classify medical images with CLIP and plain-language descriptors.

    Research software, not a medical device.
    """
    context.obj = store


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 if done, 1 if failed, 2 for wrong usage, 3 if done with new failed files."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever locale a scheduler runs us in
    atexit.register(gc.freeze)  # else a last search for cycles is a tenth of a quick command
    try:
        with ending_as_on_ctrl_c():
            app(arguments, prog_name="lexiscope")
    except (LexiscopeError, OSError, OverflowError, pa.ArrowException) as error:
        say(f"error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
