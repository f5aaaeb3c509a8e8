"""The commands that show what a store holds."""

from pathlib import Path
from typing import Annotated

import typer

from lexiscope.cli.options import Model, Output, RowFormat, Store, open_store
from lexiscope.render.descriptive import render_query
from lexiscope.render.output import Destination
from lexiscope.store.common.errors import UsageError


def status(
    context: typer.Context,
    model: Annotated[str | None, typer.Option(help="Show only this model.")] = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Show what is embedded, pending or failed."""
    Destination(row_format, output).write(open_store(context, store).status(model=model))


def sql(
    context: typer.Context,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="DuckDB SQL; try SHOW TABLES.")],
    table: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FILE", help="Query a CSV, JSON or Parquet file too; repeatable."
        ),
    ] = None,
    model: Model = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Run SQL over the store's views."""
    tables = {}
    for assignment in table or ():
        name, _, path = assignment.partition("=")
        if not name or not path or name in tables:
            raise UsageError(f"--table takes NAME=FILE, each name once, not {assignment!r}")
        tables[name] = Path(path).expanduser()
    destination = Destination(row_format, output)
    with open_store(context, store).stream_sql(query, model=model, tables=tables) as batches:
        destination.write(batches, render_query)


def export(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where the files go.")] = Path(
        "lexiscope-export"
    ),
    dataset: Annotated[
        list[str] | None, typer.Option(help="Only this dataset's images; repeatable.")
    ] = None,
    sets: Annotated[
        list[str] | None,
        typer.Option("--set", help="Only the descriptors of this set or glob; repeatable."),
    ] = None,
    only: Annotated[str | None, typer.Option(help="Some of vectors,similarities,sql.")] = None,
    file_format: Annotated[str, typer.Option("--format", help="parquet or npy.")] = "parquet",
    model: Model = None,
    store: Store = None,
) -> None:
    """Write vectors and similarities as files, and the views as SQL for plain DuckDB."""
    files = open_store(context, store).export(
        folder, datasets=dataset, set=sets, only=only, format=file_format, model=model
    )
    Destination().write(files)
