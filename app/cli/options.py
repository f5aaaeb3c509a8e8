"""Options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import lexiscope
from lexiscope.api import Lexiscope
from lexiscope.cli.shared_options import with_parameters
from lexiscope.render.output import Format
from lexiscope.store.common.errors import UsageError

NEW_FAILURES_STATUS = 3

Store = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The store; else $LEXISCOPE_STORE, else ./lexiscope-store."),
]
RowFormat = Annotated[
    Format | None, typer.Option("--format", help="Default: --output's ending, else table.")
]
Output = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the rows to this file.")]
Model = Annotated[str | None, typer.Option(help="Needed only where the store has several.")]
Dataset = Annotated[str, typer.Argument(metavar="DATASET", help="The dataset's name.")]
Pool = Annotated[bool, typer.Option("--pool", help="Use the union of the matching sets.")]
Positive = Annotated[
    str | None, typer.Option(metavar="CLASS", help="The positive class; default: the set's.")
]
IgnoreLabels = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore-label", metavar="LABEL", help="Leave out images with this label; repeatable."
    ),
]
Seed = Annotated[int, typer.Option(help="The seed of whatever is random.")]


def named_store(context: typer.Context, store: Path | None) -> Path | None:
    """`--store` may stand before or after the command."""
    before: Path | None = context.find_root().obj
    if store and before and store.resolve() != before.resolve():
        raise UsageError(f"--store takes one value, and is given as both {before} and {store}")
    return store or before


def open_store(context: typer.Context, store: Path | None) -> Lexiscope:
    return lexiscope.open(named_store(context, store), snapshot=context.meta.get("snapshot"))


def with_snapshot(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command that only reads the option --snapshot, which `open_store` then finds."""

    @wraps(command)
    def reading(context: typer.Context, snapshot: str | None = None, **options: Any) -> None:
        context.meta["snapshot"] = snapshot
        command(context, **options)

    option = typer.Option(metavar="N|PIN", help="Read this snapshot, not the newest.")
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    added = inspect.Parameter(
        "snapshot", kind, default=None, annotation=Annotated[str | None, option]
    )
    return with_parameters(reading, [*inspect.signature(command).parameters.values(), added])
