"""The commands that fit, test and apply classifiers."""

from pathlib import Path
from typing import Annotated, Unpack

import typer

from lexiscope.api.analyses import BOOTSTRAP
from lexiscope.arguments import FittingOptions, ImageOptions
from lexiscope.cli.options import Dataset, Model, Output, Pool, RowFormat, Store, open_store
from lexiscope.cli.study_options import Bootstrap, Runs, with_fitting_options, with_image_options
from lexiscope.render.classifiers import (
    render_comparison,
    render_evaluation,
    render_predictions,
    render_selection,
)
from lexiscope.render.console import say
from lexiscope.render.output import Destination
from lexiscope.store.common.errors import UsageError

_Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SET", help="A descriptor set's name, or a glob; repeatable."),
]
_METHODS = "selection, discriminant, sparse or propagated"
_Methods = Annotated[
    list[str] | None,
    typer.Option(
        "--method", metavar="NAME", help=f"{_METHODS}; several with commas. Default: selection."
    ),
]
_Shots = Annotated[
    str | None, typer.Option(help="Training images of each class; default: 0,1,10,20,all.")
]
_OneCount = Annotated[str, typer.Option(help="Training images of each class, or all.")]


@with_fitting_options
def evaluate(
    context: typer.Context,
    dataset: Dataset,
    sets: _Sets = None,
    methods: _Methods = None,
    shots: _Shots = None,
    runs: Runs = 100,
    bootstrap: Bootstrap = BOOTSTRAP,
    pool: Pool = False,
    model: Model = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
    **options: Unpack[FittingOptions],
) -> None:
    """Measure zero-shot and few-shot classification on the test split."""
    destination = Destination(row_format, output)
    result = open_store(context, store).evaluate(
        dataset,
        sets,
        method=methods or "selection",
        shots=shots,
        runs=runs,
        bootstrap=bootstrap,
        pool=pool,
        model=model,
        **options,
    )
    destination.write(result, summary=render_evaluation)


@with_fitting_options
def compare(
    context: typer.Context,
    dataset: Dataset,
    sets: _Sets = None,
    methods: _Methods = None,
    models: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="NAME", help="A model of the store; repeatable."),
    ] = None,
    shots: _Shots = None,
    runs: Runs = 100,
    bootstrap: Bootstrap = BOOTSTRAP,
    pool: Pool = False,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
    **options: Unpack[FittingOptions],
) -> None:
    """Give paired differences from the first method, set and model, on the same draws."""
    destination = Destination(row_format, output)
    result = open_store(context, store).compare(
        dataset,
        sets,
        method=methods or "selection",
        model=models,
        shots=shots,
        runs=runs,
        bootstrap=bootstrap,
        pool=pool,
        **options,
    )
    destination.write(result, summary=render_comparison)


@with_fitting_options
def select(
    context: typer.Context,
    dataset: Dataset,
    sets: _Sets = None,
    method: Annotated[str, typer.Option(help=f"{_METHODS}.")] = "selection",
    shots: _OneCount = "all",
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the classifier as JSON, for predict.")
    ] = None,
    pool: Pool = False,
    model: Model = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
    **options: Unpack[FittingOptions],
) -> None:
    """Fit one classifier, and list its descriptors with their weights."""
    destination = Destination(row_format, output)
    if save and output and save.resolve() == output.resolve():
        raise UsageError(f"--save and --output both name {save}")
    result = open_store(context, store).select(
        dataset, sets, method=method, shots=shots, save=save, pool=pool, model=model, **options
    )
    if save:
        say(f"Saved the classifier as {save}")
    destination.write(result, summary=render_selection)


def predict(
    context: typer.Context,
    dataset: Dataset,
    classifier: Annotated[Path, typer.Option(metavar="FILE", help="From select --save.")],
    explain: Annotated[int, typer.Option(help="The descriptors to list for each image.")] = 5,
    splits: Annotated[
        list[str] | None,
        typer.Option("--split", metavar="NAME", help="Score only this split; repeatable."),
    ] = None,
    model: Annotated[str | None, typer.Option(help="Default: the classifier's own.")] = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
) -> None:
    """Score a dataset with a saved classifier, and say what drove each decision."""
    destination = Destination(row_format, output)
    if output and output.resolve() == classifier.resolve():
        raise UsageError(f"--output would overwrite the classifier {classifier}")
    result = open_store(context, store).predict(
        dataset, classifier, explain=explain, splits=splits, model=model
    )
    destination.write(result, render_predictions)


@with_image_options
def ablate(
    context: typer.Context,
    dataset: Dataset,
    design: Annotated[
        str, typer.Option(help="leave-one-out, single, subsets, forward or control.")
    ],
    sets: _Sets = None,
    shots: _OneCount = "0",
    runs: Annotated[int, typer.Option(help="Draws; each gives its own rows.")] = 1,
    subsets: Annotated[
        int | None, typer.Option(help="Random subsets of each size; default 1000.")
    ] = None,
    sizes: Annotated[
        str | None, typer.Option(help="Default: 5,10,20; for forward, the last size, 10.")
    ] = None,
    effects: Annotated[
        bool, typer.Option("--effects", help="Give each descriptor's mean effect, not the subsets.")
    ] = False,
    control_set: Annotated[
        str | None, typer.Option(metavar="SET", help="The meaningless strings; default control.")
    ] = None,
    pool: Pool = False,
    model: Model = None,
    store: Store = None,
    row_format: RowFormat = None,
    output: Output = None,
    **options: Unpack[ImageOptions],
) -> None:
    """Score subsets of a set's descriptors."""
    from lexiscope.render.ablation import render_ablation, render_effects

    destination = Destination(row_format, output)
    rows = open_store(context, store).stream_ablation(
        dataset,
        sets,
        design=design,
        shots=shots,
        runs=runs,
        subsets=subsets,
        sizes=sizes,
        effects=effects,
        control_set=control_set,
        pool=pool,
        model=model,
        **options,
    )
    if effects:
        destination.write(rows, summary=render_effects)
    else:
        destination.write(rows, digest=render_ablation)
