"""The `lexiscope` command: a subcommand made from each verb, and the exit statuses."""

import atexit
import gc
import io
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click
import pyarrow as pa

from lexiscope.reference import meaning, sections, shown_default
from lexiscope.render.console import ConsoleReporter, say
from lexiscope.render.output import Destination, Format
from lexiscope.store import VERSION
from lexiscope.store.common.errors import LexiscopeError, UsageError
from lexiscope.store.common.options import Parameter, advice, unknown_option
from lexiscope.verbs import FAILED, VERBS
from lexiscope.wrapper import OpenStore, Verb

_WRONG_USAGE, _INTERRUPTED = 2, 130
_PATH = click.Path(path_type=Path)
_GROUPS = {
    "descriptors": "Import or generate descriptor sets.",
    "concepts": "Detect concepts, of which an image may have several.",
}
_DEMO = "Run the whole pipeline on synthetic images, with a real model."


class Command(click.Command):
    """Refuses an option that is given twice, of which click would keep only the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            _, _, given = self.make_parser(ctx).parse_args(list(args))
        except click.NoSuchOption as error:
            flags = [flag for one in self.get_params(ctx) for flag in one.opts + one.secondary_opts]
            raise unknown_option(error.option_name, [f for f in flags if f[0] == "-"]) from None
        for option, times in Counter(given).items():
            if times == 1 or not isinstance(option, click.Option) or option.multiple:
                continue
            if option.secondary_opts:
                raise UsageError(
                    f"give {option.opts[0]} or {option.secondary_opts[0]}, and only once"
                )
            if not option.is_flag:
                raise UsageError(f"{option.opts[0]} takes one value, and is given {times} times")
        return super().parse_args(ctx, args)


class Group(Command, click.Group):
    """Makes only the subcommand that is called, so that no other verb is imported."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # which click would end with the status 1
            ctx.exit(_INTERRUPTED)

    def list_commands(self, ctx: click.Context) -> list[str]:
        if self.name in _GROUPS:
            return [name.split()[1] for name in VERBS if name.startswith(f"{self.name} ")]
        return ["demo", *dict.fromkeys(name.split()[0] for name in VERBS)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in (known := self.list_commands(ctx)):
            raise UsageError(f"{cmd_name} is an unknown command; {advice(cmd_name, known)}")
        if cmd_name in _GROUPS:
            return Group(cmd_name, help=_GROUPS[cmd_name])
        return _demo if cmd_name == "demo" else _command(self._verb(cmd_name))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        others = _GROUPS | {"demo": _DEMO}
        names = self.list_commands(ctx)
        with formatter.section("Commands"):
            formatter.write_dl([(n, others.get(n) or self._verb(n).summary) for n in names])

    def _verb(self, name: str) -> Verb:
        return VERBS[f"{self.name} {name}" if self.name in _GROUPS else name]


def _store_option(default: str = "$LEXISCOPE_STORE, or else ./lexiscope-store") -> click.Option:
    return click.Option(
        ["--store"], type=_PATH, metavar="DIR", help=f"The store; by default {default}."
    )


def _command(verb: Verb) -> click.Command:
    shared = [_store_option()]
    if verb.reads_snapshot:
        older = "Read this snapshot in place of the newest."
        shared.append(click.Option(["--snapshot"], metavar="N|PIN", help=older))
    if verb.takes_destination:
        usual = "How to write the rows. By default it follows the ending of --output, or is table."
        formats = click.Choice([format.value for format in Format])
        shared += [
            click.Option(["--format"], type=formats, help=usual),
            click.Option(
                ["--output"], type=_PATH, metavar="FILE", help="Write the rows to this file."
            ),
        ]
    own = [_parameter(parameter) for parameter in verb.parameters.values()]
    return Command(
        verb.command.split()[-1],
        callback=partial(_carry_out, verb),
        params=own + shared,
        help=sections(verb)[""],
    )


def _parameter(parameter: Parameter) -> click.Parameter:
    """It only turns words into numbers. The options model has the defaults and does the checks."""
    kind = parameter.type if parameter.type in (int, float) else None
    if parameter.option.is_argument:
        count = -1 if parameter.is_repeatable else 1
        return click.Argument(
            [parameter.name], False, nargs=count, metavar=parameter.usage, help=meaning(parameter)
        )
    default = shown_default(parameter)
    return click.Option(
        [*parameter.flags, parameter.name],
        type=kind,
        is_flag=True if parameter.type is bool else None,  # False would make its value optional
        multiple=parameter.is_repeatable,
        metavar=parameter.option.metavar
        or (None if parameter.type is bool else "N" if kind else "NAME"),
        help=meaning(parameter)
        + " It is required." * parameter.is_required
        + f" By default it is {default}." * bool(default)
        + " You may repeat it." * parameter.is_repeatable,
    )


def _carry_out(verb: Verb, /, store: Path | None, **parsed: Any) -> None:
    context = click.get_current_context()
    typed = click.core.ParameterSource.COMMANDLINE
    given = {n: value for n, value in parsed.items() if context.get_parameter_source(n) == typed}
    options = verb.model.parse({n: value for n, value in given.items() if n in verb.parameters})
    shared = {name: value for name, value in given.items() if name not in verb.parameters}
    destination = Destination(shared.get("format"), shared.get("output"))
    opened = OpenStore.at(_named_store(store), shared.get("snapshot"), ConsoleReporter())
    rows = verb.write(opened, options, destination)
    if verb.keeps_running:
        say("Press Ctrl-C to stop")
        threading.Event().wait()
    context.exit(verb.exit_status(rows) if verb.exit_status else 0)


def _named_store(store: Path | None) -> Path | None:
    """`--store` may stand before or after the command."""
    before: Path | None = click.get_current_context().find_root().params["store"]
    if store and before and store.resolve() != before.resolve():
        raise UsageError(f"--store takes one value, and is given as both {before} and {store}")
    return store or before


@click.command(cls=Command, help=_DEMO, params=[_store_option("DIR/store")], name="demo")
@click.argument(
    "folder",
    type=_PATH,
    metavar="[DIR]",
    default="lexiscope-demo",
    help="A new folder for the images and their store.",
)
def _demo(folder: Path, store: Path | None) -> None:
    from lexiscope.demo import run_demo

    run_demo(folder, _named_store(store))


@click.group(
    "lexiscope",
    cls=Group,
    params=[_store_option()],
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)
@click.version_option(VERSION, message="lexiscope %(version)s")
def app(store: Path | None) -> None:
    """Classify medical images with CLIP and plain-language descriptors.

    This is research software, and not a medical device.
    """


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 if done, 1 if failed, 2 for wrong usage, or with the verb's own status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever locale a scheduler runs us in
    atexit.register(gc.freeze)  # else a last search for cycles is a tenth of a quick command
    try:
        with _ending_as_on_ctrl_c():
            sys.exit(app.main(arguments, "lexiscope", standalone_mode=False) or 0)
    except click.Abort:
        sys.exit(_INTERRUPTED)
    except click.UsageError as error:
        error.show()
        sys.exit(_WRONG_USAGE)
    except (LexiscopeError, OSError, OverflowError, pa.ArrowException) as error:
        say(f"error: {error}")
        sys.exit(_WRONG_USAGE if isinstance(error, UsageError) else FAILED)


@contextmanager
def _ending_as_on_ctrl_c() -> Iterator[None]:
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
