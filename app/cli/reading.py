"""The commands that only read a store."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

from lexiscope.api import AnalysisOptions
from lexiscope.cli.options import Dataset, Model, Output, RowFormat, Store, open_store
from lexiscope.output import Destination
from lexiscope.store.errors import UsageError
from lexiscope.summaries import render_evaluation, render_query, render_selection

_Set = Annotated[str, typer.Option("--set", help="A descriptor set's name, or a glob.")]
_Method = Annotated[str, typer.Option(help="How to fit the classifier.")]
_Pool = Annotated[bool, typer.Option("--pool", help="Use the union of the matching sets.")]
_Positive = Annotated[
    str | None, typer.Option(metavar="CLASS", help="The positive class; default: the set's.")
]
_TrainSplit = Annotated[str, typer.Option(help="The split to draw from.")]
_TestSplit = Annotated[str, typer.Option(help="The split that is scored, and never fitted on.")]
_IgnoreLabels = Annotated[
    list[str] | None,
    typer.Option("--ignore-label", help="Leave out images with this label; repeatable."),
]
_Seed = Annotated[int, typer.Option(help="The seed of the draws.")]
_Replace = Annotated[bool, typer.Option("--replace", help="Draw with replacement.")]
_Requirement = Annotated[
    float | None, typer.Option(help="Set the cut-off to reach this on the drawn images.")
]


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


def evaluate(
    context: typer.Context,
    dataset: Dataset,
    set_pattern: _Set,
    method: _Method = "selection",
    shots: Annotated[
        str | None, typer.Option(help="Training images of each class; default: 0,1,10,20,all.")
    ] = None,
    runs: Annotated[int, typer.Option(help="Draws for each number of shots.")] = 100,
    pool: _Pool = False,
    positive: _Positive = None,
    train_split: _TrainSplit = "train",
    test_split: _TestSplit = "test",
    ignore_labels: _IgnoreLabels = None,
    seed: _Seed = 0,
    replace: _Replace = False,
    sensitivity: _Requirement = None,
    specificity: _Requirement = None,
    model: Model = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Measure zero-shot and few-shot classification on the test split."""
    destination = Destination(row_format, output)
    result = open_store(context, store).evaluate(
        dataset, set_pattern, method=method, shots=shots, runs=runs, **_analysis_options(locals())
    )
    destination.write(result, render_evaluation)


def select(
    context: typer.Context,
    dataset: Dataset,
    set_pattern: _Set,
    method: _Method = "selection",
    shots: Annotated[str, typer.Option(help="Training images of each class, or all.")] = "all",
    pool: _Pool = False,
    positive: _Positive = None,
    train_split: _TrainSplit = "train",
    test_split: _TestSplit = "test",
    ignore_labels: _IgnoreLabels = None,
    seed: _Seed = 0,
    replace: _Replace = False,
    sensitivity: _Requirement = None,
    specificity: _Requirement = None,
    model: Model = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """List the descriptors that selection keeps, with their weights."""
    destination = Destination(row_format, output)
    result = open_store(context, store).select(
        dataset, set_pattern, method=method, shots=shots, **_analysis_options(locals())
    )
    destination.write(result, render_selection)


def _analysis_options(arguments: dict[str, Any]) -> AnalysisOptions:
    """Pick from a command's arguments those that every analysis takes."""
    return cast(
        AnalysisOptions, {name: arguments[name] for name in AnalysisOptions.__annotations__}
    )
