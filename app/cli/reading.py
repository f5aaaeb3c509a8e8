"""The commands that show what a store holds."""

from pathlib import Path
from typing import Annotated

import typer

from lexiscope.cli.options import Model, Output, RowFormat, Store, open_store
from lexiscope.output import Destination
from lexiscope.store.errors import UsageError
from lexiscope.summaries.descriptive import render_query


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
