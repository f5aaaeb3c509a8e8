"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

import lexiscope
from lexiscope.api import Lexiscope
from lexiscope.output import Format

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
    return store or context.find_root().obj


def open_store(context: typer.Context, store: Path | None) -> Lexiscope:
    return lexiscope.open(named_store(context, store))
